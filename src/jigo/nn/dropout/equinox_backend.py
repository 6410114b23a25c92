"""Monte Carlo dropout in Equinox: one compiled loop over samples and blocks of rows."""

import inspect
from collections.abc import Iterator
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal

from jigo.compiler import nested
from jigo.errors import ModelError
from jigo.nn.training.backends import to_device, xla_jit
from jigo.nn.training.prng import hashed_key, is_key
from jigo.runtime import find_device, require_memory

#: Rows that pass through the network together: enough for fast products, few enough for the cache.
_BLOCK = 1024
_REMEDY = "Lower samples, or pass some of the rows at a time."


def draw(
    net: Any, x: np.ndarray, samples: int, rng: np.random.Generator, state: Any, device: Any
) -> Any:
    """See `mc_dropout`."""
    if not callable(net):
        raise ModelError(f"net is a {type(net).__name__}. Give an Equinox or a PyTorch module.")
    if device is not None:
        net, state, x = to_device((net, state, x), find_device(device))
    total = samples * len(x)
    require_memory(total, f"{samples:,} samples of {len(x):,} rows", _REMEDY)
    blocks = -(-total // _BLOCK)
    words = rng.integers(2**32, size=(blocks, 2), dtype=np.uint32)
    outputs = _draw(net, state, x, words, -(-total // blocks))

    def unblock(part: jax.Array) -> np.ndarray:
        shape = part.shape[2:]
        return np.array(part).reshape(-1, *shape)[:total].reshape(samples, len(x), *shape)

    return jax.tree.map(unblock, outputs)


@xla_jit
def _draw(net: Any, state: Any, x: Any, words: Any, size: int) -> Any:
    """Outputs of shape (blocks, size, ...), cycling through the rows of x."""
    net = _with_only_dropout(net, state, x[0], hashed_key(words[0]))

    def block(start: jax.Array, pair: jax.Array) -> tuple[jax.Array, Any]:
        rows = x[(start + jnp.arange(size, dtype=jnp.int32)) % len(x)]
        keys = jax.random.split(hashed_key(pair), size)
        outputs = jax.vmap(lambda row, key: _call(net, state, row, key))(rows, keys)
        count = len(words) * sum(part.size for part in jax.tree.leaves(outputs))
        require_memory(count, f"{count:,} outputs of the network", _REMEDY)
        return (start + size) % len(x), outputs

    return jax.lax.scan(block, jnp.int32(0), words)[1]


def _call(net: Any, state: Any, row: jax.Array, key: jax.Array) -> Any:
    return net(row, key=key) if state is None else net(row, state, key=key)[0]


def _with_only_dropout(net: Any, state: Any, row: jax.Array, key: jax.Array) -> Any:
    """A copy of `net` in inference mode, but for the `inference` flags that govern dropout."""
    _require_signature(net, state)

    def trace(candidate: Any) -> Any:
        return jax.make_jaxpr(lambda key: _call(candidate, state, row, key))(key).jaxpr

    def switched(modules: list[int]) -> Any:
        # A copy, set by hand because `eqx.nn.inference_mode` cannot reach a static field.
        copy = jax.tree.map(lambda leaf: leaf, net)
        for position, module in enumerate(list(_switchable(copy))):
            object.__setattr__(module, "inference", position not in modules)
        return copy

    modules = list(_switchable(net))
    chosen = [k for k, module in enumerate(modules) if isinstance(module, eqx.nn.Dropout)]
    try:
        program = trace(switched(chosen))
    except (TypeError, ValueError) as error:
        raise ModelError(
            f"The network failed on one row of x, which has shape {row.shape}: {error}\n"
            "x needs its rows along the first axis, each as wide as the network's input."
        ) from error
    # The flag of a user's module counts as dropout's if turning it off adds a mask.
    for position, module in enumerate(modules):
        if isinstance(module, eqx.nn.Dropout | eqx.nn.BatchNorm | eqx.nn.SpectralNorm):
            continue
        try:
            trial = trace(switched([*chosen, position]))
        except NameError as error:
            raise ModelError(
                f"{type(module).__name__}.inference switches on batch statistics, so dropout "
                "cannot be switched on alone. Let each layer keep its own inference flag."
            ) from error
        if _masks(trial) > _masks(program):
            chosen, program = [*chosen, position], trial
    if not _depends_on_key(program):
        raise ModelError(
            "The network has no active dropout, so every sample would be the same. It needs an "
            "equinox.nn.Dropout with p > 0 that is given the call's key and not inference=True."
        )
    return switched(chosen)


def _require_signature(net: Any, state: Any) -> None:
    stateful = [
        part
        for part in jax.tree.leaves(net, is_leaf=lambda part: isinstance(part, eqx.nn.StateIndex))
        if isinstance(part, eqx.nn.StateIndex)
    ]
    if stateful and state is None:
        raise ModelError("The network has a stateful layer, such as BatchNorm. Pass its state=.")
    arguments = ["row"] if state is None else ["row", "state"]
    try:
        inspect.signature(net).bind(*arguments, key=None)
    except TypeError as error:
        raise ModelError(
            f"The network cannot be called as net({', '.join(arguments)}, key=key): {error}. "
            "It needs a key to pass to its dropout. Fix other arguments with equinox.Partial."
        ) from error


def _switchable(tree: Any) -> Iterator[Any]:
    """Every module in `tree` that has an `inference` flag, outermost first."""

    def flagged(part: Any) -> bool:
        return isinstance(part, eqx.Module) and "inference" in vars(part)

    if flagged(tree):
        yield tree
    for part in jax.tree.leaves(tree, is_leaf=lambda part: part is not tree and flagged(part)):
        if flagged(part):
            yield from _switchable(part)


def _masks(program: Any) -> int:
    """How many calls turn a key into booleans, as `jax.random.bernoulli` does."""
    calls: Any = nested(program.eqns)
    return sum(
        any(map(is_key, call.invars)) and {x.aval.dtype for x in call.outvars} == {np.dtype(bool)}
        for call in calls
    )


def _depends_on_key(program: Any) -> bool:
    reached = set(program.invars)

    def any_reached(variables: Any) -> bool:
        return any(not isinstance(one, Literal) and one in reached for one in variables)

    for equation in program.eqns:
        if any_reached(equation.invars):
            reached.update(equation.outvars)
    draws = any(equation.primitive.name == "random_bits" for equation in nested(program.eqns))
    return draws and any_reached(program.outvars)
