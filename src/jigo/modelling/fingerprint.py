"""Fingerprints, which tell whether a model is the one that some draws came from.

A model is known by its arguments, by its traced graph with the constants in it, and by the value
of each term of its log density at a few points. The graph shows every change, but only to the same
releases of Python, JAX and jigo. The rest holds across releases.
"""

from __future__ import annotations

import functools
import hashlib
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jigo.data import named_arrays
from jigo.ir import (
    Draws,
    Evaluator,
    Node,
    Parameter,
    Program,
    Tokens,
    function_tokens,
    inputs_of,
    log_prob,
    starting_values,
    tokens,
)
from jigo.modelling.black_box import BlackBox
from jigo.modelling.models import Model
from jigo.runtime import float64

_MISSING = -1.2345e300
_GOLDEN_RATIO = (5**0.5 - 1) / 2
#: Rounding builds up in arrays, such as a Cholesky factor, so one number gets less tolerance.
_SCALAR_SHARE = 1e-3


class Difference(NamedTuple):
    #: Completes "These draws are of ...".
    text: str
    #: Whether the variables and the data agree, and only the density does not.
    density_only: bool = False


class Fingerprint(NamedTuple):
    """Plain data, which a file holds as a dict. What an earlier format lacks is not compared."""

    #: Of each parameter, and then of each term of the likelihood.
    shapes: Mapping[str, tuple[int, ...] | None]
    #: A digest of each argument, and of each array inside one.
    data: Mapping[str, str]
    points: Sequence[Draws]
    #: For each point and each of `shapes`, the leading columns of `log_prob.signature`.
    terms: np.ndarray
    levels: Mapping[str, str] = {}
    #: A `sketch` of each outcome. The model may have computed it, so it is compared up to rounding.
    outcomes: Mapping[str, list[float]] = {}
    #: For each of `shapes`, a digest of the graph, its scalar constants and sketches of its arrays.
    graph: Mapping[str, tuple[str, list[float], list[float]]] = {}
    releases: str = ""

    @classmethod
    def of(cls, model: Model, points: Sequence[Draws] | None = None) -> Fingerprint:
        """Posterior draws make the best `points`. The default is one starting point."""
        program = model.program
        if points is None:
            points = [starting_values(program, np.random.default_rng(0))]
        return cls(
            {site.name: tuple(map(int, site.shape)) for site in _sites(program)},
            argument_digests(model.arguments),
            list(points),
            _terms(program, points),
            {name: level_digest(labels) for name, labels in program.levels.items()},
            {name: sketch(site.value) for name, site in program.outcomes.items()},
            _graph(model),
            releases(),
        )

    def diff(self, model: Model, tolerance: float = 1e-8) -> Difference | None:
        """One way in which `model` differs, by more than another processor's rounding."""
        new = Fingerprint.of(model, points=[])
        variables = f"another model, with the variables {list(self.shapes)!r:.200}"
        if self.shapes.keys() != new.shapes.keys():
            return Difference(variables)
        if name := _changed(self.shapes, new.shapes):
            return Difference(f"another model, in which {name!r} has shape {self.shapes[name]}")
        if name := _changed(self.data, new.data):
            return Difference(f"other data in {name!r}")
        if name := _changed(self.levels, new.levels):
            return Difference(f"other levels of the group {name!r}")
        for name, known in self.outcomes.items():
            if not _close(known, new.outcomes.get(name, []), 0, tolerance):
                return Difference(f"another model, with other observed values of {name!r}")
        if list(self.shapes) != list(new.shapes):
            return Difference(variables, density_only=True)
        values = _terms(model.program, self.points)[..., : self.terms.shape[2]]
        for k, site in enumerate(_sites(model.program)):
            same = _close(self.terms[:, k], values[:, k], tolerance, tolerance)
            if same and self.releases == new.releases:
                same = _same_graph(self.graph[site.name], new.graph[site.name], tolerance)
            if not same:
                term = "prior" if isinstance(site, Parameter) else "likelihood"
                text = f"another model, which differs in the {term} of {site.name!r}"
                return Difference(text, density_only=True)
        return None


@functools.cache
def releases() -> str:
    """What a graph and bytecode depend on, besides the model."""
    from importlib.metadata import version

    return f"jigo {version('jigo')}, JAX {jax.__version__}, {sys.implementation.cache_tag}"


def _sites(program: Program) -> list[Any]:
    return [*program.parameters, *program.likelihood]


def _changed(old: Mapping[str, Any], new: Mapping[str, Any]) -> str | None:
    return next((k for k in old if old[k] is not None and new.get(k, old[k]) != old[k]), None)


def _close(old: Any, new: Any, relative: float, absolute: float) -> bool:
    if isinstance(old, list) and old == new:
        return True
    same_shape = np.shape(old) == np.shape(new)
    return same_shape and np.allclose(old, new, relative, absolute, equal_nan=True)


def _terms(program: Program, points: Sequence[Draws]) -> np.ndarray:
    values = [list(log_prob.signature(program, point).values()) for point in points]
    return np.reshape(values, (len(points), len(_sites(program)), 2))


def _graph(model: Model) -> dict[str, tuple[str, list[float], list[float]]]:
    graph: dict[str, Any] = {}
    nodes: dict[Node, int] = {}
    for site in _sites(model.program):
        if isinstance(model.function, BlackBox) and not isinstance(site, Parameter):
            stream = function_tokens(model.function.function)
        elif log_prob.has_own_family(site):
            stream = tokens(_traced_term(model.program, site))
        else:
            stream = tokens(inputs_of(site), nodes)
        graph[site.name] = _summarise(stream)
    return graph


def _traced_term(program: Program, site: Any) -> Any:
    """The graph holds a family's arguments. This also has the code of its log density."""
    types = {s.name: jax.ShapeDtypeStruct(s.shape, s.node.dtype) for s in program.parameters}
    with float64(), np.errstate(all="ignore"):
        return jax.make_jaxpr(lambda values: log_prob.total(site, Evaluator(values)))(types)


def _summarise(stream: Tokens) -> tuple[str, list[float], list[float]]:
    """A digest of all but the floating-point numbers, the scalars among those, and sketches."""
    exact: list[str | np.ndarray] = []
    scalars, sketches = [], []
    for token in stream:
        if isinstance(token, str) or token.dtype.kind != "f":
            exact.append(token)
        else:
            exact.append(str(token.shape))
            scalars += token.ravel().tolist() if token.size == 1 else []
            sketches += sketch(token) if token.size > 1 else []
    return digest(exact), scalars, sketches


def _same_graph(old: Any, new: Any, tolerance: float) -> bool:
    return (
        old[0] == new[0]
        and _close(old[1], new[1], _SCALAR_SHARE * tolerance, 1e-14)
        and _close(old[2], new[2], 0, tolerance)
    )


def sketch(array: np.ndarray) -> list[float]:
    """An array's scale and a quasi-random projection, which any change but rounding moves.

    The projection is of arcsinh(x / scale), so that a large element does not hide a small one.
    """
    x = np.asarray(array, float).ravel()
    scale = min(1.0, np.abs(x).max(initial=1e-5, where=np.isfinite(x)))
    squashed = np.arcsinh(x / scale)
    if not np.isfinite(squashed).all():
        squashed = np.nan_to_num(squashed, nan=1000, posinf=2000, neginf=-2000)
    weights = np.arange(1, len(x) + 1) * _GOLDEN_RATIO
    weights -= np.rint(weights)
    return [float(np.log(scale)), float((squashed * weights).sum() / np.sqrt(max(1, len(x))))]


def digest(stream: Iterable[str | np.ndarray]) -> str:
    text = "\0".join(x if isinstance(x, str) else _array_digest(x) for x in stream)
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:32]


def argument_digests(arguments: Mapping[str, Any]) -> dict[str, str]:
    arrays = {name: _array_digest(x) for name, x in named_arrays(arguments).items()}
    # A table may gain columns that the model does not read, so its arrays count one by one.
    others = {k: x for k, x in arguments.items() if not named_arrays({k: x})}
    return arrays | {name: digest(tokens(value)) for name, value in others.items()}


def level_digest(labels: Iterable[Any]) -> str:
    return digest(_label(int(x) if isinstance(x, float) and x.is_integer() else x) for x in labels)


def _array_digest(array: np.ndarray) -> str:
    plain = np.asarray(array)
    if plain.dtype.kind in "fiub":
        # Whole numbers may be read as either type, and NaN has many spellings.
        content: Any = np.nan_to_num(plain.astype(float, order="C"), copy=False, nan=_MISSING)
    else:
        content = "\0".join(map(_label, plain.ravel().tolist())).encode(errors="replace")
    return f"{plain.shape} {hashlib.sha256(content).hexdigest()[:32]}"


def _label(item: Any) -> str:
    """An object whose text would be its address counts by its type."""
    return type(item).__name__ if type(item).__repr__ is object.__repr__ else str(item)
