"""A cache of compiled code, shared by models that differ only in their data.

Every model is traced, checked and rewritten afresh, since all three may depend on its values. The
resulting function is pickled in memory with its data arrays left out, and that is the cache key. On
a miss, the function to compile is rebuilt from the key alone, with tracers for the data, so the
code cannot depend on anything that the key leaves out. Whether a model takes this path depends on
that model alone, so its draws do not depend on what was fitted before.
"""

from __future__ import annotations

import functools
import io
import math
import pickle
import threading
import types
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jax.extend import core

from jigo.compiler import LOG10_E, Kernel, numbered, trace, unwrap_jaxpr
from jigo.distributions import Distribution
from jigo.ir import Node, Observation, Program, Shape, Variable, ancestors

#: With more numbers than this, sampling outlasts compiling, and known data give the fastest code.
MOST_NUMBERS = 20_000
#: How many kernels are kept.
MOST_KERNELS = 128
#: Numbers that are likelier to be written in a model than to come from its data.
_USUAL = {0, 0.5, 1, 2, 2.5, 3, 4, 5, 10, 100, LOG10_E}
#: Code from elsewhere, such as a user's own distribution, may read state that no key holds.
_PACKAGES = {"jigo", "numpy", "builtins", "copyreg", "functools", "operator", "_operator"}
_CODE = (type, types.FunctionType, types.BuiltinFunctionType)

_compiling = threading.RLock()


class Varying(np.ndarray):
    """Finite data that change between data sets, though they may look like a constant."""


class _NotShared(Exception):
    """The function is compiled for its own data."""


@dataclass(frozen=True)
class _CacheKey:
    pickled: bytes
    data_shapes: tuple[Shape, ...]
    #: JAX's equations cannot be pickled, so they are kept aside and compared by their `structure`.
    structure: tuple[Hashable, ...]
    equations: Sequence[core.JaxprEqn] = field(compare=False)

    def rebuilt(self, data: Sequence[Any]) -> Any:
        aside = {_datum: data.__getitem__, _equation: self.equations.__getitem__}

        class Unpickler(pickle.Unpickler):
            def find_class(self, module: str, name: str) -> Any:
                found = super().find_class(module, name)
                return aside.get(found, found)

        return Unpickler(io.BytesIO(self.pickled)).load()


def _datum(place: int) -> None:
    """In a key, the placeholder for an array of data."""


def _equation(place: int) -> None:
    """In a key, the placeholder for an equation."""


def _node_after(sources: list[Node], *fields: Any) -> Node:
    return Node(*fields)


class _KeyPickler(pickle.Pickler):
    """Pickles a function and sets its data aside, except for the arrays whose ids are `kept`."""

    def __init__(self, file: io.BytesIO, kept: set[int]) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.data: list[np.ndarray] = []
        self.equations: list[core.JaxprEqn] = []
        self._kept, self._numbers = kept, 0
        self._nodes: set[Node] = set()

    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, np.ndarray):
            self._numbers += item.size
            if self._numbers > MOST_NUMBERS:
                raise _NotShared
            if isinstance(item, Varying) or (id(item) not in self._kept and _is_data(item)):
                self.data.append(np.asarray(item))
                return _datum, (len(self.data) - 1,)
        elif isinstance(item, core.JaxprEqn) or _is_shared_family(item):
            self.equations.append(item)
            return _equation, (len(self.equations) - 1,)
        elif isinstance(item, Node) and item not in self._nodes:
            # With its sources first, a deep graph needs no deep recursion.
            *sources, _ = ancestors([item], self._nodes)
            self._nodes.update(sources, [item])
            return _node_after, (sources, *vars(item).values())
        elif isinstance(item, _CODE) and str(item.__module__).partition(".")[0] not in _PACKAGES:
            raise _NotShared
        return NotImplemented


def _key_and_data(function: Any, kept: set[int]) -> tuple[_CacheKey, list[np.ndarray]] | None:
    """The key of a function and its data, if it has one."""
    file = io.BytesIO()
    pickler = _KeyPickler(file, kept)
    try:
        pickler.dump(function)
        hash(structure := tuple(map(_hashable, pickler.equations)))
    except (_NotShared, pickle.PicklingError, AttributeError, TypeError):
        # The last three are how pickling and hashing refuse an object.
        return None
    shapes = tuple(array.shape for array in pickler.data)
    return _CacheKey(file.getvalue(), shapes, structure, pickler.equations), pickler.data


def _is_shared_family(item: Any) -> bool:
    """Such a class is set aside and compared by identity: a notebook may redefine its name."""
    return isinstance(item, type) and issubclass(item, Distribution) and item.shares_compiled_code


def _is_data(array: np.ndarray) -> bool:
    """Whether an array is likely to change between data sets. A wrong guess costs only speed.

    Indices, masks and infinities shape the code, and a usual constant simplifies it.
    """
    if array.dtype != np.float64 or not array.size:
        return False
    low, high = (array.item(),) * 2 if array.size == 1 else (array.min(), array.max())
    return math.isfinite(low) and math.isfinite(high) and (low < high or abs(low) not in _USUAL)


def _hashable(item: Any) -> tuple[Any, ...]:
    """An equation or one of its parameters, as a value that is equal only if they act alike."""
    if isinstance(item, core.JaxprEqn):
        return item.primitive, *((name, _hashable(x)) for name, x in item.params.items())
    if isinstance(item, core.Jaxpr | core.ClosedJaxpr):
        jaxpr = unwrap_jaxpr(item)[0]
        atoms = [*jaxpr.invars, *(x for step in jaxpr.eqns for x in step.invars), *jaxpr.outvars]
        return _hashable(numbered(item)), *(atom.aval for atom in atoms)
    if isinstance(item, tuple | list):
        return type(item), *map(_hashable, item)
    if isinstance(item, np.ndarray | np.generic | jax.Array | float):
        # By their bits, since 0.0 equals -0.0 and NaN equals nothing.
        if (array := np.asarray(item)).size > MOST_NUMBERS:
            raise _NotShared
        return array.dtype, array.shape, array.tobytes()
    return type(item), item


@functools.lru_cache(MOST_KERNELS)
def _template(key: _CacheKey, shapes: tuple[Shape, ...], count: int, gradient: bool) -> Any:
    """The kernel without its data, or None if it has no native form that way."""

    def function(*arrays: Any) -> Any:
        return key.rebuilt(arrays[len(shapes) :])(*arrays[: len(shapes)])

    try:
        target = jax.value_and_grad(function, range(count)) if gradient else function
        program = trace(target, shapes + key.data_shapes)
        return Kernel(program, count, given=len(key.data_shapes))
    except Exception:
        # Something needed the values. A fault in the model shows again when they are known.
        return None


def shared_kernel(
    program: Program,
    function: Callable[..., Any],
    shapes: Sequence[Shape],
    count: int,
    *,
    gradient: bool,
) -> Kernel | None:
    """A kernel for a picklable `function` of a program, or None if it needs code of its own.

    The function takes arrays of these `shapes`. The first `count` are the kernel's inputs.
    """
    others = [s for s in program.of(Variable) if not s.distribution.shares_compiled_code]
    if any(isinstance(site, Observation) for site in others):
        return None
    kept = set(map(id, jax.tree.leaves([site.distribution for site in others])))
    if (found := _key_and_data(function, kept)) is None:
        return None
    with _compiling:
        template = _template(found[0], tuple(shapes), count, gradient)
    return template and template.with_data(found[1])


def kernel_for(
    program: Program,
    function: Callable[..., Any],
    shapes: Sequence[Shape],
    count: int,
    *,
    gradient: bool,
) -> Kernel:
    """A shared kernel, or else one of its own."""
    target = jax.value_and_grad(function, range(count)) if gradient else function
    shared = shared_kernel(program, function, shapes, count, gradient=gradient)
    return shared or Kernel(trace(target, shapes), count)


def cached_result(function: Callable[[], np.ndarray]) -> np.ndarray:
    """`function()`, which is computed only once if it holds no data."""
    found = _key_and_data(function, set())
    return function() if found is None or found[1] else _result(found[0]).copy()


@functools.lru_cache(MOST_KERNELS)
def _result(key: _CacheKey) -> np.ndarray:
    return key.rebuilt([])()
