"""Objects as the arguments that make them again, from a fixed list of classes."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from jigo import distributions
from jigo.errors import ModelError
from jigo.storage.trees import Record, Tree, Unstorable, flatten

_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")


class Entry(NamedTuple):
    """A class, what is kept of an instance, and the function that takes that as keywords."""

    kind: type
    fields: Callable[[Any], Mapping[str, Any]]
    make: Callable[..., Any]

    @classmethod
    def of_dataclass(cls, kind: Any) -> Entry:
        return cls(kind, arguments_of, kind)


def arguments_of(instance: Any) -> dict[str, Any]:
    """The arguments of a dataclass's constructor."""
    return {f.name: getattr(instance, f.name) for f in dataclasses.fields(instance) if f.init}


def _distribution(kind: type) -> Entry:
    def fields(dist: Any) -> dict[str, Any]:
        given = {name.lstrip("_"): value for name, value in vars(dist).items()}
        names = inspect.signature(kind).parameters
        return {name: given[name] for name in names if given[name] is not None}

    return Entry(kind, fields, kind)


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
    "Generator": Entry(
        np.random.Generator,
        lambda rng: {"state": rng.bit_generator.state},
        lambda state: np.random.Generator(_bits(state)),
    ),
    "RandomState": Entry(
        np.random.RandomState, lambda rng: {"state": rng.get_state(legacy=False)}, _random_state
    ),
} | {
    name: _distribution(kind)
    for name, kind in _FAMILIES.items()
    if isinstance(kind, type) and issubclass(kind, distributions.Distribution)
}


class Catalogue:
    """The classes that one kind of file may name, besides distributions and random generators."""

    def __init__(self, entries: Mapping[str, Entry] | None = None) -> None:
        self._entries = _COMMON | dict(entries or {})
        self._names = {entry.kind: name for name, entry in self._entries.items()}

    def pack(self, value: Any, other: Callable[[Any], Tree] | None = None) -> Tree:
        """`value` as a tree. An unlisted object goes to `other`, or else raises `Unstorable`."""
        kind = type(value)
        if kind is dict:
            return {self.pack(key): self.pack(item, other) for key, item in value.items()}
        if kind is list or kind is tuple:
            return kind(self.pack(item, other) for item in value)
        if (name := self._names.get(kind)) is not None:
            return Record(name, self.pack(dict(self._entries[name].fields(value)), other))
        try:
            # A subclass would come back as the plain container, without its methods.
            if isinstance(value, Mapping | list | tuple):
                raise Unstorable.of(value)
            if not (isinstance(value, np.ndarray) and _all_text(value)):
                flatten(value)
        except Unstorable:
            if other is None:
                raise
            return other(value)
        return value

    def unpack(self, tree: Tree, other: Callable[[Record], Any] | None = None) -> Any:
        """The inverse of `pack`. An unlisted record goes to `other`."""
        if isinstance(tree, dict):
            return {key: self.unpack(item, other) for key, item in tree.items()}
        if isinstance(tree, list | tuple):
            return type(tree)(self.unpack(item, other) for item in tree)
        if not isinstance(tree, Record):
            return tree
        if tree.name in self._entries:
            return self._entries[tree.name].make(**self.unpack(tree.fields, other))
        return other(tree) if other else choose({}, tree.name)

    def settings(self, estimator: Any, other: Callable[[Any], Tree] | None = None) -> Tree:
        """The arguments of a scikit-learn estimator's constructor."""
        packed = {}
        for name, value in estimator.get_params(deep=False).items():
            if name == "device":
                # It belongs to this machine, and the file may be opened on one without it.
                continue
            if isinstance(value, range) or hasattr(value, "to_numpy"):
                value = np.asarray(value)
            try:
                packed[name] = self.pack(value, other)
            except Unstorable as error:
                raise Unstorable(
                    f"The setting {name} cannot be saved. {error} Give it another value with "
                    "set_params, which leaves the fit as it is, and save again."
                ) from None
        return packed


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


def name_in(known: Mapping[str, Any], instance: Any) -> str:
    """The name under which a file knows the class of `instance`."""
    for name, kind in known.items():
        if type(instance) is kind:
            return name
    raise Unstorable(
        f"A {type(instance).__name__} cannot be saved, because a file holds no code and names "
        f"only jigo's own classes. Use one of {list(known)}."
    )


def fitted(estimator: Any, names: Iterable[str]) -> dict[str, Any]:
    """Those of scikit-learn's attributes `name_` that the estimator has, and its columns."""
    names = ("n_features_in", "feature_names_in", *names)
    return {n: getattr(estimator, f"{n}_") for n in names if hasattr(estimator, f"{n}_")}


def set_fitted(estimator: Any, names: Iterable[str], values: Mapping[str, Any]) -> None:
    """The inverse of `fitted`."""
    estimator.n_features_in_ = values["n_features_in"]
    for name in ("feature_names_in", *names):
        if name in values:
            setattr(estimator, f"{name}_", values[name])
