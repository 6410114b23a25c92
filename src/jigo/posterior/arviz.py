"""A posterior in ArviZ's schema."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import xarray as xr

from jigo.modelling.sites import Observation, Program

_SAMPLES = ("chain", "draw")


def to_datatree(
    program: Program, draws: Mapping[str, np.ndarray], stats: Mapping[str, np.ndarray]
) -> xr.DataTree:
    def dimension(name: str, axis: int) -> str:
        dims = program.sites[name].dims
        # xarray allows a name once among a variable's axes, and not for a variable as well.
        taken = (*dims[:axis], *program.sites, *_SAMPLES)
        return dim if (dim := dims[axis]) and dim not in taken else f"{name}_dim_{axis}"

    def dataset(arrays: Mapping[str, np.ndarray], leading: tuple[str, ...]) -> xr.Dataset:
        variables, coords = {}, {}
        for name, array in arrays.items():
            dims = [dimension(name, axis) for axis in range(array.ndim - len(leading))]
            variables[name] = (*leading, *dims), array
            groups = program.sites[name].dims if dims else ()
            for dim, size, group in zip(
                variables[name][0], array.shape, (*[None] * len(leading), *groups), strict=True
            ):
                coords[dim] = program.levels[group] if group else np.arange(size)
        return xr.Dataset(variables, coords, {"inference_library": "jigo"})

    observed = {s.name: s.value for s in program.of(Observation) if isinstance(s.value, np.ndarray)}
    groups = {
        "posterior": dataset(draws, _SAMPLES),
        "sample_stats": dataset(stats, _SAMPLES),
        "observed_data": dataset(observed, ()),
    }
    return xr.DataTree.from_dict({name: group for name, group in groups.items() if group})
