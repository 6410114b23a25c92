"""A program as text, for `repr` and `explain`."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from jigo.errors import printable
from jigo.ir import (
    Deterministic,
    Factor,
    Observation,
    Parameter,
    Program,
    Site,
)


class Text(str):
    """A string that a prompt or a notebook shows as it is, without quotes."""

    __repr__ = str.__str__

    @classmethod
    def of(cls, lines: Iterable[str]) -> Text:
        return cls("\n".join(map(printable, "\n".join(lines).split("\n"))))


def describe(name: str, program: Program) -> str:
    return "\n".join(map(printable, [f"Model {name}", *map(_describe, program.sites.values())]))


def _describe(site: Site) -> str:
    sizes = (f"{dim}: {n}" if dim else str(n) for n, dim in zip(site.shape, site.dims, strict=True))
    head = f"  {site.name}" + (f"[{', '.join(sizes)}]" if site.shape else "")
    if isinstance(site, Factor | Deterministic):
        return f"{head} ({type(site).__name__.lower()})"
    assert isinstance(site, Parameter | Observation)
    head += f" ~ {type(site.distribution).__name__}"
    if isinstance(site, Parameter):
        return head
    missing = np.isnan(site.value).sum() if isinstance(site.value, np.ndarray) else 0
    state = "not given" if site.value is None else "observed"
    return f"{head} ({state}" + (f", {missing} missing)" if missing else ")")
