"""Negative codes in the data, which NumPy would count from the end before JAX sees anything.

Arguments reach the model as an array subclass, which inspects the indices that it is given. A plain
array has no such hook. So if integers from the arguments are negative, the function runs once more
with those displaced far out of range, and NumPy raises IndexError if one is used as an index.
"""

from __future__ import annotations

import contextvars
import dis
import functools
import inspect
import itertools
import re
import traceback
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any

import numpy as np
from jax.extend import core

from jigo.compiler import nested
from jigo.data import Frame, named_arrays
from jigo.errors import ModelError
from jigo.ir import Program
from jigo.modelling.checks.indices import (
    NEGATIVE_CODES,
    counts_from_the_end,
    first_fault,
    is_panel_time,
    source_of,
)
from jigo.modelling.checks.source import in_package, place_of
from jigo.modelling.statements import Recording

#: A negative number of suspect k is stored as itself less (_FIRST + k) * _STRIDE. It is moved no
#: further, and only a few are moved, because np.take(mode="wrap") walks back one length at a time.
_STRIDE, _FIRST, _MOST_MOVED = 2**14, 2**10, 4
#: Library functions that only pass the user's indices on.
_TAKES = {inspect.unwrap(function).__code__ for function in (np.take, np.take_along_axis)}
_LIBRARIES = ("numpy", "scipy", "pandas", "jax")


@dataclass
class NegativeIndexCheck:
    """Runs a model function on arguments that check their indices."""

    arguments: Mapping[str, Any]
    #: Arrays of integers, from the arguments or computed from them, with negative codes.
    suspects: list[np.ndarray] = field(default_factory=list)
    displacing: bool = False
    #: The last single code that was displaced on its way into square brackets.
    last_displaced: int = 0

    def around(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def run(*args: Any, **kwargs: Any) -> Any:
            token = _watch.set(self)
            try:
                return function(
                    *map(_argument, args), **{k: _argument(x) for k, x in kwargs.items()}
                )
            finally:
                _watch.reset(token)

        return run

    def check(self, run: Callable[[], Any], fitted: Program | None) -> None:
        """After a first `run` of the model, refuse a suspect that indexes a plain array."""
        if not self.suspects:
            return
        self.displacing = True
        try:
            with np.errstate(all="ignore"):
                program = Recording(fitted, dict(fitted.levels) if fitted else {}).trace(run)
        except IndexError as error:
            # Only the message has the index. That of a list has none.
            found = re.search(r"-?\d+", str(error))
            self._refuse(int(found[0]) if found else self.last_displaced, place_of(error))
        except Exception:
            # The model is the user's code, and may refuse these made-up data in any other way.
            return
        else:
            # JAX takes a Python integer that is out of range without a word.
            if self.last_displaced and _uses_displaced(program):
                self._refuse(self.last_displaced, "")

    def _refuse(self, displaced: int, place: str) -> None:
        k, value = divmod(-displaced, _STRIDE)
        index = dict(enumerate(self.suspects, _FIRST)).get(k)
        if index is not None and -value in index[index < 0]:
            raise ModelError(place + self.message(index)) from None

    def suspects_index(self, index: Any) -> bool:
        if not isinstance(index, np.ndarray) or index.dtype.kind != "i":
            return False
        index = _plain(index)
        if not index.ndim or index.min(initial=0) >= 0:
            return False
        if index.size < 4 and source_of(index, named_arrays(self.arguments)):
            return True
        return not (counts_from_the_end(index) or (index.flat[0] < 0 and is_panel_time(index)))

    def message(self, index: np.ndarray) -> str:
        return (
            f"{first_fault(index, index < 0, named_arrays(self.arguments))}, which NumPy would "
            f"count from the end of the array. {NEGATIVE_CODES} To count from the end on purpose, "
            "write index % len(array)."
        )


_watch: contextvars.ContextVar[NegativeIndexCheck] = contextvars.ContextVar("watch")


def _uses_displaced(program: Any) -> bool:
    atoms = (atom for equation in nested(program.eqns) for atom in equation.invars)
    values = (np.asarray(atom.val) for atom in atoms if isinstance(atom, core.Literal))
    return any(
        x.dtype.kind == "i" and 0 <= -int(x) // _STRIDE - _FIRST + 1 < _FIRST for x in values
    )


def _argument(value: Any) -> Any:
    if isinstance(value, Frame):
        value.by_name = _argument(dict(value.by_name))
        return value
    if type(value) is dict:
        return {key: _argument(item) for key, item in value.items()}
    return tuple(map(_argument, value)) if type(value) is tuple else _watched(value)


def _watched(value: Any) -> Any:
    """An argument, or a result that was computed from one, in the form that the function sees."""
    watch = _watch.get(None)
    if watch is None or type(value) not in (np.ndarray, Watched) or not value.ndim:
        return value
    if watch.suspects_index(value):
        value = np.asarray(value)
        watch.suspects.append(value.copy())
        if watch.displacing and value.dtype == np.int64 and value.min() > -_STRIDE:
            offset = (_FIRST + len(watch.suspects) - 1) * _STRIDE
            moved = value.copy()
            moved.flat[np.flatnonzero(value < 0)[:_MOST_MOVED]] -= offset
            return moved.view(_Displaced)
    return value.view(Watched)


def _plain(value: Any) -> Any:
    if isinstance(value, _Displaced) and value.dtype == np.int64:
        stored = np.asarray(value)
        return np.where(stored < -_STRIDE, stored % _STRIDE - _STRIDE, stored)
    if type(value) in (list, tuple):
        return type(value)(map(_plain, value))
    return np.asarray(value) if isinstance(value, Watched | _Displaced) else value


def _callers(*libraries: str) -> tuple[list[FrameType], FrameType]:
    """The frames of these libraries that led here, inner first, and the one above them."""
    frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
    inner = []
    for frame in (frame for frame in frames if frame.f_globals is not globals()):
        if not in_package(frame.f_code.co_filename, *libraries):
            break
        inner.append(frame)
    return inner, frame


def _check_key(key: Any) -> None:
    """Refuse a negative code among the indices, unless a library computed them."""
    watch = _watch.get(None)
    for index in key if type(key) is tuple else (key,):
        if watch is not None and watch.suspects_index(index):
            inner, caller = _callers(*_LIBRARIES)
            if not inner or inner[-1].f_code in _TAKES:
                raise ModelError(f"In line {caller.f_lineno}: {watch.message(_plain(index))}")


class Watched(np.ndarray):
    """An argument, or an array computed from one, that checks the indices it is given."""

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, np.ndarray | tuple):
            _check_key(key)
        return super().__getitem__(key)

    def take(self, indices: Any, axis: Any = None, out: Any = None, mode: Any = "raise") -> Any:
        if mode == "raise":
            _check_key(indices)
        return super().take(indices, axis, out, mode)

    def astype(self, *args: Any, **options: Any) -> Any:
        return _watched(np.asarray(self).astype(*args, **options))

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        if not array.ndim:
            return np.asarray(array)[()]
        return _watched(array)

    def __repr__(self) -> str:
        return repr(np.asarray(self))


class _Displaced(np.ndarray):
    """Integers that have their true values in arithmetic, and are out of range as an index."""

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        out = options.pop("out", None)
        result = _watched(getattr(ufunc, method)(*_plain(inputs), **options))
        if out is None:
            return result
        out[0][...] = result
        return result

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function is np.take_along_axis:
            return function(np.asarray(args[0]), np.asarray(args[1]), *args[2:], **options)
        return _watched(function(*_plain(args), **{k: _plain(x) for k, x in options.items()}))

    def __getitem__(self, key: Any) -> Any:
        part = super().__getitem__(key)
        if isinstance(part, np.ndarray):
            return part
        if part >= -_STRIDE or self.dtype != np.int64:
            return part
        code = _Code(part % _STRIDE - _STRIDE)
        code.displaced = int(part)
        return code

    def __iter__(self) -> Iterator[Any]:
        return (self[k] for k in range(len(self)))

    def astype(self, *args: Any, **options: Any) -> Any:
        return _watched(_plain(self).astype(*args, **options))

    def tolist(self) -> Any:
        return list(self) if self.ndim == 1 else _plain(self).tolist()


class _Code(np.int64):
    """One element of `_Displaced`. It is out of range in square brackets, and true elsewhere.

    `range` asks for its value in the same way as indexing does, and would then never end. Only the
    caller's current instruction tells the two apart.
    """

    displaced: int

    def __index__(self) -> int:
        return self._value(ahead=0)

    def __int__(self) -> int:
        return self._value(ahead=1)

    def _value(self, ahead: int) -> int:
        inner, frame = _callers("jax")
        # JAX holds the key of `a[key]` and of `a.at[key]` in a variable of this name.
        for key in (x.f_locals.get("idx") for x in inner):
            if any(part is self for part in (key if type(key) is tuple else (key,))):
                raise IndexError(self.displaced)
        if frame.f_lasti not in _subscripts(frame.f_code)[ahead]:
            return self.item()
        _watch.get().last_displaced = self.displaced
        return self.displaced


@functools.lru_cache(maxsize=32)
def _subscripts(code: CodeType) -> tuple[set[int], set[int]]:
    """The offsets of the instructions that apply square brackets, and of the calls just before."""
    found: tuple[set[int], set[int]] = set(), set()
    for before, this in itertools.pairwise(dis.get_instructions(code)):
        if this.opname.endswith("_SUBSCR") or this.argrepr == "[]":
            found[0].add(this.offset)
            if before.opname == "CALL":
                # Python 3.11 may make the call from the PRECALL instruction, 4 bytes earlier.
                found[1].update(range(before.offset - 4, this.offset))
    return found
