"""Errors that JAX and NumPy raise while a model is traced, and the advice for each."""

from __future__ import annotations

import re
import traceback
from collections.abc import Mapping

import jax
import numpy as np

from jigo import distributions
from jigo.data import first_true, has_nan, position
from jigo.errors import ModelError, NaNArgumentError
from jigo.modelling.checks.numpy_indices import Watched
from jigo.modelling.checks.source import in_package, place_of

#: The type of an error, a pattern in its text, and the advice. The first match counts.
#: An error that matches none is raised as it is.
_ADVICE: list[tuple[type[Exception], str, str]] = [
    (
        jax.errors.TracerBoolConversionError,
        "",
        "A parameter has no single value while the model is built, so Python's `if`, `and`, `or`, "
        "`max` and `while` cannot test it. Write jnp.where(x > 0, a, b) for `a if x > 0 else b`, "
        "jnp.maximum for max, and & or | for `and` or `or`.",
    ),
    (
        jax.errors.TracerArrayConversionError,
        "",
        "NumPy and SciPy cannot work on a parameter. Use jax.numpy: jnp.exp(x) for np.exp(x), "
        "jnp.array([a, b]) for np.array([a, b]), X @ b for X.dot(b), x = x + a for x += a, and "
        "jnp.asarray(data)[k] where k is computed by JAX. Pass pandas columns as arguments.",
    ),
    (
        jax.errors.NonConcreteBooleanIndexError,
        "",
        "A mask that is computed by JAX cannot select rows. Compute it with NumPy from the data, "
        "or write jnp.where(mask, x, 0).",
    ),
    (
        jax.errors.ConcretizationTypeError,
        "",
        "A plain Python number is needed here, but this value is computed by JAX. Write "
        "jnp.exp(x) for math.exp(x), leave out float() and int(), and compute shapes with NumPy.",
    ),
    (
        jax.errors.TracerIntegerConversionError,
        "",
        "A list or a range cannot take an index that is computed by JAX. Write "
        "jnp.asarray(values)[k], or jax.lax.scan for the loop.",
    ),
    (
        TypeError,
        "immutable",
        "JAX arrays cannot be changed. Write x = x.at[i].set(v) for x[i] = v.",
    ),
    (
        Exception,
        "must have integer or boolean type|must be of integer",
        "An index must be whole numbers with none missing. Use codes = jg.group(name, labels).",
    ),
    (
        Exception,
        "incompatible shapes",
        "The shapes do not fit ({error}). Check that the data have one length, and that values "
        "for each group are spread over the rows, as in a[group]. The data are: {shapes}.",
    ),
    (
        Exception,
        "could not be broadcast",
        "The shapes do not fit ({error}). Check that the data have one length: {shapes}.",
    ),
    (
        TypeError,
        "contracting dimensions",
        "The shapes do not fit ({error}). A coefficient vector needs shape=X.shape[1].",
    ),
    (
        AttributeError,
        "ndarray' object has no attribute",
        "Inside a model, data are NumPy arrays ({error}). Leave out .values and .to_numpy(), do "
        "other work with pandas beforehand, and write jnp.asarray(x).at[i] for x.at[i].",
    ),
    (
        TypeError,
        "non-tuple sequence",
        "JAX cannot take a list as an index. Write a[np.array(indices)].",
    ),
    (
        TypeError,
        "requires ndarray or scalar arguments|tracer' and '(list|tuple)|multiply sequence",
        "JAX takes arrays, not lists or tuples ({error}). Write jnp.array([a, b]) for [a, b].",
    ),
    (
        TypeError,
        "abstract array|dtype object|not a valid jax|<u[0-9]",
        "The data have text or dates where numbers are needed. Convert the column, or turn labels "
        "into codes with jg.group.",
    ),
    (
        ValueError,
        "setting an array element",
        "A NumPy array cannot hold a parameter. Start from jnp.zeros, and write x = x.at[i].set(v) "
        "for x[i] = v.",
    ),
    (
        IndexError,
        "must be static|must have static",
        "The ends of a slice cannot be computed by JAX. Compute them with NumPy, or write "
        "jnp.where(np.arange(n) < k, x, 0) for x[:k].",
    ),
    (IndexError, "did not match", "The shapes do not fit ({error}). Check the mask's length."),
    (IndexError, "out of bounds", "An index is out of range ({error}). Indices start at 0."),
]


def explain_error(error: Exception, arrays: Mapping[str, np.ndarray]) -> ModelError | None:
    """A common mistake as a message that shows the line and the remedy."""
    place, frames = place_of(error), traceback.extract_tb(error.__traceback__)
    if isinstance(error, ModelError):
        # A distribution is built before jg.param or jg.observe learns its name.
        in_distribution = any(in_package(x.filename, distributions.__name__) for x in frames)
        return ModelError(place + with_gaps(error, arrays)) if in_distribution else None
    text = str(error).replace(Watched.__name__, "numpy.ndarray")
    for kind, words, advice in _ADVICE:
        if isinstance(error, kind) and re.search(words, text.lower()):
            found = text.splitlines()[0].rstrip(". ")
            shapes = ", ".join(f"{name!r} {x.shape}" for name, x in arrays.items())
            return ModelError(place + advice.format(error=found, shapes=shapes))
    if isinstance(error, TypeError) and (family := _family_named_in(error)):
        return ModelError(
            f"{place}A {family} distribution is used as a number. Declare the unknown with "
            f"x = jg.param('x', jg.{family}(...)), and compute with x."
        )
    return None


def with_gaps(error: ModelError, arrays: Mapping[str, np.ndarray]) -> str:
    """A distribution's error about a NaN, followed by the arguments that have one."""
    gaps = [
        f" {name!r} is missing (NaN){position(first_true(np.isnan(x)))}."
        for name, x in arrays.items()
        if isinstance(error, NaNArgumentError) and has_nan(x)
    ]
    return str(error) + "".join(gaps)


def _family_named_in(error: Exception) -> str | None:
    quoted = re.findall(r"'(\w+)'", str(error)) if "unsupported operand" in str(error) else []
    return next((name for name in quoted if name in distributions.__all__), None)
