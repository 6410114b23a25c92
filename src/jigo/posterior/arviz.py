"""A posterior in ArviZ's schema."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from jigo.errors import ModelError
from jigo.modelling.sites import Observation, Program, Site
from jigo.posterior.summary import spelt

_SAMPLES = ("chain", "draw")


def _coordinate(levels: Sequence[Any]) -> Any:
    """Levels as they are if an array can hold them, and otherwise as text."""
    kinds = set(map(type, levels))
    plain = kinds <= {int, float} or kinds in ({bool}, {np.datetime64})
    return np.array(levels if plain else list(map(spelt, levels)))


def _axes(site: Site, program: Program) -> dict[str, Any]:
    """The name and the coordinate of each axis of a site."""
    axes: dict[str, Any] = {}
    for axis, (size, group) in enumerate(zip(site.shape, site.dims, strict=True)):
        # xarray allows a name once among a variable's axes, and not for a variable as well.
        free = group not in (*axes, *program.sites, *_SAMPLES)
        name = group if group and free else f"{site.name}_dim_{axis}"
        axes[_key(name)] = _coordinate(program.levels[group]) if group else np.arange(size)
    return axes


def _key(name: str) -> str:
    if "/" in name or name in _SAMPLES:
        raise ModelError(
            f"ArviZ cannot hold the name {name!r}: it reserves 'chain', 'draw' and the slash. "
            "Rename it in the model."
        )
    return name


def to_datatree(
    program: Program, draws: Mapping[str, np.ndarray], stats: Mapping[str, np.ndarray]
) -> xr.DataTree:
    samples = dict(zip(_SAMPLES, map(np.arange, next(iter(draws.values())).shape), strict=False))

    def variables(arrays: Mapping[str, Any], leading: dict[str, Any]) -> dict[str, Any]:
        return {
            _key(name): xr.DataArray(x, [*(leading | _axes(program.sites[name], program)).items()])
            for name, x in arrays.items()
        }

    observed = {s.name: s.value for s in program.of(Observation) if isinstance(s.value, np.ndarray)}
    groups = {
        "posterior": variables(draws, samples),
        "sample_stats": {name: xr.DataArray(x, [*samples.items()]) for name, x in stats.items()},
        "observed_data": variables(observed, {}),
    }
    about = {"inference_library": "jigo"}
    return xr.DataTree.from_dict({k: xr.Dataset(x, attrs=about) for k, x in groups.items() if x})
