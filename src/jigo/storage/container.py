"""One file for every kind of result: netCDF-4 with an index of its own, and a seal at the end.

The seal holds a checksum of the whole file and the place of the index, which is JSON and gives the
place of every array. So reading takes no HDF5 library, opens no other file, and makes arrays that
are views of the file's own bytes.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import math
import os
import struct
import zlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from jigo.errors import ModelError
from jigo.memory import require_memory
from jigo.storage.atomic import FilePath, as_path, replacing
from jigo.storage.netcdf import ALIGNMENT, Group, Layout
from jigo.storage.trees import Tree, flatten, unflatten

VERSION = 1
_HDF5, _MARK, _VERSION_ATTRIBUTE = b"\x89HDF\r\n\x1a\n", b"jigoseal", "jigo_format_version"
#: The offset and length of the index, the CRC-32 of all the bytes before it, and the mark.
_SEAL = struct.Struct("<QQI8s")
_PLACE = struct.Struct("<QQ")
_HEAD = 8192
#: An axis of length 0 takes no room in a file, but the array's other axes would still cost memory.
_LARGEST_EMPTY = 2**26


class Stored(NamedTuple):
    kind: str
    contents: Tree
    version: int


def write(
    path: FilePath, kind: str, contents: Tree, groups: Mapping[str, Group] | None = None
) -> None:
    """Write `contents` atomically, and with them `groups` for other programs to read.

    An array that is in both is stored once.
    """
    tree, arrays = flatten(contents)
    layout = Layout({_VERSION_ATTRIBUTE: VERSION, "jigo_kind": kind})
    with contextlib.closing(layout):
        shared: dict[int, int] = {}
        for name, group in (groups or {}).items():
            shared |= layout.add(name, group)
        offsets = {k: shared.pop(id(x)) for k, x in enumerate(arrays) if id(x) in shared}
        if rest := [k for k in range(len(arrays)) if k not in offsets]:
            sizes = [-(-arrays[k].nbytes // ALIGNMENT) * ALIGNMENT for k in rest]
            first = layout.block("jigo", "arrays", max(1, sum(sizes)))
            for k, offset in zip(rest, itertools.accumulate([first, *sizes]), strict=False):
                offsets[k] = layout.fill(offset, arrays[k])
        places = [
            {"dtype": np.lib.format.dtype_to_descr(x.dtype), "shape": x.shape, "at": offsets[k]}
            for k, x in enumerate(arrays)
        ]
        index = {"version": VERSION, "kind": kind, "arrays": places, "contents": tree}
        text = np.frombuffer(json.dumps(index, separators=(",", ":")).encode(), np.uint8)
        place = layout.fill(layout.block("jigo", "index", len(text)), text), len(text)
    with replacing(path) as file:
        checksum = 0
        for piece in itertools.chain(layout.pieces(), [_PLACE.pack(*place)]):
            file.write(piece)
            checksum = zlib.crc32(piece, checksum)
        file.write(_SEAL.pack(*place, checksum, _MARK)[_PLACE.size :])


def read(path: FilePath) -> Stored:
    """What `write` stored. A file that is not exactly as it was written raises `ModelError`."""
    data, text = _unsealed(path)
    with interpreting(path):
        index = json.loads(text)
        if (version := index["version"]) > VERSION:
            raise ModelError(
                f"{os.fspath(path)!r} has format version {version}, but this release of jigo "
                f"reads up to version {VERSION}. Upgrade jigo."
            )
        room = 2 * len(data)

        def array(number: int) -> np.ndarray:
            # What is made from an array may copy it, so using one many times would swell a file.
            nonlocal room
            found = _array(data, **index["arrays"][number])
            if (room := room - found.nbytes) < 0:
                raise ValueError("the arrays are larger than the file")
            return found

        return Stored(str(index["kind"]), unflatten(index["contents"], array), version)


@contextlib.contextmanager
def interpreting(path: FilePath) -> Iterator[None]:
    """Blame the file for whatever goes wrong while its contents are made into objects."""
    try:
        yield
    except ModelError:
        raise
    except Exception as error:
        raise ModelError(
            f"{os.fspath(path)!r} is damaged: its contents are not what jigo writes "
            f"({error!r:.120}). Restore it from a copy, or fit and save again."
        ) from error


def _unsealed(path: FilePath) -> tuple[np.ndarray, bytes]:
    """The bytes of a file whose seal is unbroken, and its index."""
    source, name = as_path(path), repr(os.fspath(path))
    if source.exists() and not source.is_file():
        raise ModelError(f"{name} is not a regular file. Give a file that jigo saved.")
    with source.open("rb") as file:
        head, size = file.read(_HEAD), file.seek(0, os.SEEK_END)
        file.seek(max(0, size - _SEAL.size))
        if size < _SEAL.size or not file.read().endswith(_MARK):
            raise ModelError(f"{name} {_why_unsealed(head)}")
        require_memory(size // 8, f"Reading {name}", "Open it with xarray, which reads in parts.")
        file.seek(0)
        data = np.empty(size, np.uint8)
        file.readinto(data.data)
    start, length, checksum, _ = _SEAL.unpack(data[-_SEAL.size :].tobytes())
    if zlib.crc32(data[: _PLACE.size - _SEAL.size].data) != checksum:
        raise ModelError(
            f"{name} is damaged: it no longer has the checksum that it was saved with. Restore it "
            "from a copy, or fit and save again."
        )
    return data, data[start : start + length].tobytes()


def _why_unsealed(head: bytes) -> str:
    if not head:
        return "is empty. Copy it again, or fit and save again."
    if not _HDF5.startswith(head[: len(_HDF5)]):
        return "is not a file that jigo saved. Give one that was written by a `save` method."
    if len(head) == _HEAD and _VERSION_ATTRIBUTE.encode() not in head:
        return "is a netCDF or HDF5 file that jigo did not save. Open it with ArviZ or xarray."
    return (
        "is truncated, or another program wrote it: it lacks the seal that ends every file that "
        "jigo saves. Copy it again, or fit and save again."
    )


def _array(data: np.ndarray, dtype: Any, shape: list[int], at: int) -> np.ndarray:
    kind = np.lib.format.descr_to_dtype(dtype)
    absurd = math.prod(filter(None, shape)) > max(len(data), _LARGEST_EMPTY)
    if kind.hasobject or not kind.itemsize or min([at, *shape]) < 0 or absurd:
        raise ValueError(f"no array has the type {kind} and the shape {shape}")
    return np.frombuffer(data, kind, math.prod(shape), at).reshape(shape)
