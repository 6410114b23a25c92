"""A log density that JAX cannot trace, as a model function."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jigo.distributions import Flat
from jigo.errors import ModelError
from jigo.modelling.statements import factor, param
from jigo.runtime import float64


class BlackBox:
    """A model with log density `function(x)`, which JAX cannot trace. `obstacle` says why.

    Metropolis calls `evaluate` directly. All else reaches it through a callback from XLA, which
    refuses to be differentiated.
    """

    __name__ = "log_density"

    def __init__(self, function: Callable[[Any], Any], start: np.ndarray, obstacle: str) -> None:
        self.function, self.start, self.obstacle = function, start, obstacle
        # A function that is simply wrong fails here, with its own exception.
        with float64(), np.errstate(all="ignore"):
            self.evaluate(start.astype(float).ravel())

    def evaluate(self, position: np.ndarray) -> float:
        """The log density at `x` flattened. Several values are summed, as by `jg.factor`."""
        value = self.function(position.reshape(self.start.shape))
        if isinstance(value, float):
            return value
        if (array := np.asarray(value)).dtype.kind not in "fiu":
            raise ModelError(
                f"The log density is {value!r:.60} at x = {np.array2string(position, threshold=8)}"
                ", where a real number is expected. Return -np.inf for an impossible x."
            )
        return float(array.sum())

    def __call__(self) -> None:
        # XLA's threads do not inherit 64-bit mode, so doubles cross as pairs of 32-bit words.
        def of_words(words: Any) -> np.ndarray:
            with float64(), np.errstate(all="ignore"):
                value = self.evaluate(np.array(words).ravel().view(np.float64))
            return np.array([value]).view(np.uint32)

        @jax.custom_jvp
        def log_density(x: Any) -> Any:
            words = jax.lax.bitcast_convert_type(x, np.uint32)
            pair = jax.ShapeDtypeStruct((2,), np.uint32)
            result = jax.pure_callback(of_words, pair, words, vmap_method="sequential")
            return jax.lax.bitcast_convert_type(result, np.float64)

        @log_density.defjvp
        def _(primals: Any, tangents: Any) -> Any:
            raise ModelError(
                "This method needs gradients, but JAX cannot trace the log density. Use "
                'jg.sample(model, method="metropolis"), which needs none, or write the function '
                f"in jax.numpy. {self.obstacle}"
            )

        factor("log_density", log_density(param("x", Flat(), self.start.shape, initial=self.start)))
