"""Selecting scalar elements of a posterior's variables, by name or by label."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from jigo.diagnostics import is_discrete
from jigo.errors import ModelError
from jigo.posterior.posterior import Posterior, require_posterior
from jigo.runtime import require_count

ElementNames = str | Iterable[str] | None
#: A positive element whose 95% quantile is this many times its median is drawn as a logarithm.
_SKEW = 20


@dataclass(frozen=True)
class Element:
    """One number of a variable, at the flat position `index`, with draws (chain, draw)."""

    name: str
    index: int
    label: str
    draws: np.ndarray

    @property
    def discrete(self) -> bool:
        return is_discrete(self.draws)

    def log_if_skewed(self) -> Self:
        """The element itself, or its logarithm if a linear axis would show only a spike."""
        if self.discrete or not np.all((self.draws > 0) & (self.draws < np.inf)):
            return self
        median, high = np.quantile(self.draws, [0.5, 0.95])
        if high < _SKEW * median:
            return self
        return replace(self, label=f"log₁₀ {self.label}", draws=np.log10(self.draws))


def select_elements(
    post: Posterior, names: ElementNames, limit: int | None, *, worst: bool = False
) -> tuple[list[Element], str]:
    """At most `limit` elements of `names`, and a note that says what was left out.

    The variables share the places evenly. Each gives its first elements, or with `worst` those of
    the smallest effective sample size.
    """
    require_posterior(post, "A plot")
    groups = [_find(post, name) for name in post.select(names)]
    total = sum(len(indices) for _, indices in groups)
    if not total:
        raise ModelError(f"names={names!r} selects nothing. Choose from {list(post)}.")
    if limit is not None:
        require_count("limit", limit)
    turns = sorted((turn, g) for g, (_, at) in enumerate(groups) for turn in range(len(at)))
    places = np.bincount([g for _, g in turns[:limit]], minlength=len(groups))
    elements = []
    for (name, indices), count in zip(groups, places, strict=True):
        if not count:
            continue
        if worst and count < len(indices):
            indices = np.argsort(post.diagnostics(name).ess_bulk, kind="stable")
        labels, draws = post.labels(name), post.flat(name)
        elements += [Element(name, k, labels[k], draws[..., k]) for k in sorted(indices[:count])]
    which = "the slowest to mix" if worst else "the first"
    note = f"{len(elements)} of {total:,} elements: {which} of each variable"
    return elements, note if len(elements) < total else ""


def _find(post: Posterior, name: str) -> tuple[str, Any]:
    """The variable that `name` stands for, and the flat positions in it."""
    if name in post:
        return name, range(math.prod(post[name].shape[2:]))
    for variable in post:
        if str(name).startswith(f"{variable}[") and name in (labels := post.labels(variable)):
            return variable, [labels.index(name)]
    raise ModelError(
        f"There is no variable or element {name!r}. Choose from {list(post)}, or name an element "
        "as the summary does, like 'a[0]'."
    )
