"""Finding the arguments of a model that are predictors of an outcome, for residual tests."""

from __future__ import annotations

import inspect
import itertools
import re
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from jigo.data import map_arrays, named_arrays
from jigo.distributions import Censored
from jigo.ir import Node, Observation, Program, ancestors, nodes_in
from jigo.modelling import Model

_MOST_ARGUMENTS, _MOST_PREDICTORS, _FEWEST_GROUPS = 30, 60, 5


class Predictor(NamedTuple):
    name: str
    #: One for each flat row: a number, or the place of its label in `labels`.
    values: np.ndarray
    labels: list[str] | None = None

    @classmethod
    def of(cls, name: str, values: np.ndarray) -> Predictor:
        if values.dtype.kind in "biufmM":
            return cls(name, values.astype(float))
        codes: dict[Any, int] = {}
        places = np.array([codes.setdefault(x, len(codes)) for x in values.tolist()], float)
        return cls(name, places, list(map(str, codes)))

    def at(self, rows: np.ndarray) -> Predictor:
        return self._replace(values=self.values[rows])


def short_name(name: str) -> str:
    """`x` for `table['x']`."""
    return re.sub(r"^\w+\['(.*)'\]$", r"\1", name)


def predictors(model: Model, site: Observation) -> list[Predictor]:
    """The arguments with a value for each row that are not derived from the outcome."""
    found = (x for x in _candidates(model, site) if np.ptp(np.nan_to_num(x.values)))
    return list(itertools.islice(found, _MOST_PREDICTORS))


def _candidates(model: Model, site: Observation) -> Iterator[Predictor]:
    arrays, y = named_arrays(model.arguments), np.asarray(site.value).ravel()
    by_row = {name: x for name, x in arrays.items() if next(_columns(name, x, site), None)}
    for name, values in itertools.islice(by_row.items(), _MOST_ARGUMENTS):
        role = _role(model, site, name)
        for column in _columns(short_name(name), np.asarray(values), site):
            # A table's other columns may well be results of the outcome.
            meant = name in model.arguments or _is_grouping(column.values, values.dtype, y)
            if role == "predictor" or (
                role == "unused" and meant and not _encodes(column.values, y)
            ):
                yield column
    if isinstance(trials := getattr(site.distribution, "total_count", None), np.ndarray):
        yield Predictor.of("trials", np.broadcast_to(trials, site.shape).ravel())
    if len(site.shape) > 1:
        for axis, places in enumerate(np.indices(site.shape)):
            yield Predictor.of(site.dims[axis] or f"axis {axis} of {site.name}", places.ravel())


def _columns(name: str, values: np.ndarray, site: Observation) -> Iterator[Predictor]:
    shape = site.shape
    if values.shape == shape:
        yield Predictor.of(name, values.ravel())
    elif values.ndim == 1 and len(values) in shape:
        after = len(shape) - 1 - shape.index(len(values))
        yield Predictor.of(name, np.broadcast_to(values.reshape(-1, *[1] * after), shape).ravel())
    elif values.shape[:-1] == shape:
        for k in range(values.shape[-1]):
            yield Predictor.of(f"{name}[:, {k}]", values[..., k].ravel())


def _role(model: Model, site: Observation, name: str) -> str:
    """What an argument is to the outcome, found by tracing the model with its rows reversed.

    It is "outcome" if it gives the outcome's values, their censoring, their number of trials or
    another outcome alone, and "unknown" if the model refuses the change.
    """

    def reverse(key: str, values: np.ndarray) -> np.ndarray:
        return values[np.roll(np.arange(len(values))[::-1], 1)] if key == name else values

    signature = inspect.signature(model.function)
    call = inspect.BoundArguments(signature, map_arrays(reverse, dict(model.arguments)))
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            other: Program = Model(model.function, *call.args, **call.kwargs).program
        twin = other.outcomes[site.name]
    except Exception:
        # The model is the user's code, and may refuse these made-up data in any way.
        return "unknown"
    if _differ(_outcome_arrays(site), _outcome_arrays(twin)):
        return "outcome"
    if _differ(_constants(site), _constants(twin)):
        return "predictor"
    values = ([x.value for x in program.outcomes.values()] for program in (model.program, other))
    return "outcome" if _differ(*values) else "unused"


def _outcome_arrays(site: Observation) -> list[Any]:
    """The values of an outcome, and the known arrays that may have been read off them."""
    found, distribution = [site.value], site.distribution
    while isinstance(distribution, Censored):
        found, distribution = [*found, distribution.low, distribution.high], distribution.dist
    found.append(getattr(distribution, "total_count", None))
    return [x for x in found if isinstance(x, np.ndarray)]


def _constants(site: Observation) -> list[Any]:
    """All the data that go into the outcome's distribution."""
    leaves = jax.tree.leaves(site.distribution)
    for node in ancestors(nodes_in(leaves)):
        leaves += node.step.inputs if node.step else []
    return [x for x in leaves if not isinstance(x, Node)]


def _differ(ours: list[Any], theirs: list[Any]) -> bool:
    # A sum over reordered rows rounds differently.
    return len(ours) != len(theirs) or not all(
        a.shape == b.shape and np.allclose(a, b, 1e-9, 1e-12, equal_nan=True)
        for a, b in zip(ours, theirs, strict=True)
    )


def _is_grouping(x: np.ndarray, dtype: np.dtype, y: np.ndarray) -> bool:
    """Whether x looks like the names of groups: several labels, or integers in no order of y."""
    x, y = x[~np.isnan(y)], y[~np.isnan(y)]
    levels, codes = np.unique(x, return_inverse=True)
    if dtype.kind == "f" or not _FEWEST_GROUPS <= len(levels) < len(x):
        return False
    means = np.bincount(codes, y) / np.bincount(codes)
    return dtype.kind not in "iu" or abs(np.corrcoef(x, means[codes])[0, 1]) < 0.5


def _encodes(x: np.ndarray, y: np.ndarray) -> bool:
    """Whether x looks like a recoding of y: each value of one is a range of the other."""
    x, y = x[~np.isnan(y)], y[~np.isnan(y)]

    def in_runs(a: np.ndarray, b: np.ndarray) -> bool:
        distinct = len(np.unique(a))
        ordered = a[np.lexsort((-a, b))], a[np.lexsort((a, b))]
        return distinct < len(a) and all(np.count_nonzero(np.diff(z)) < distinct for z in ordered)

    steps = np.diff(x[np.argsort(y)])
    return in_runs(x, y) or in_runs(y, x) or bool((steps >= 0).all() or (steps <= 0).all())
