"""The model of a posterior that was loaded without its code: names, shapes, labels and outcomes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from jigo.errors import ModelError, printable
from jigo.ir import Deterministic, Node, Observation, Parameter, Program, Site
from jigo.modelling import Model

if TYPE_CHECKING:
    from jigo.storage import Tree

NO_CODE = (
    "This needs the model's code, which a file does not hold. Load the fit with it: "
    "jg.load(path, model=my_model)."
)


class NoModelError(ModelError, AttributeError):
    """It is an AttributeError too, so that `hasattr` and `copy` work."""


class _Bare:
    """A site that refuses whatever the file does not say."""

    def __init__(self, **known: Any) -> None:
        vars(self).update(known)

    def __getattr__(self, name: str) -> Any:
        raise (NoModelError if name.startswith("_") else ModelError)(NO_CODE)

    def __repr__(self) -> str:
        return f"<site {self.name!r}>"


class _Parameter(_Bare, Parameter):
    pass


class _Derived(_Bare, Deterministic):
    pass


class _Observation(_Bare, Observation):
    pass


class ModelStub(Model):
    """Stands in for a model. Whatever would run it raises an error that asks for `model=`.

    Attributes:
        record: what the file says of the model.
        left_out: the derived quantities whose draws are not in the file.
    """

    def __init__(self, record: Tree, draws: Mapping[str, np.ndarray]) -> None:
        self.record, self.name = record, str(record["name"])
        variables, levels = record["variables"], dict(record["levels"])
        self.left_out = [
            name for name, x in variables.items() if x["role"] == "derived" and name not in draws
        ]
        sites = {
            name: _site(name, about, draws, levels)
            for name, about in variables.items()
            if name not in self.left_out
        }
        self.program = Program(sites, levels)

    # There is nothing to trace again.
    __reduce__ = object.__reduce__

    def __getattr__(self, name: str) -> Any:
        raise NoModelError(NO_CODE)

    def __repr__(self) -> str:
        return "\n".join(map(printable, self.record["description"].split("\n")))


def _site(name: str, about: Tree, draws: Mapping[str, np.ndarray], levels: Tree) -> Site:
    shape, dims, role = tuple(about["shape"]), tuple(about["dims"]), about["role"]
    sizes = tuple(len(levels[dim]) if dim else n for n, dim in zip(shape, dims, strict=True))
    if role == "observed":
        found = shape if about["value"] is None else about["value"].shape
    else:
        found = draws[name].shape[2:]
    if not shape == sizes == found:
        raise ValueError(f"{name!r} does not have the shape {shape}")
    known = {"name": name, "shape": shape, "dims": dims}
    if role == "derived":
        return _Derived(**known)
    known["event_ndim"] = about["event_ndim"]
    if role == "observed":
        return _Observation(**known, value=about["value"])
    node = Node(shape, draws[name].dtype, 0, name=name)
    return _Parameter(**known, node=node, free_shape=None if about["discrete"] else shape)
