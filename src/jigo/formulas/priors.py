"""The prior of each term, whether it was given or is the default, and priors as plain data."""

from __future__ import annotations

from collections.abc import Container, Mapping
from typing import Any

import numpy as np

from jigo import distributions as d
from jigo.errors import ModelError
from jigo.formulas.names import storable
from jigo.storage import distribution_arguments
from jigo.wording import suggestion

#: The sd of a coefficient's prior, as a multiple of what would be a large coefficient.
WIDTH = 2.5
_LKJ_CONCENTRATION = 2
_MOST_SHOWN = 9


def _rounded(value: Any, beside: Any) -> Any:
    """`value` to the third digit of `beside`, so that a prior is just what is printed."""

    def one(x: float, size: float) -> float:
        return round(float(x), 2 - int(np.floor(np.log10(size))))

    return np.vectorize(one)(value, beside) + 0.0


def normal(centre: Any, scale: Any) -> d.Distribution:
    return d.Normal(_rounded(centre, np.min(scale)), _rounded(scale, scale))


def exponential(mean: Any) -> d.Distribution:
    return d.Exponential(_rounded(1 / mean, 1 / mean))


def lognormal(loc: float, scale: float, dispersion: float | None) -> d.Distribution:
    """A prior for 1 / dispersion, widened until the pilot's estimate is within one sd."""
    scale = max(scale, abs(np.log(dispersion) + loc)) if dispersion else scale
    return d.LogNormal(loc, _rounded(scale, scale))


def _plain(name: str) -> str:
    """Spaces do not matter inside a call, and a power may be written either way."""
    name = storable(name)
    return name.replace(" ", "").replace("**", "^") if "(" in name else name


class Priors:
    """Collects the prior of each term in `chosen`, and checks those that were given."""

    def __init__(self, given: Any, reserved: Container[str]) -> None:
        self._reserved = reserved
        given = {} if given is None else given
        if not isinstance(given, Mapping) or not all(isinstance(key, str) for key in given):
            raise ModelError(
                f"priors={given!r:.60} is not valid. Give a dict from terms to distributions, "
                "such as {'x': jg.Normal(0, 1)}."
            )
        for name, prior in given.items():
            if not isinstance(prior, d.Distribution) or prior.support.discrete:
                raise ModelError(
                    f"The prior of {name!r:.60} is {prior!r:.60}, but it must be a continuous "
                    "distribution of jigo's, such as jg.Normal(0, 1)."
                )
            to_tree(prior)
        self._given = {_plain(name): (name, prior) for name, prior in given.items()}
        self.chosen: dict[str, d.Distribution] = {}

    def _key(self, name: str) -> str:
        spelling = _plain(name)
        # Backticks are optional, but around a reserved name they mean the column of that name.
        if spelling in self._given or name in self._reserved:
            return spelling
        return next((x for x in self._given if x.replace("`", "") == spelling), spelling)

    def is_given(self, name: str) -> bool:
        return self._key(name) in self._given

    def choose(self, name: str, default: d.Distribution) -> d.Distribution:
        self.chosen[name] = self._given.pop(self._key(name), (name, default))[1]
        return self.chosen[name]

    def positive(self, name: str, default: d.Distribution) -> None:
        prior = self.choose(name, default)
        if prior.event_shape or np.any(prior.support.limits()[0] < 0):
            raise ModelError(
                f"The prior of {name!r:.60} is {prior!r:.60}, but the values must be positive. "
                "Use one such as jg.HalfNormal(1) or jg.Exponential(1)."
            )

    def ordered(self, name: str, default: d.Distribution) -> None:
        prior = self.choose(name, default)
        self.chosen[name] = prior if isinstance(prior, d.Ordered) else d.Ordered(prior)

    def correlation(self, name: str, size: int) -> None:
        prior = self.choose(name, d.LKJCholesky(size, _LKJ_CONCENTRATION))
        if not isinstance(prior, d.LKJCholesky) or prior.event_shape != (size, size):
            raise ModelError(
                f"The prior of {name!r:.60} is {prior!r:.60}, but it must be "
                f"jg.LKJCholesky({size}, concentration)."
            )

    def require_all_used(self) -> None:
        for name, _ in self._given.values():
            term = name.partition("[")[0]
            hint = suggestion(name, self.chosen)
            if term in self.chosen:
                hint = f"Give one for {term!r}, with a list if its levels should differ."
            raise ModelError(f"There is a prior for {name!r:.60}, which is no term. {hint}")


def to_tree(value: Any) -> Any:
    """A distribution as the name of its family and its arguments."""
    if isinstance(value, tuple):
        return [to_tree(item) for item in value]
    if not isinstance(value, d.Distribution):
        return np.asarray(value) if hasattr(value, "shape") else value
    family = type(value)
    if getattr(d, family.__name__, None) is not family:
        raise ModelError(
            f"A formula cannot have the prior {family.__name__}, which could not be read back from "
            "a file. Use one of jigo's distributions, or write a model function."
        )
    arguments = {key: to_tree(item) for key, item in distribution_arguments(value).items()}
    return {"family": family.__name__, "arguments": arguments}


def format_prior(prior: d.Distribution) -> str:
    """The call that makes a prior. A long array is given by its range."""

    def text(tree: Any) -> str:
        if isinstance(tree, dict):
            arguments = (f"{key}={text(item)}" for key, item in tree["arguments"].items())
            return f"{tree['family']}({', '.join(arguments)})"
        if np.size(tree) > _MOST_SHOWN and not isinstance(tree, list):
            return f"<{tree.size:,} values from {tree.min():.10g} to {tree.max():.10g}>"
        tree = tree if isinstance(tree, list) else np.squeeze(tree).tolist()
        return f"[{', '.join(map(text, tree))}]" if isinstance(tree, list) else f"{tree:.10g}"

    return text(to_tree(prior))


def from_tree(tree: Any) -> Any:
    if isinstance(tree, list):
        return [from_tree(item) for item in tree]
    if not isinstance(tree, dict):
        return tree
    family = getattr(d, tree["family"], None)
    if not (isinstance(family, type) and issubclass(family, d.Distribution)):
        raise ModelError(f"There is no distribution {tree['family']!r:.60}.")
    return family(**{key: from_tree(item) for key, item in tree["arguments"].items()})
