"""Objects as their constructors' arguments, for a fixed list of classes."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from jigo import distributions
from jigo.errors import ModelError
from jigo.storage.trees import Tagged, Tree, Unstorable, flatten

_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")


class Codec(NamedTuple):
    """A class, what is kept of an instance, and the function that takes that as keywords."""

    kind: type
    fields: Callable[[Any], Mapping[str, Any]]
    make: Callable[..., Any]

    @classmethod
    def of_dataclass(cls, kind: Any) -> Codec:
        return cls(kind, arguments_of, kind)


def arguments_of(instance: Any) -> dict[str, Any]:
    """The arguments of a dataclass's constructor."""
    return {f.name: getattr(instance, f.name) for f in dataclasses.fields(instance) if f.init}


def distribution_arguments(distribution: Any) -> dict[str, Any]:
    """The arguments that a built-in distribution was made with."""
    given = {name.lstrip("_"): value for name, value in vars(distribution).items()}
    names = inspect.signature(type(distribution)).parameters
    return {name: given[name] for name in names if given.get(name) is not None}


def _bits(state: Mapping[str, Any]) -> Any:
    bits = {name: getattr(np.random, name) for name in _GENERATORS}[state["bit_generator"]]()
    bits.state = state
    return bits


def _random_state(state: Mapping[str, Any]) -> np.random.RandomState:
    generator = np.random.RandomState(_bits(state))
    generator.set_state(dict(state))
    return generator


_FAMILIES = {name: getattr(distributions, name) for name in distributions.__all__}
_COMMON = {
    "Generator": Codec(
        np.random.Generator,
        lambda rng: {"state": rng.bit_generator.state},
        lambda state: np.random.Generator(_bits(state)),
    ),
    "RandomState": Codec(
        np.random.RandomState, lambda rng: {"state": rng.get_state(legacy=False)}, _random_state
    ),
} | {
    name: Codec(kind, distribution_arguments, kind)
    for name, kind in _FAMILIES.items()
    if isinstance(kind, type) and issubclass(kind, distributions.Distribution)
}


class Catalogue:
    """The classes that a record may name, besides distributions and random generators.

    `fallback` packs any other object, which otherwise raises `Unstorable`.
    """

    def __init__(
        self,
        entries: Mapping[str, Codec] | None = None,
        fallback: Callable[[Any], Tree] | None = None,
    ) -> None:
        self._fallback = fallback
        self._entries = _COMMON | dict(entries or {})
        self._names = {entry.kind: name for name, entry in self._entries.items()}

    def pack(self, value: Any) -> Tree:
        kind = type(value)
        if kind is dict:
            return {self.pack(key): self.pack(item) for key, item in value.items()}
        if kind is list or kind is tuple:
            return kind(self.pack(item) for item in value)
        if (name := self._names.get(kind)) is not None:
            return Tagged(name, self.pack(dict(self._entries[name].fields(value))))
        try:
            # A subclass would come back as the plain container, without its methods.
            if isinstance(value, Mapping | list | tuple):
                raise Unstorable.of(value)
            if not (isinstance(value, np.ndarray) and _all_text(value)):
                flatten(value)
        except Unstorable:
            if self._fallback is None:
                raise
            return self._fallback(value)
        return value

    def unpack(self, tree: Tree, other: Callable[[Tagged], Any] | None = None) -> Any:
        """The inverse of `pack`. `other` unpacks what the fallback packed."""
        if isinstance(tree, dict):
            return {key: self.unpack(item, other) for key, item in tree.items()}
        if isinstance(tree, list | tuple):
            return type(tree)(self.unpack(item, other) for item in tree)
        if not isinstance(tree, Tagged):
            return tree
        if tree.name in self._entries:
            return self._entries[tree.name].make(**self.unpack(tree.fields, other))
        return other(tree) if other else choose({}, tree.name)


def _all_text(array: np.ndarray) -> bool:
    return array.dtype == object and set(map(type, array.ravel().tolist())) <= {str}


def choose(known: Mapping[str, Any], name: str) -> Any:
    """The one of `known` that a file names."""
    if name not in known:
        raise ModelError(
            f"The file holds a {name!r:.80}, which this release of jigo does not know. "
            "Upgrade jigo."
        )
    return known[name]
