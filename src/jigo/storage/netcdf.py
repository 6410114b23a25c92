"""The netCDF-4 structure around a file's arrays.

HDF5 only lays the file out, in memory, leaving holes for the arrays. They are then written in one
pass with no copy, and a failing disk never meets HDF5, which cannot recover from one.
"""

from __future__ import annotations

import collections
import io
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

ALIGNMENT = 64
_PAGE = 4096
_BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable."
#: A dimension lists its variables in an attribute. With this, that may hold more than 4,000.
_SCALE = {"track_order": True}
_UNITS = {"D": "days", "s": "seconds", "us": "microseconds", "ns": "nanoseconds"}


@dataclass(frozen=True)
class Group:
    """Named arrays for other programs to read, each with the names of its axes."""

    variables: Mapping[str, tuple[tuple[str, ...], np.ndarray]]
    coords: Mapping[str, np.ndarray] = field(default_factory=dict)
    attrs: Mapping[str, Any] = field(default_factory=dict)


class _Pages(io.RawIOBase):
    """A file in memory whose holes take no room."""

    def __init__(self) -> None:
        self._pages: dict[int, bytearray] = collections.defaultdict(lambda: bytearray(_PAGE))
        self._at = self.size = 0

    def _next(self, count: int) -> Iterator[tuple[slice, memoryview]]:
        done = 0
        while done < count:
            page, start = divmod(self._at, _PAGE)
            part = memoryview(self._pages[page])[start : start + count - done]
            yield slice(done, done + len(part)), part
            done, self._at = done + len(part), self._at + len(part)

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        for span, part in self._next(len(view)):
            view[span] = part
        return len(view)

    def write(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        for span, part in self._next(len(view)):
            part[:] = view[span]
        self.size = max(self.size, self._at)
        return len(view)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self.size)[whence]
        return self._at

    def truncate(self, size: int | None = None) -> int:
        self.size = self._at if size is None else size
        return self.size

    def between(self, start: int, stop: int) -> bytes:
        self.seek(start)
        return self.read(stop - start) or b""


def raw(array: np.ndarray) -> np.ndarray:
    """The bytes of an array in row-major order."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


class Layout:
    """A netCDF-4 file in the making."""

    def __init__(self, attrs: Mapping[str, Any]) -> None:
        import h5py

        self._h5py, self._pages = h5py, _Pages()
        self._file = h5py.File(
            self._pages, "w", track_order=True, alignment_threshold=1, alignment_interval=ALIGNMENT
        )
        self._file.attrs.update(attrs)
        self._holes: dict[int, np.ndarray] = {}

    def close(self) -> None:
        self._file.close()

    def add(self, name: str, group: Group) -> dict[int, int]:
        """Lay out a group. Returns where each variable begins in the file, by its array's `id`."""
        node = self._file.create_group(name, track_order=True)
        node.attrs.update(group.attrs)
        scales = {dim: self._coordinate(node, dim, x) for dim, x in group.coords.items()}
        offsets = {}
        for key, (dims, array) in group.variables.items():
            variable = self._reserve(node, key, array.shape, array.dtype)
            for axis, dim in enumerate(dims):
                if dim not in scales:
                    scales[dim] = _dimension(node, dim, array.shape[axis])
                self._h5py.h5ds.attach_scale(variable.id, scales[dim].id, axis)
            offsets[id(array)] = self.fill(variable.id.get_offset() if array.size else 0, array)
        return offsets

    def block(self, group: str, name: str, size: int) -> int:
        """Make room for a variable of bytes. Returns where it begins."""
        if group not in self._file:
            self._file.create_group(group, track_order=True)
        node = self._file[group]
        variable = self._reserve(node, name, (size,), np.dtype(np.uint8))
        variable.dims[0].attach_scale(_dimension(node, f"{name}_byte", size))
        return variable.id.get_offset()

    def fill(self, offset: int, array: np.ndarray) -> int:
        if array.nbytes:
            self._holes[offset] = array
        return offset

    def pieces(self) -> Iterator[Any]:
        """The bytes of the closed file, in order."""
        at = 0
        for offset, array in sorted(self._holes.items()):
            yield self._pages.between(at, offset)
            yield raw(array)
            at = offset + array.nbytes
        yield self._pages.between(at, self._pages.size)

    def _reserve(self, node: Any, name: str, shape: tuple[int, ...], dtype: np.dtype) -> Any:
        h5 = self._h5py
        plan, link = h5.h5p.create(h5.h5p.DATASET_CREATE), h5.h5p.create(h5.h5p.LINK_CREATE)
        plan.set_alloc_time(h5.h5d.ALLOC_TIME_EARLY)
        plan.set_fill_time(h5.h5d.FILL_TIME_NEVER)
        plan.set_obj_track_times(False)
        link.set_char_encoding(h5.h5t.CSET_UTF8)
        kind = h5.h5t.py_create(np.dtype(np.int8) if dtype.kind == "b" else dtype)
        space = h5.h5s.create_simple(shape)
        variable = h5.Dataset(h5.h5d.create(node.id, name.encode(), kind, space, plan, lcpl=link))
        if dtype.kind == "b":
            # netCDF has no booleans. This is how xarray marks them.
            variable.attrs["dtype"] = "bool"
        return variable

    def _coordinate(self, node: Any, name: str, values: np.ndarray) -> Any:
        attrs = {}
        if values.dtype.kind == "M":
            unit = next((u for u in _UNITS if (values.astype(f"M8[{u}]") == values).all()), "ns")
            values = values.astype(f"M8[{unit}]").view(np.int64)
            attrs = {"units": f"{_UNITS[unit]} since 1970-01-01", "calendar": "proleptic_gregorian"}
        elif values.dtype.kind == "b":
            values, attrs = values.view(np.int8), {"dtype": "bool"}
        elif values.dtype.kind not in "iuf":
            texts = (str(text).replace("\0", "\\x00") for text in values.tolist())
            encoded = [text.encode(errors="backslashreplace") for text in texts]
            values = np.array(encoded, self._h5py.string_dtype())
        scale = node.create_dataset(name, data=values, **_SCALE)
        scale.attrs.update(attrs)
        scale.make_scale(name)
        return scale


def _dimension(node: Any, name: str, size: int) -> Any:
    scale = node.create_dataset(name, (size,), ">f4", **_SCALE)
    scale.make_scale(f"{_BARE_DIMENSION}{size:10}")
    return scale
