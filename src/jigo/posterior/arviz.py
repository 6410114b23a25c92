"""A posterior in ArviZ's schema."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jigo.errors import printable
from jigo.ir import Program, Site
from jigo.posterior.summary import format_level
from jigo.storage import Group

if TYPE_CHECKING:
    import xarray as xr

_SAMPLES = ("chain", "draw")
#: netCDF allows a name 256 bytes. Some are left for a suffix.
_LONGEST = 200


def _coordinate(levels: Sequence[Any]) -> np.ndarray:
    """Levels as they are if an array can hold them, and otherwise as text."""
    kinds = set(map(type, levels))
    plain = kinds <= {int, float} or kinds in ({bool}, {np.datetime64})
    return np.array(levels if plain else list(map(format_level, levels)))


def _legal(name: str) -> str:
    """A name that netCDF takes. The division slash looks like the one that it reserves."""
    text = printable(name).replace("/", "\u2215").encode()[:_LONGEST].decode(errors="ignore")
    return text + "_" if text in ("", ".", *_SAMPLES) or text.endswith(" ") else text


class _Names:
    """A distinct, legal name for each variable and axis, which is its own where it can be."""

    def __init__(self, names: Iterable[str]) -> None:
        self._given: dict[Any, str] = {name: name for name in names if _legal(name) == name}
        self._taken = set(self._given)

    def __call__(self, name: str, axis: int | None = None) -> str:
        key = name if axis is None else (name, axis)
        if key not in self._given:
            text = _legal(name) if axis is None else f"{self(name)}_dim_{axis}"
            while text in self._taken:
                text += "_"
            self._taken.add(text)
            self._given[key] = text
        return self._given[key]


def to_groups(
    program: Program, draws: Mapping[str, np.ndarray], stats: Mapping[str, np.ndarray]
) -> dict[str, Group]:
    samples = dict(zip(_SAMPLES, map(np.arange, next(iter(draws.values())).shape), strict=False))
    names, about = _Names([*program.sites, *program.levels]), {"inference_library": "jigo"}
    levels = {group: _coordinate(labels) for group, labels in program.levels.items()}

    def axes(site: Site) -> dict[str, np.ndarray]:
        found = {}
        for axis, (size, group) in enumerate(zip(site.shape, site.dims, strict=True)):
            # xarray allows a name once among a variable's axes, and not for a variable as well.
            free = group not in (*site.dims[:axis], *_SAMPLES) and group not in program.sites
            name = names(group) if group and free else names(site.name, axis)
            found[name] = levels[group] if group else np.arange(size)
        return found

    def of_sites(arrays: Mapping[str, np.ndarray], leading: dict[str, np.ndarray]) -> Group:
        variables, coords = {}, dict(leading)
        for name, array in arrays.items():
            own = leading | axes(program.sites[name])
            variables[names(name)] = tuple(own), array
            coords |= own
        return Group(variables, coords, about)

    groups = {
        "posterior": of_sites(draws, samples),
        "sample_stats": Group({name: (_SAMPLES, x) for name, x in stats.items()}, samples, about),
        "observed_data": of_sites({n: s.value for n, s in program.outcomes.items()}, {}),
    }
    return {name: group for name, group in groups.items() if group.variables}


def to_datatree(groups: Mapping[str, Group]) -> xr.DataTree:
    import xarray as xr

    return xr.DataTree.from_dict(
        {name: xr.Dataset(g.variables, g.coords, dict(g.attrs)) for name, g in groups.items()}
    )
