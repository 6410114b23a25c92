"""One file for every kind of result: netCDF-4 with a JSON index of its contents.

The index gives the type, shape, place and CRC-32 of every array, and has a CRC-32 of its own. So
the contents are checked and not the container, to which other programs may add.
"""

from __future__ import annotations

import contextlib
import json
import math
import os
import zlib
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from jigo.errors import ModelError
from jigo.storage import netcdf, version1
from jigo.storage.atomic import FilePath, as_path, replacing
from jigo.storage.netcdf import Group
from jigo.storage.trees import Tree, flatten, unflatten

VERSION = 2
_HDF5, _VERSION_ATTRIBUTE = b"\x89HDF\r\n\x1a\n", "jigo_format_version"
_ALIGNMENT = 64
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
    entries, block = _entries(arrays, groups or {})
    index = {"version": VERSION, "kind": kind, "arrays": entries, "contents": tree}
    text = np.frombuffer(json.dumps(index, separators=(",", ":")).encode(), np.uint8)
    variables = {"index": (("index_byte",), text), "arrays": (("arrays_byte",), block)}
    own = Group(variables, attrs={"index_crc32": zlib.crc32(text.data)})

    attrs = {_VERSION_ATTRIBUTE: VERSION, "jigo_kind": kind}
    # Ctrl-C reaches only the main thread, and must not be raised inside HDF5's callbacks.
    with replacing(path) as file, ThreadPoolExecutor(1) as thread:
        thread.submit(netcdf.write, file, attrs, {**(groups or {}), "jigo": own}).result()


def _entries(arrays: list[np.ndarray], groups: Mapping[str, Group]) -> tuple[list[Any], np.ndarray]:
    """The index's entry for each array, and the bytes of those that are in no group."""
    shared = {
        id(array): f"{name}/{key}"
        for name, group in groups.items()
        for key, (_, array) in group.variables.items()
        if array.dtype.kind in "biuf"
    }
    entries: list[dict[str, Any]] = []
    block = bytearray()
    for array in arrays:
        data, dtype = _bytes(array), np.lib.format.dtype_to_descr(array.dtype)
        entry: dict[str, Any] = {"dtype": dtype, "shape": array.shape, "crc32": zlib.crc32(data)}
        if id(array) in shared:
            entries.append(entry | {"variable": shared.pop(id(array))})
        else:
            entries.append(entry | {"at": len(block)})
            block += data
            block += bytes(-len(block) % _ALIGNMENT)
    return entries, np.frombuffer(block, np.uint8)


def _bytes(array: np.ndarray) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def read(path: FilePath) -> Stored:
    """What `write` stored. A file whose contents have changed since raises `ModelError`."""
    import h5py

    source, name = as_path(path), repr(os.fspath(path))
    if source.exists() and not source.is_file():
        raise ModelError(f"{name} is not a regular file. Give a file that jigo saved.")
    # Given an open file, HDF5 takes no lock, so another program may have it open too.
    with source.open("rb") as file, interpreting(path):
        if not (head := file.read(len(_HDF5))):
            raise ModelError(f"{name} is empty. Copy it again, or fit and save again.")
        if not _HDF5.startswith(head):
            raise ModelError(
                f"{name} is not a file that jigo saved. Give one that a `save` method wrote."
            )
        version1.check_seal(file)
        with h5py.File(file, "r") as root:
            if _VERSION_ATTRIBUTE not in root.attrs and "jigo" not in root:
                raise ModelError(
                    f"{name} is a netCDF or HDF5 file that jigo did not save. Open it with ArviZ "
                    "or xarray."
                )
            index = _index(root, name)
            contents = unflatten(index["contents"], _Arrays(root, index["arrays"]))
        return Stored(str(index["kind"]), contents, index["version"])


def _index(root: Any, name: str) -> Any:
    text = netcdf.read_variable(root, "jigo/index").tobytes()
    index, checksum = json.loads(text), root["jigo"].attrs.get("index_crc32")
    if index["version"] == 1 and checksum is None:
        version1.locate(root, index["arrays"])
    elif zlib.crc32(text) != checksum:
        raise ValueError("the checksum of the index is not the one that it was saved with")
    if index["version"] > VERSION:
        raise ModelError(
            f"{name} has format version {index['version']}, but this release of jigo reads up to "
            f"version {VERSION}. Upgrade jigo."
        )
    return index


class _Arrays:
    """Gives the array with a number in the index, checked against its entry."""

    def __init__(self, root: Any, entries: list[dict[str, Any]]) -> None:
        self._root, self._entries, self._room = root, entries, 0
        self._variables: dict[str, np.ndarray] = {}

    def __call__(self, number: int) -> np.ndarray:
        entry = self._entries[number]
        dtype, shape = np.lib.format.descr_to_dtype(entry["dtype"]), tuple(entry["shape"])
        size, name = math.prod(shape), entry.get("variable", "jigo/arrays")
        absurd = not size and math.prod(filter(None, shape)) > _LARGEST_EMPTY
        if dtype.hasobject or not dtype.itemsize or min(shape, default=0) < 0 or absurd:
            raise ValueError(f"no array has the type {dtype} and the shape {shape}")
        if not size:
            return np.empty(shape, dtype)
        if name not in self._variables:
            self._variables[name] = netcdf.read_variable(self._root, name)
            self._room += 2 * self._variables[name].nbytes
        array = self._variables[name]
        if "variable" not in entry:
            array = np.frombuffer(array, dtype, size, entry["at"]).reshape(shape)
        elif dtype.kind == "b" and array.dtype == np.int8:
            array = array.view(bool)
        damaged = "crc32" in entry and zlib.crc32(_bytes(array)) != entry["crc32"]
        if damaged or (array.dtype, array.shape) != (dtype, shape):
            raise ValueError(f"{name} is not as it was saved")
        # What is made from an array may copy it, so using one many times would swell a file.
        self._room -= array.nbytes
        if self._room < 0:
            raise ValueError("the arrays are larger than the file")
        return array


@contextlib.contextmanager
def interpreting(path: FilePath) -> Iterator[None]:
    """Blame the file for whatever goes wrong while its contents are made into objects."""
    try:
        yield
    except ModelError:
        raise
    except Exception as error:
        raise ModelError(
            f"{os.fspath(path)!r} is damaged or truncated: its contents are not what jigo wrote "
            f"({error!r:.120}). Restore it from a copy, or fit and save again."
        ) from error
