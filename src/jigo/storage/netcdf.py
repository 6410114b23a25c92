"""Writing and reading netCDF-4 variables, with h5netcdf and h5py."""

from __future__ import annotations

import functools
import io
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, BinaryIO

import numpy as np

from jigo.runtime import require_memory

_UNITS = {"D": "days", "s": "seconds", "us": "microseconds", "ns": "nanoseconds"}
#: By name, the names of the axes and the values.
Variables = Mapping[str, tuple[tuple[str, ...], np.ndarray]]


@dataclass(frozen=True)
class Group:
    """Named arrays for other programs to read, each with the names of its axes."""

    variables: Variables
    coords: Mapping[str, np.ndarray] = field(default_factory=dict)
    attrs: Mapping[str, Any] = field(default_factory=dict)


class _DeferredErrors(io.FileIO):
    """Holds back a failed write, such as on a full disk, from which HDF5 cannot recover."""

    error: OSError | None = None

    def write(self, buffer: Any) -> int:
        rest = whole = memoryview(buffer).cast("B")
        try:
            while rest and not self.error:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.error = error
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.error = self.error or error
            return 0


def write(file: BinaryIO, attrs: Mapping[str, Any], groups: Mapping[str, Group]) -> None:
    """Write a netCDF file with these attributes and groups."""
    import h5netcdf
    import h5py

    # From format 1.8 on, HDF5 keeps checksums of its own structures.
    libver = "v108", "latest"
    with _DeferredErrors(file.fileno(), "r+", closefd=False) as guarded:
        try:
            with h5netcdf.File(guarded, "w", libver=libver) as root:
                root.attrs.update(attrs)
                plain = {name: write_group(root, name, group) for name, group in groups.items()}
            if not guarded.error:
                with h5py.File(guarded, "r+", libver=libver) as root:
                    for name, variables in plain.items():
                        _append(root[name], variables)
        finally:
            if guarded.error:
                raise guarded.error


def write_group(root: Any, name: str, group: Group) -> Variables:
    """Write the dimensions, and the variables that need netCDF's conventions. Return the rest."""
    node, plain = root.create_group(name), {}
    node.attrs.update(group.attrs)
    variables = {**{dim: ((dim,), x) for dim, x in group.coords.items()}, **group.variables}
    node.dimensions = sizes = {
        dim: size for dims, x in variables.values() for dim, size in zip(dims, x.shape, strict=True)
    }
    for key, (dims, array) in variables.items():
        if array.dtype.kind in "iuf" and array.size and key not in sizes:
            plain[key] = dims, array
        else:
            values, attrs = _encoded(array)
            node.create_variable(key, dims, values.dtype, data=values).attrs.update(attrs)
    return plain


def _append(node: Any, variables: Variables) -> None:
    """Add variables with h5py, since h5netcdf opens every dimension many times for each."""
    scale = functools.cache(node.__getitem__)
    for key, (dims, array) in variables.items():
        dataset = node.create_dataset(key, data=array, track_order=True)
        for axis, dim in zip(dataset.dims, dims, strict=True):
            axis.attach_scale(scale(dim))


def _encoded(values: np.ndarray) -> tuple[np.ndarray, dict[str, str]]:
    """Values in a type that netCDF has, and the attributes by which xarray decodes them."""
    import h5py

    if values.dtype.kind in "iuf":
        return values, {}
    if values.dtype.kind == "b":
        return values.view(np.int8), {"dtype": "bool"}
    if values.dtype.kind == "M":
        unit = next((u for u in _UNITS if (values.astype(f"M8[{u}]") == values).all()), "ns")
        attrs = {"units": f"{_UNITS[unit]} since 1970-01-01", "calendar": "proleptic_gregorian"}
        return values.astype(f"M8[{unit}]").view(np.int64), attrs
    texts = (str(text).replace("\0", "\\x00") for text in values.ravel().tolist())
    encoded = [text.encode(errors="backslashreplace") for text in texts]
    return np.array(encoded, h5py.string_dtype()).reshape(values.shape), {}


def read_variable(root: Any, name: str) -> np.ndarray:
    """The numbers in a variable of an `h5py.File`. It may not refer to another file."""
    variable = root[name]
    elsewhere = variable.external or variable.is_virtual or variable.file != root
    if elsewhere or variable.dtype.kind not in "iuf":
        raise ValueError(f"{name!r} is no plain array of numbers")
    remedy = "Open the file with xarray, which reads in parts."
    require_memory(variable.nbytes // 8, f"Reading {name!r:.60}", remedy)
    return np.asarray(variable[...])
