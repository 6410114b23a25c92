"""Priors over the weights of a module."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import equinox as eqx
import jax

from jigo.distributions import Distribution, Normal
from jigo.errors import ModelError
from jigo.modelling import param

Module = TypeVar("Module")


def prior_sd(shape: tuple[int, ...]) -> float:
    """sqrt(2 / inputs) for a weight and 1 for a bias, so width does not change a layer's scale."""
    inputs = math.prod(shape[1:])
    return math.sqrt(2 / inputs) if inputs > 1 else 1.0


def weight_names(name: str, module: Any) -> list[str]:
    """A name for each floating-point array, in the order of the leaves."""
    found = jax.tree.leaves_with_path(eqx.filter(module, eqx.is_inexact_array))
    return [f"{name}.{jax.tree_util.keystr(path, simple=True, separator='.')}" for path, _ in found]


def module_param(
    name: str,
    module: Module,
    prior: Distribution | Callable[[str, tuple[int, ...]], Distribution | None] | None = None,
) -> Module:
    """Inside a model, declare every weight of `module` unknown, and return the module with them.

    The parameters are named by their paths, such as `net.layers.0.weight`.

    Args:
        prior: one distribution for every weight, or a function from an array's name and shape to
            its distribution, or to None to keep it fixed. By default a bias is Normal(0, 1) and
            a weight is Normal(0, sqrt(2 / inputs)), or Normal(0, 1) with one input.
    """
    weights, skeleton = eqx.partition(module, eqx.is_inexact_array)
    arrays, structure = jax.tree.flatten(weights)
    if not arrays:
        raise ModelError(
            f"{name!r} is {module!r:.80}, which has no floating-point arrays to put a prior on. "
            "Pass an Equinox module, such as eqx.nn.MLP(1, 1, 8, 1, key=jax.random.key(0))."
        )

    def declare(label: str, array: Any) -> Any:
        chosen: Any = Normal(0, prior_sd(array.shape)) if prior is None else prior
        if callable(chosen) and not isinstance(chosen, Distribution):
            chosen = chosen(label, array.shape)
        return array if chosen is None else param(label, chosen, array.shape)

    declared = map(declare, weight_names(name, module), arrays)
    return eqx.combine(jax.tree.unflatten(structure, declared), skeleton)
