"""Equinox modules in files.

A built-in network has a codec. A user's module is stored as its numbers, by their paths in it, and
gets its structure from the module in `jg.load(path, model=...)`.
"""

from typing import Any

import equinox as eqx
import jax
import numpy as np

from jigo.errors import ModelError
from jigo.storage import Catalogue, Tagged, Tree, Unstorable, choose


def probe_input(size: int) -> jax.Array:
    """An arbitrary row. The outputs at it show whether a module is the one that was fitted."""
    return jax.numpy.asarray(np.linspace(-1, 2, size, dtype=np.float32))


def require_same_outputs(found: np.ndarray, stored: np.ndarray) -> None:
    # The tolerance leaves room for a GPU's shorter products.
    if found.shape != stored.shape or np.abs(found - stored).max() > 5e-3 * np.abs(stored).max():
        raise ModelError(
            "With the stored weights, the module in model= gives other outputs than it did in the "
            "fit. Give one with the same layers and activations."
        )


def numbers_in(module: Any) -> dict[str, Any]:
    """The arrays and plain numbers in a module, by their paths."""
    return {_path(at): x for at, x in jax.tree.leaves_with_path(module) if eqx.is_array_like(x)}


def _path(at: Any) -> str:
    return jax.tree_util.keystr(at, simple=True, separator=".")


def pack_own(module: Any) -> Tagged:
    if not callable(module):
        raise Unstorable.of(module)
    return Tagged("own", {"class": type(module).__name__, "numbers": numbers_in(module)})


def unpack_module(catalogue: Catalogue, tree: Tree, module: Any, role: str) -> Any:
    """Unpack `tree`, putting stored numbers into the user's `module` where they are needed."""

    def fill(record: Tagged) -> Any:
        stored = choose({"own": record.fields}, record.name)
        if type(module).__name__ != stored["class"]:
            form = "module" if role == "network" else "(encoder, decoder)"
            raise ModelError(
                f"The {role} is a {stored['class']!r:.60} of your own, and a file holds no code. "
                f"Pass one, with any weights: jg.load(path, model={form})."
            )
        numbers, ours = stored["numbers"], numbers_in(module)
        for key in ours | numbers:
            shape, fitted = np.shape(ours.get(key, 0)), np.shape(numbers.get(key, 0))
            # The members of an ensemble lie along one more axis.
            if key not in ours or key not in numbers or shape not in (fitted, fitted[1:]):
                raise ModelError(
                    f"The {role} in model= differs from the fit's at {key!r:.80}. Give one with "
                    "the same layers and sizes."
                )
        return jax.tree.map_with_path(lambda at, x: numbers.get(_path(at), x), module)

    return catalogue.unpack(tree, fill)
