"""The arguments of a prediction, compared with those of the fit, and traces with variations."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from jigo.data import Frame, convert, map_arrays, named_arrays, require_same_row_order
from jigo.errors import ModelError
from jigo.ir import Levels, Program, require_same_meaning
from jigo.modelling import Model, ReplayError, Statistics
from jigo.prediction.probes import Arrays, Probe


class NewData:
    """New data for a fitted model.

    Attributes:
        old, new: every array among the arguments, by name, in the fit and in the prediction.
        rows, count: the numbers of fitted and of new rows.
        replaced, omitted: the arrays with a value for each row that were given, and the others.
    """

    def __init__(self, model: Model, data: Mapping[str, Any], draw: Arrays) -> None:
        self.model, self.draw, self.old = model, draw, named_arrays(model.arguments)
        self.fitted = Probe(model.program, draw)
        require_same_row_order(data)
        given = {name: convert(value, name) for name, value in data.items()}
        self.arguments = model.arguments | {
            name: _conformed(model.arguments.get(name), x, name) for name, x in given.items()
        }
        self.new = named_arrays(self.arguments)
        shared = [name for name, x in self.old.items() if x.ndim and name in self.new]
        self.changed = [name for name in shared if self.new[name] is not self.old[name]]
        # The rows are those of an outcome, or else those of the longest array that was replaced.
        lengths = {len(self.old[name]) for name in self.changed}
        observed = {site.shape[0] for site in model.program.outcomes.values() if site.shape}
        self.rows = max(lengths & observed or lengths, default=-1)
        by_row = [name for name in shared if len(self.old[name]) == self.rows]
        self.replaced = [name for name in by_row if name in self.changed]
        self.omitted = [name for name in by_row if name not in self.changed]
        if len({len(self.new[name]) for name in self.replaced}) > 1:
            # Some are for the levels of a group, which happened to be as many as the rows.
            fresh = [x for x in self.replaced if not _starts_with(self.new[x], self.old[x])]
            self.replaced = fresh or self.replaced
        #: The arrays that were left out of a replaced table that is longer than the rows.
        longest = max(lengths, default=-1)
        left = [name for name in shared if name not in self.changed + self.omitted]
        self.omitted_by_level = [name for name in left if len(self.old[name]) == longest]
        self.count = len(self.new[self.replaced[0]]) if self.replaced else self.rows
        self.withheld = [name for name in shared if name in given and given[name] is None]
        #: Whether the new rows start with the fitted ones.
        self.extends = all(_starts_with(self.new[name], self.old[name]) for name in self.replaced)
        others = [name for name in self.changed if name not in self.replaced]
        #: Other arrays that only gained elements, as those with a value for each level may.
        self.lengthened = [name for name in others if _starts_with(self.new[name], self.old[name])]
        #: Whether anything was given besides these and the rows.
        self.has_settings = len(others) > len(self.lengthened) or any(
            _is_setting(model.arguments.get(name), x) for name, x in given.items()
        )
        #: Whether a new argument may hold rows out of reach, as a sparse matrix does.
        self.opaque = _is_opaque(given)

    def blank(self, names: Iterable[str], count: int) -> dict[str, np.ndarray]:
        return {name: np.full((count, *self.old[name].shape[1:]), np.nan) for name in names}

    def old_rows(self, order: Any = slice(None)) -> dict[str, np.ndarray]:
        return {name: self.old[name][order] for name in self.replaced + self.omitted}

    def rolled(self, names: Iterable[str]) -> dict[str, np.ndarray]:
        """These fitted arrays, each with its last row moved to the front."""
        return {name: np.roll(self.old[name], 1, axis=0) for name in names}

    def resized(self, names: Iterable[str]) -> dict[str, np.ndarray]:
        """These fitted arrays, repeated or cut to the number of new rows."""
        order = np.arange(self.count) % self.rows if self.rows else slice(None)
        return {name: self.old[name][order] for name in names}

    def require_same_parameters(self, program: Program) -> None:
        for site in program.parameters:
            require_same_meaning(site, self.draw[site.name].shape)

    def with_arrays(self, changes: Arrays, base: Mapping[str, Any]) -> dict[str, Any]:
        arguments = map_arrays(lambda name, x: changes.get(name, x), base)
        for name, old in self.model.arguments.items():
            if isinstance(old, Frame) and isinstance(columns := arguments[name], dict):
                arguments[name] = Frame.of(columns)
        return arguments

    def trace(
        self,
        changes: Arrays,
        base: Mapping[str, Any] | None = None,
        levels: Levels | None = None,
        statistics: Statistics | None = None,
    ) -> Program:
        """The program with these arrays put into `base`, by default the new arguments."""
        arguments = self.with_arrays(changes, base or self.arguments)
        program = self.model.for_prediction(arguments, levels, statistics)
        if statistics:
            statistics.require_all_used()
        if strangers := [site.name for site in program.parameters if site.name not in self.draw]:
            raise ModelError(
                f"With the new data the model has the parameter '{strangers[0]}', which was not "
                "fitted. Keep the settings that decide the model's structure as they were."
            )
        return program

    def probe(self, *args: Any, **options: Any) -> Probe | None:
        """A probe of `trace(...)`, or None if the model does not take these data."""
        try:
            with np.errstate(all="ignore"):
                return Probe(self.trace(*args, **options), self.draw)
        except ReplayError:
            raise
        except Exception:
            # The model is the user's code, and may refuse these made-up data in any way.
            return None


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


def _is_setting(old: Any, new: Any) -> bool:
    """Whether a new argument is more than arrays in the place of arrays."""
    if isinstance(old, dict) and isinstance(new, dict):
        return any(_is_setting(old.get(key), item) for key, item in new.items())
    return not (old is new or (isinstance(old, np.ndarray) and old.ndim))


def _is_opaque(value: Any) -> bool:
    if isinstance(value, dict | tuple):
        return any(map(_is_opaque, value.values() if isinstance(value, dict) else value))
    return not (value is None or np.isscalar(value) or isinstance(value, np.ndarray))


def recounted(settings: Any, old: int, new: int) -> Any:
    """The settings, with a new value for any that counts the rows."""
    if isinstance(settings, dict):
        return {name: recounted(item, old, new) for name, item in settings.items()}
    return new if isinstance(settings, int | np.integer) and settings == old else settings


def _starts_with(new: np.ndarray, old: np.ndarray) -> bool:
    head, old = np.asarray(new)[: len(old)], np.asarray(old)
    return np.array_equal(head, old, equal_nan=head.dtype.kind == old.dtype.kind == "f")
