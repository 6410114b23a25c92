"""Telling whether a model is the one that a run began with.

A traced program changes with JAX's release, and a function's text says nothing of the variables
that it uses. So a model is known by what it does: the value of each of its terms at a few points.
"""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jigo.modelling import terms
from jigo.modelling.data import named_arrays
from jigo.modelling.graph import ancestors, nodes_in
from jigo.modelling.models import Model
from jigo.modelling.ranges import starting_values
from jigo.modelling.reach import inputs_of
from jigo.modelling.sites import Parameter, Program

#: Another processor rounds differently.
_TOLERANCE = 1e-8
_MISSING = -1.2345e300


def fingerprint(model: Model, points: Sequence[Mapping[str, np.ndarray]] = ()) -> dict[str, Any]:
    """Plain data that `difference` compares a model with. Draws make the most telling `points`."""
    program = model.program
    points = list(points) or [starting_values(program, np.random.default_rng(0))]
    return {
        "data": _digests(model),
        "shapes": _shapes(program),
        "points": points,
        "terms": _terms(program, points),
    }


def difference(model: Model, known: Mapping[str, Any]) -> str | None:
    """In words, one way in which `model` is not the one that has this fingerprint."""
    program = model.program
    if name := first_change(known["data"], _digests(model)):
        return f"other data in {name!r}"
    shapes = _shapes(program)
    if (name := first_change(known["shapes"], shapes)) and name in shapes.keys() & known["shapes"]:
        return f"another model, in which {name!r} has shape {known['shapes'][name]}"
    if list(shapes) != list(known["shapes"]):
        return f"another model, with the variables {list(known['shapes'])!r:.200}"
    found = _terms(program, known["points"])
    same = np.isclose(found, known["terms"], _TOLERANCE, _TOLERANCE, equal_nan=True)
    for site, agrees in zip(_sites(program), same.all(axis=(0, 2)), strict=True):
        if not agrees:
            term = "prior" if isinstance(site, Parameter) else "likelihood"
            return f"another model, which differs in the {term} of {site.name!r}"
    return None


def checksums(model: Model) -> list[float]:
    """A number for each known array of a model, which another processor's rounding barely moves."""
    values = jax.tree.leaves([inputs_of(site) for site in model.program.sites.values()])
    values += [x for node in ancestors(nodes_in(values)) if node.step for x in node.step.inputs]
    arrays = (np.asarray(x, float).ravel() for x in values if isinstance(x, np.ndarray))
    tamed = (np.arcsinh(x, where=np.isfinite(x), out=np.ones(len(x))) for x in arrays)
    return [x @ np.arange(1, len(x) + 1) for x in tamed]


def first_change(old: Mapping[str, Any], new: Mapping[str, Any]) -> str | None:
    return next((name for name in {**old, **new} if old.get(name) != new.get(name)), None)


def _sites(program: Program) -> list[Any]:
    return [*program.parameters, *program.likelihood]


def _shapes(program: Program) -> dict[str, tuple[int, ...]]:
    return {site.name: tuple(map(int, site.shape)) for site in _sites(program)}


def _digests(model: Model) -> dict[str, str]:
    digests = {}
    for name, array in named_arrays(model.arguments).items():
        plain = np.asarray(array)
        if plain.dtype.kind in "fiub":
            # Whole numbers may be read as either type, and NaN has many spellings.
            content: Any = np.nan_to_num(plain.astype(float, order="C"), copy=False, nan=_MISSING)
        else:
            content = "\0".join(map(_label, plain.ravel().tolist())).encode(errors="replace")
        digests[name] = f"{plain.shape} {hashlib.sha256(content).hexdigest()[:32]}"
    return digests


def _label(item: Any) -> str:
    """An object whose text would be its address counts by its type."""
    return type(item).__name__ if type(item).__repr__ is object.__repr__ else str(item)


def _terms(program: Program, points: Sequence[Mapping[str, np.ndarray]]) -> np.ndarray:
    return np.array([list(terms.signature(program, point).values()) for point in points])
