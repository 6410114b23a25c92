"""Nested values as JSON, with the arrays set aside.

None, booleans, integers, finite floats, text and lists are themselves. Anything else is an object
with one key, which names its type.
"""

from __future__ import annotations

import datetime
import decimal
import importlib
import math
import sys
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from jigo.errors import ModelError

#: Dicts, lists and tuples of arrays, numbers, text, None, dates and the like.
Tree = Any
_DEEPEST = 50


class Unstorable(ModelError):
    """A value that a file cannot hold."""

    @classmethod
    def of(cls, value: Any) -> Unstorable:
        return cls(f"A file cannot hold {value!r:.60}, which is a {type(value).__name__}.")


@dataclass(frozen=True, eq=False)
class Tagged:
    """An object as the name of its class in a `Catalogue`, and its constructor's arguments."""

    name: str
    fields: dict[str, Any]


def _pandas() -> Any:
    return importlib.import_module("pandas")


def _zoned(text: str, zone: str | None) -> datetime.datetime:
    import zoneinfo

    moment = datetime.datetime.fromisoformat(text)
    return moment.astimezone(zoneinfo.ZoneInfo(zone)) if zone else moment


def _timestamp(text: str, zone: str | None) -> Any:
    import zoneinfo

    moment = _pandas().Timestamp(text)
    return moment.tz_convert(zoneinfo.ZoneInfo(zone)) if zone else moment


def _moment(x: datetime.datetime) -> list[Any]:
    return [x.isoformat(), getattr(x.tzinfo, "key", None)]


#: For each small type: its class, the fields that are stored, and how they make one again.
_Atom = tuple[Any, Callable[[Any], list[Any]], Callable[..., Any]]
_ATOMS: dict[str, _Atom] = {
    "float": (float, lambda x: [repr(x)], float),
    "complex": (complex, lambda x: [x.real, x.imag], complex),
    "bytes": (bytes, lambda x: [x.hex()], bytes.fromhex),
    "decimal": (decimal.Decimal, lambda x: [str(x)], decimal.Decimal),
    "uuid": (uuid.UUID, lambda x: [x.hex], uuid.UUID),
    "slice": (slice, lambda x: [x.start, x.stop, x.step], slice),
    "datetime": (datetime.datetime, _moment, _zoned),
    "date": (datetime.date, lambda x: [x.isoformat()], datetime.date.fromisoformat),
    "time": (datetime.time, lambda x: [x.isoformat()], datetime.time.fromisoformat),
    "timedelta": (
        datetime.timedelta,
        lambda x: [x.days, x.seconds, x.microseconds],
        datetime.timedelta,
    ),
}
#: Classes go by their names here, so that pandas loads only for a file that needs it.
_PANDAS_ATOMS: dict[str, _Atom] = {
    "na": ("NAType", lambda _: [], lambda: _pandas().NA),
    "nat": ("NaTType", lambda _: [], lambda: _pandas().NaT),
    "timestamp": ("Timestamp", _moment, _timestamp),
    "duration": ("Timedelta", lambda x: [x.to_timedelta64()], lambda x: _pandas().Timedelta(x)),
    "period": (
        "Period",
        lambda x: [x.ordinal, x.freqstr],
        lambda ordinal, freq: _pandas().Period(ordinal=ordinal, freq=freq),
    ),
    "interval": (
        "Interval",
        lambda x: [x.left, x.right, x.closed],
        lambda *fields: _pandas().Interval(*fields),
    ),
}


def _atom(value: Any) -> tuple[str, list[Any]]:
    kind = type(value)
    if kind.__module__.partition(".")[0] == "pandas":
        for tag, (name, fields, _) in _PANDAS_ATOMS.items():
            if kind.__name__ == name:
                return tag, fields(value)
    for tag, (known, fields, _) in _ATOMS.items():
        if kind is known:
            return tag, fields(value)
    raise Unstorable.of(value)


def _distinct(array: np.ndarray) -> tuple[list[Any], np.ndarray]:
    """The items of an array of objects, with repeated text once, and the place of each."""
    items = array.ravel().tolist()
    keys = [item if type(item) is str else id(item) for item in items]
    levels = dict(zip(keys, items, strict=True))
    place = {key: code for code, key in enumerate(levels)}
    codes = np.fromiter(map(place.__getitem__, keys), np.min_scalar_type(len(levels)), len(keys))
    return list(levels.values()), codes.reshape(array.shape)


def flatten(tree: Tree) -> tuple[Any, list[np.ndarray]]:
    """`tree` as JSON can hold it, and the arrays that it refers to by number."""
    arrays: list[np.ndarray] = []
    jax_array = getattr(sys.modules.get("jax"), "Array", np.ndarray)

    def visit(value: Any, depth: int) -> Any:
        if value is None or type(value) in (str, int, bool):
            return value
        if type(value) is float and math.isfinite(value):
            return value
        if depth > _DEEPEST:
            raise Unstorable(f"A file cannot hold values nested more than {_DEEPEST} deep.")
        depth += 1
        if isinstance(value, np.generic):
            return {"scalar": visit(np.asarray(value), depth)}
        if isinstance(value, np.ndarray | jax_array):
            array = np.asarray(value)
            if array.dtype.kind in "OT":
                levels, codes = _distinct(array)
                return {"objects": [visit(levels, depth), visit(codes, depth)]}
            if array.dtype.hasobject or (array.dtype.kind == "V" and not array.dtype.names):
                raise Unstorable(f"A file cannot hold an array of type {array.dtype}.")
            arrays.append(array)
            return {"array": len(arrays) - 1}
        if isinstance(value, Mapping):
            return {"dict": [[visit(k, depth), visit(x, depth)] for k, x in value.items()]}
        if isinstance(value, list | tuple):
            items = [visit(item, depth) for item in value]
            return items if isinstance(value, list) else {"tuple": items}
        if isinstance(value, Tagged):
            return {"object": [value.name, visit(value.fields, depth)]}
        tag, fields = _atom(value)
        return {tag: visit(fields, depth)}

    return visit(tree, 0), arrays


def unflatten(node: Any, array: Callable[[int], np.ndarray]) -> Tree:
    """The inverse of `flatten`. `array` gives the array with a number."""
    if isinstance(node, list):
        return [unflatten(item, array) for item in node]
    if not isinstance(node, dict):
        return node
    [(tag, body)] = node.items()
    body = unflatten(body, array)
    match tag:
        case "array":
            return array(body)
        case "scalar":
            return body[()]
        case "objects":
            levels, codes = body
            return np.fromiter(levels, object, len(levels))[codes.ravel()].reshape(codes.shape)
        case "dict":
            return dict(body)
        case "object":
            return Tagged(*body)
        case "tuple":
            return tuple(body)
    return (_ATOMS.get(tag) or _PANDAS_ATOMS[tag])[2](*body)
