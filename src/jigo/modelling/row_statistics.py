"""Statistics of the fitted rows, such as x.mean(), recorded in one trace and replayed in another.

NumPy's reductions are seen through a subclass of the arguments, and JAX's as equations on known
values. Both are matched by the order in which the model function asks for them.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from jax.extend import core

from jigo.compiler import REDUCTIONS
from jigo.data import Frame, Incomplete, guarded
from jigo.ir import Value
from jigo.modelling.checks.numpy_indices import Watched

_METHODS = "mean", "std", "var", "sum", "prod", "min", "max"
_FUNCTIONS = {
    *(getattr(np, prefix + name) for prefix in ("", "nan") for name in _METHODS),
    *(np.median, np.nanmedian, np.quantile, np.nanquantile, np.percentile, np.nanpercentile),
    *(np.amin, np.amax, np.ptp, np.average, np.count_nonzero, np.linalg.norm),
}
_PRIMITIVES = REDUCTIONS.keys() - {"reduce_and", "reduce_or"}


class ReplayError(Exception):
    """The model asked for other reductions than were recorded, as in a loop over the rows."""


@dataclass
class Statistics:
    """Records during one trace. Each later trace takes a `replay()` of its own."""

    rows: int
    #: The name and the result of each reduction. None stands for one that is not over the rows.
    recorded: list[tuple[str, Any]] = field(default_factory=list)
    replaying: bool = False
    #: The places of the reductions that a replay computes afresh.
    released: frozenset[int] = frozenset()
    #: For each place in `recorded`, those of the reductions that it comes from.
    sources: list[frozenset[int]] = field(default_factory=list)
    _count: int = 0
    #: By identity, JAX's known values that come from reductions, and their sources.
    _derived: dict[int, tuple[Any, frozenset[int]]] = field(default_factory=dict)

    def replay(self, released: frozenset[int] = frozenset()) -> Statistics:
        return Statistics(self.rows, self.recorded, True, released, self.sources)

    @property
    def reductions(self) -> list[int]:
        """The places of the reductions over the rows."""
        kept = (k for k, (_, value) in enumerate(self.recorded) if value is not None)
        return [k for k in kept if k in self.sources[k]]

    def require_all_used(self) -> None:
        if self._count != len(self.recorded):
            raise ReplayError

    def _next(
        self, name: str, compute: Callable[[], Any], length: int, sources: frozenset[int] | None
    ) -> Any:
        """The next statistic, of an array whose first axis has this `length`."""
        place, self._count = self._count, self._count + 1
        if not self.replaying:
            result = compute()
            shape = np.shape(result) if isinstance(result, np.ndarray | np.generic | int) else None
            is_summary = shape is not None and self.rows not in shape and shape[:1] != (length,)
            self.recorded.append((name, copy.copy(result) if is_summary else None))
            self.sources.append(sources or frozenset([place]))
            return result
        if place >= len(self.recorded) or self.recorded[place][0] != name:
            raise ReplayError
        value = self.recorded[place][1]
        return compute() if value is None or self.sources[place] & self.released else value.copy()

    def of_arrays(self, name: str, function: Callable[..., Any], args: Any, options: Any) -> Any:
        """What a NumPy reduction gives."""

        def compute() -> Any:
            result = function(*_plain(args), **{key: _plain(x) for key, x in options.items()})
            return np.int64(result) if type(result) is int else result

        length = np.shape(_plain(args[0]))[:1] if args else ()
        return self._next(name, compute, length[0] if length else -1, None)

    def of_equation(
        self, equation: core.JaxprEqn, inputs: Sequence[Value], outputs: list[Value]
    ) -> list[Value]:
        """The outputs of a step. A mean is a sum and a division, so both are replayed."""
        if len(outputs) != 1 or not isinstance(result := outputs[0], np.ndarray):
            return outputs
        name, sources = equation.primitive.name, None
        if name not in _PRIMITIVES or 0 not in equation.params["axes"]:
            found = [self._derived[id(x)][1] for x in inputs if id(x) in self._derived]
            if not found or not all(id(x) in self._derived or not x.ndim for x in inputs):
                return outputs
            sources = frozenset().union(*found)
        result = self._next(name, lambda: result, -1, sources)
        if self.recorded[self._count - 1][1] is not None:
            self._derived[id(result)] = result, self.sources[self._count - 1]
        return [result]

    def around(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """`function`, with the reductions of its arguments seen."""

        def run(*args: Any, **kwargs: Any) -> Any:
            return function(*_tracked(args, self), **_tracked(kwargs, self))

        return run


def _tracked(value: Any, statistics: Statistics) -> Any:
    if type(value) is dict:
        return {key: _tracked(item, statistics) for key, item in value.items()}
    if type(value) in (tuple, list):
        return type(value)(_tracked(item, statistics) for item in value)
    if isinstance(value, Frame) and value.by_name:
        table = value.view(_Table)
        table.by_name, table.statistics = _tracked(dict(value.by_name), statistics), statistics
        return table
    if not isinstance(value, np.ndarray) or not value.ndim or value.dtype.kind not in "fibmM":
        return value
    array = value.view(_Array)
    array.statistics = statistics
    if array.dtype.kind == "i":
        # This has computed integers searched for negative codes, as in any other trace.
        array.__array_wrap__(np.asarray(value))
    return array


def _plain(value: Any) -> Any:
    if type(value) in (tuple, list):
        return type(value)(map(_plain, value))
    if not isinstance(value, _Tracked):
        return value
    return guarded(np.asarray(value), getattr(value, "name", "a column"))


class _Tracked(np.ndarray):
    """An argument, or an array computed from one, whose reductions go through `statistics`."""

    statistics: Statistics

    def __array_finalize__(self, source: Any) -> None:
        super().__array_finalize__(source)
        self.statistics = getattr(source, "statistics", None)  # type: ignore[assignment]

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if method == "reduce" and ufunc in (np.add, np.multiply, np.minimum, np.maximum):
            return self._reduced(ufunc.__name__, ufunc.reduce, inputs, options)
        inputs = tuple(x._matrix() if isinstance(x, Frame) else x for x in inputs)
        source = next((x for x in inputs if isinstance(x, _Array)), self)
        result = Incomplete.__array_ufunc__(source, ufunc, method, *inputs, **options)  # type: ignore[arg-type]
        return _tracked(result, self.statistics)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function in _FUNCTIONS:
            return self._reduced(function.__name__, function, args, options)
        plain = {key: _plain(x) for key, x in options.items()}
        return _tracked(function(*_plain(args), **plain), self.statistics)

    def _reduced(self, name: str, function: Any, args: Any, options: Any) -> Any:
        return _tracked(self.statistics.of_arrays(name, function, args, options), self.statistics)

    def mean(self, *args: Any, **options: Any) -> Any:
        return np.mean(self, *args, **options)

    def std(self, *args: Any, **options: Any) -> Any:
        return np.std(self, *args, **options)

    def var(self, *args: Any, **options: Any) -> Any:
        return np.var(self, *args, **options)


class _Array(_Tracked, Incomplete, Watched):
    def astype(self, *args: Any, **options: Any) -> Any:
        return _tracked(super().astype(*args, **options), self.statistics)


class _Table(_Tracked, Frame):
    def _matrix(self) -> np.ndarray:
        return _tracked(super()._matrix(), self.statistics)

    def __getitem__(self, key: Any) -> Any:
        return _tracked(super().__getitem__(key), self.statistics)
