"""Making a `Model` from a model function or from a log density."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from jigo.data import as_array
from jigo.distributions import Flat
from jigo.errors import ModelError
from jigo.modelling.black_box import BlackBox
from jigo.modelling.models import Model
from jigo.modelling.pickling import mark_decorated
from jigo.modelling.statements import factor, param, recording


def model(function: Callable[..., Any]) -> Callable[..., Model]:
    """Make `function` a model: calling it with data then gives a `Model`.

    Called inside another model, it just runs, so that models can be built from parts.
    """

    @functools.wraps(function)
    def bind(*args: Any, **kwargs: Any) -> Model:
        # Cloudpickle may copy this function with its globals, which `recording` would not survive.
        return _called(function, args, kwargs)

    mark_decorated(bind)
    return bind


def _called(function: Callable[..., Any], args: Any, kwargs: Any) -> Model:
    if recording.get(None) is not None:
        return function(*args, **kwargs)
    return Model(function, *args, **kwargs)


def from_log_density(fn: Callable[[Any], Any], initial: Any) -> Model:
    """A model with one parameter `x`, whose log density is `fn(x)`. Chains start near `initial`.

    A function in `jax.numpy` is compiled, and works with every method. One that JAX cannot trace,
    such as plain NumPy or SciPy, is called as it is and needs `jg.sample(method="metropolis")`.
    There a NaN counts as an impossible value, and an exception ends the run.
    """
    start = np.atleast_1d(as_array(initial))

    def log_density() -> None:
        factor("log_density", fn(param("x", Flat(), start.shape, initial=start)))

    try:
        traced = Model(log_density)
    except Exception as error:
        obstacle = str(error)
    else:
        # A function that catches its own errors gives a constant when it cannot be traced.
        if not isinstance(traced.program.likelihood[0].value, np.ndarray):
            return traced
        obstacle = "Under JAX its value does not depend on x."
    return Model(BlackBox(fn, start, obstacle))


def require_model(model: Any, caller: str) -> Model:
    if not isinstance(model, Model):
        name = getattr(model, "__name__", "my_model")
        raise ModelError(
            f"jg.{caller} needs a Model, but got {model!r:.60}. Decorate the function with "
            f"@jg.model and call it with its data: jg.{caller}({name}(...))."
        )
    return model
