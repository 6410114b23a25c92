"""Telling whether a model is the one that a run began with.

A traced program changes with JAX's release, and a function's text says nothing of the variables
that it uses. So a model is known by what it does: the value of each of its terms at a few points.
"""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jigo.devices import float64
from jigo.modelling import terms
from jigo.modelling.data import named_arrays
from jigo.modelling.graph import Replay, flatten
from jigo.modelling.models import Model
from jigo.modelling.ranges import starting_values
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
    """For each point and site: its log density, and a value that moves with its support."""
    parameters = program.parameters

    def of_arrays(*arrays: Any) -> list[Any]:
        replay = Replay({site.name: x for site, x in zip(parameters, arrays, strict=True)})

        def inside(site: Any) -> Any:
            if not isinstance(site, Parameter) or site.free_shape is None:
                return 0.0
            support = replay(site.distribution).support
            return jnp.sum(support.constrain(jnp.full(site.free_shape, 0.3))[0])

        return [(terms.total(site, replay), inside(site)) for site in _sites(program)]

    # Folding the traced program in NumPy spares a compilation.
    with float64(), np.errstate(all="ignore"):
        types = [jax.ShapeDtypeStruct(site.shape, site.node.dtype) for site in parameters]
        traced = jax.make_jaxpr(of_arrays)(*types)
        rows = [
            flatten(
                traced, [np.array(x[s.name], s.node.dtype).reshape(s.shape) for s in parameters]
            )
            for x in points
        ]
    return np.array(rows, float).reshape(len(points), -1, 2)
