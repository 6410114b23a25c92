"""The model for new rows, and the ways in which it could differ from the fitted one unnoticed.

NumPy works on the data before JAX sees anything, so what a model does with an argument cannot be
read from its graph. It is found by experiment: trace the model again with the rows shuffled or
extended, and compare the distributions at one draw of the parameters.
"""

from __future__ import annotations

import contextlib
import inspect
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import numpy as np

from jigo.compiler import nested
from jigo.devices import float64
from jigo.errors import ModelError
from jigo.modelling.data import Frame, convert, map_arrays, named_arrays
from jigo.modelling.forward import require_same_meaning
from jigo.modelling.graph import Replay, ancestors, nodes_in
from jigo.modelling.models import Model
from jigo.modelling.sites import Deterministic, Observation, Program

Arrays = Mapping[str, np.ndarray]


def program_for(model: Model, data: Mapping[str, Any], draw: Arrays) -> Program:
    """The program with `data` in place of some arguments. `draw` is one draw of the parameters."""
    declared = inspect.signature(model.function).parameters
    for name, parameter in declared.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            named = {key: x for key, x in data.items() if key in declared}
            data = {name: {key: x for key, x in data.items() if key not in declared}} | named
    return _Prediction(model, data, draw).program()


def _conformed(old: Any, new: Any, name: str) -> Any:
    """A new argument in the form of the old one. Columns that it lacks keep their old values."""
    is_matrix = isinstance(new, np.ndarray) and new.ndim == 2
    if isinstance(old, Frame) and is_matrix and not isinstance(new, Frame):
        if new.shape[1:] != old.shape[1:]:
            raise ModelError(
                f"{name!r} has shape {new.shape}, but in the fit it had the columns "
                f"{list(old.by_name)!r:.200}. Give a data frame, or a matrix of those columns."
            )
        new = {key: convert(x, key) for key, x in zip(old.by_name, new.T, strict=True)}
    elif isinstance(new, Frame) and isinstance(old, np.ndarray) and not isinstance(old, Frame):
        new = convert(np.asarray(new), name)
    if isinstance(old, dict | Frame) and isinstance(new, dict | Frame):
        olds, news = (x.by_name if isinstance(x, Frame) else x for x in (old, new))
        if named_arrays(olds) and named_arrays(news) and olds.keys().isdisjoint(news):
            raise ModelError(
                f"{name!r} has the columns {list(news)!r:.200}, but in the fit it had "
                f"{list(olds)!r:.200}. Use those names."
            )
        extras = {} if isinstance(old, Frame) else news
        return dict(extras) | {
            key: _conformed(item, news[key], f"{name}[{key!r}]") if key in news else item
            for key, item in olds.items()
        }
    if not isinstance(old, np.ndarray):
        return new
    if new is None:
        return old
    if isinstance(new, tuple) or (old.ndim == 1 and np.ndim(new) == 0):
        new = convert(list(new) if isinstance(new, tuple) else [new], name)
    if np.ndim(new) != old.ndim:
        raise ModelError(
            f"{name!r} has shape {np.shape(new)}, but in the fit it had shape {old.shape}. Give it "
            "the same axes, with the rows along the first, even for one row."
        )
    return new


class _Prediction:
    def __init__(self, model: Model, data: Mapping[str, Any], draw: Arrays) -> None:
        self.model, self.draw, self.old = model, draw, named_arrays(model.arguments)
        given = {name: convert(value, name) for name, value in data.items()}
        self.arguments = model.arguments | {
            name: _conformed(model.arguments.get(name), x, name) for name, x in given.items()
        }
        self.new = named_arrays(self.arguments)
        shared = [name for name, x in self.old.items() if x.ndim and name in self.new]
        replaced = [name for name in shared if self.new[name] is not self.old[name]]
        # The longest argument that was replaced has the rows, and so have those of its length.
        self.rows = max((len(self.old[name]) for name in replaced), default=-1)
        by_row = [name for name in shared if len(self.old[name]) == self.rows]
        self.replaced = [name for name in by_row if name in replaced]
        self.stale = [name for name in by_row if name not in replaced]
        self.withheld = [name for name in shared if name in given and given[name] is None]
        self.settings_changed = any(
            name not in self.old and not isinstance(x, dict | Frame) for name, x in given.items()
        )
        #: Whether a new argument may hold rows out of reach, as a sparse matrix does.
        self.opaque = _is_opaque(given)

    def program(self) -> Program:
        if not self.replaced:
            for name in self.withheld:
                blank = self._blank([name], len(self.old[name]))
                if self._used_row_by_row([name]) and not self._attempt(blank):
                    raise ModelError(
                        f"{name}=None, but the model needs {name!r} for each row. Give its values, "
                        "or leave it out to predict the fitted rows."
                    )
            return self._trace({})
        count = len(self.new[self.replaced[0]])
        # An argument that was left out keeps its values if at most their mean or the like is
        # used. Otherwise it is missing, which an outcome may be and a predictor may not.
        needed = self._used_row_by_row(self.stale)
        needed = [name for name in needed if needed == [name] or self._used_row_by_row([name])]
        for absent in needed, self.stale:
            if (program := self._attempt(self._blank(absent, count))) is not None:
                self._check_rows_are_separate(program, absent)
                return program
        # A fault in the data that were given is reported as such.
        filled = {name: _resized(self.old[name], count) for name in needed}
        try:
            self._trace(filled)
        except Exception as error:
            # What NumPy or JAX says of shapes may have a cause that it cannot know.
            if not isinstance(error, ModelError) or error.__cause__:
                self._require_rows_in_arguments(warn=False)
            raise
        culprits = [
            name for name in needed if not self._attempt(filled | self._blank([name], count))
        ]
        raise ModelError(
            f"The new rows have {self.replaced} but not {culprits or needed}, which "
            "the model needs for each row. Pass every predictor, even one that is as in the fit."
        )

    def _blank(self, names: Iterable[str], count: int) -> dict[str, np.ndarray]:
        return {name: np.full((count, *self.old[name].shape[1:]), np.nan) for name in names}

    def _trace(self, changes: Arrays, base: Mapping[str, Any] | None = None) -> Program:
        arguments = map_arrays(lambda name, x: changes.get(name, x), base or self.arguments)
        for name, old in self.model.arguments.items():
            if isinstance(old, Frame) and isinstance(columns := arguments[name], dict):
                arguments[name] = Frame.of(columns)
        program = self.model.for_prediction(arguments)
        if strangers := [site.name for site in program.parameters if site.name not in self.draw]:
            raise ModelError(
                f"With the new data the model has the parameter '{strangers[0]}', which was not "
                "fitted. Keep the settings that decide the model's structure as they were."
            )
        return program

    def _attempt(self, changes: Arrays, base: Mapping[str, Any] | None = None) -> Program | None:
        try:
            with np.errstate(all="ignore"):
                return self._trace(changes, base)
        except Exception:
            # The model is the user's code, and may refuse these made-up data in any way.
            return None

    def _used_row_by_row(self, names: list[str]) -> list[str]:
        """`names` if the order of their rows matters to a prediction, and otherwise none."""
        if not names:
            return []
        shuffled = {name: np.roll(self.old[name], 1, axis=0) for name in names}
        other, fitted = self._attempt(shuffled, self.model.arguments), self.model.program
        kinds = Observation | Deterministic
        if other is None or _disagreement(self._at(fitted, kinds), self._at(other, kinds), 1):
            return names
        return []

    def _check_rows_are_separate(self, program: Program, absent: list[str]) -> None:
        """Warn unless the old rows and the new ones, passed together, fare as they do apart."""
        pairs = {name: (self.old[name], self.new[name]) for name in self.replaced}
        extends = all(_starts_with(new, old) for old, new in pairs.values())
        together = program if extends else None
        if not extends and not _calls_back(program):
            with contextlib.suppress(ValueError, TypeError):
                joined = {name: np.concatenate(pair) for name, pair in pairs.items()}
                count = len(joined[self.replaced[0]])
                together = self._attempt(joined | self._blank(absent, count))
        if together is None:
            self._require_rows_in_arguments(warn=True)
            return
        for site in together.parameters:
            require_same_meaning(site, self.draw[site.name].shape)
        both = self._at(together, Observation)
        name = _disagreement(self._at(program, Observation), both, -1)
        if not name and not self.settings_changed:
            name = _disagreement(self._at(self.model.program, Observation), both, 1)
        if name:
            warnings.warn(
                f"The prediction of '{name}' for one row depends on which other rows are passed, "
                "so it may not mean what it did in the fit. The usual cause is x - x.mean() or the "
                "like inside the model: compute such statistics once, outside, and pass them in.",
                stacklevel=5,
            )

    def _require_rows_in_arguments(self, warn: bool) -> None:
        """Refuse a model that has a value for each row from elsewhere, such as a global array.

        The signs are that it takes no other number of rows, and that its results do not move with
        the rows when those are put in another order.
        """
        fitted, rows, kinds = self.model.program, self.rows, Observation | Deterministic
        sites = [site.name for site in fitted.of(kinds) if rows in site.shape]
        if rows < 2 or not sites or self.opaque:
            return

        def with_rows(order: np.ndarray) -> Program | None:
            changes = {name: self.old[name][order] for name in self.replaced + self.stale}
            return self._attempt(changes, _recounted(self.model.arguments, rows, len(order)))

        order, calls_back = np.arange(rows), _calls_back(fitted)
        if not calls_back and with_rows(np.tile(order, 2)):
            return
        if moved := None if calls_back else with_rows(np.roll(order, 1)):
            before, after = self._at(fitted, kinds), self._at(moved, kinds)
            sites = [name for name in sites if not _move_along(before[name], after[name], rows)]
        # One row would be broadcast, and so shows nothing.
        tied = rows == 2 or not with_rows(order[:-1])
        if not sites or not (tied or (moved and warn)):
            return
        names = _outer_arrays(self.model.function, rows)
        message = (
            f"'{sites[0]}' is computed from something that has a value for each of the {rows:,} "
            f"fitted rows but is no argument of the model{f', such as {names}' if names else ''}, "
            "so new rows would get the values of the old ones. Make it an argument, and pass it to "
            "predict. Declare a parameter that has an element for each row along a jg.group."
        )
        if tied:
            raise ModelError(message)
        warnings.warn(message, stacklevel=6)

    def _at(self, program: Program, kinds: Any) -> dict[str, list[np.ndarray]]:
        """The arrays that define each site of these kinds, at the one draw."""
        values = {}
        for site in program.parameters:
            old = self.draw[site.name]
            values[site.name] = np.ones(site.shape, site.node.dtype)
            if old.ndim == len(site.shape):
                common = tuple(map(slice, map(min, old.shape, site.shape)))
                values[site.name][common] = old[common]
        replay = Replay(values)
        with float64(), np.errstate(all="ignore"):
            return {
                site.name: jax.tree.leaves(replay(getattr(site, "distribution", site.value)))
                for site in program.of(kinds)
            }


def _calls_back(program: Program) -> bool:
    """Whether Python runs inside it, as in an ODE solver, which logs unsorted times."""
    nodes = ancestors(nodes_in([site.distribution for site in program.of(Observation)]))
    equations = (step.equation for step in {node.step for node in nodes} if step)
    return any("callback" in equation.primitive.name for equation in nested(equations))


def _is_opaque(value: Any) -> bool:
    if isinstance(value, dict | tuple):
        return any(map(_is_opaque, value.values() if isinstance(value, dict) else value))
    return not (value is None or np.isscalar(value) or isinstance(value, np.ndarray))


def _recounted(settings: Any, old: int, new: int) -> Any:
    """The settings, with a new value for any that counts the rows."""
    if isinstance(settings, dict):
        return {name: _recounted(item, old, new) for name, item in settings.items()}
    return new if isinstance(settings, int | np.integer) and settings == old else settings


def _move_along(before: list[np.ndarray], after: list[np.ndarray], rows: int) -> bool:
    """Whether each array went along when the rows were rolled by one, or stood still if all did."""

    def same(old: np.ndarray, new: np.ndarray) -> bool:
        return old.shape == new.shape and np.allclose(old, new, 1e-7, 1e-10, equal_nan=True)

    def moved(old: np.ndarray, new: np.ndarray) -> bool:
        axes: list[Any] = [k for k, size in enumerate(old.shape) if size == rows]
        return any(same(np.roll(old, 1, axis), new) for axis in [*axes, tuple(axes)] if axes)

    pairs = list(zip(before, after, strict=True))
    if all(same(*pair) for pair in pairs):
        return True
    return all(moved(old, new) for old, new in pairs if rows in old.shape)


def _outer_arrays(function: Any, rows: int) -> list[str]:
    """The global and closed-over variables of a function that have this many rows."""
    try:
        outer = inspect.getclosurevars(function)
    except (TypeError, ValueError):
        return []
    variables = {**outer.globals, **outer.nonlocals}
    sizes = {
        n: (len(x),) if type(x) is list else getattr(x, "shape", ()) for n, x in variables.items()
    }
    return [name for name, shape in sizes.items() if type(shape) is tuple and rows in shape]


def _resized(array: np.ndarray, count: int) -> np.ndarray:
    return array[np.arange(count) % len(array)] if len(array) else array


def _starts_with(new: np.ndarray, old: np.ndarray) -> bool:
    head, old = np.asarray(new)[: len(old)], np.asarray(old)
    return np.array_equal(head, old, equal_nan=head.dtype.kind == old.dtype.kind == "f")


def _disagreement(parts: Mapping[str, Any], wholes: Mapping[str, Any], end: int) -> str | None:
    """The first site whose arrays are not the start (`end` 1) or the end (-1) of the whole's."""
    for name, arrays in parts.items():
        for part, whole in zip(arrays, wholes.get(name, ()), strict=False):
            if part.ndim == whole.ndim:
                sizes = map(min, part.shape, whole.shape)
                common = tuple(
                    slice(None, n) if end > 0 or not n else slice(-n, None) for n in sizes
                )
                if not np.allclose(part[common], whole[common], 1e-7, 1e-10, equal_nan=True):
                    return name
    return None
