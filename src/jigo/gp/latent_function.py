"""A Gaussian process as an unknown function in a model, for any likelihood.

Both forms are non-centred: the parameters are standard normals, and the function is linear in them.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np

from jigo.distributions import Normal, ops
from jigo.distributions.ops import Array
from jigo.errors import ModelError
from jigo.gp.inputs import as_points
from jigo.gp.kernel import Constant, Kernel, Product, Sum, with_values
from jigo.gp.kernels import RBF, Matern
from jigo.modelling import deterministic, group, param, recording
from jigo.runtime import require_count, require_memory

#: The fraction of each point's variance that is added to it, so that the factor exists.
JITTER = 1e-8


def latent(
    name: str,
    kernel: Kernel,
    X: Any,
    *,
    basis: int | None = None,
    domain: tuple[float, float] | None = None,
) -> Array:
    """Declare a function with this kernel and zero mean, and return its values at the rows of X.

    The posterior has them under `name`, and the standard normals behind them as `name + "_z"`.
    `post.predict` with new inputs continues each drawn function there.

    Args:
        basis: for one input and sums of RBF and Matern kernels, approximate the function by this
            many sines, at a cost that is linear in the rows. It resolves length scales down to
            about 1.5 × the width of `domain` / `basis`.
        domain: where those sines live. They vanish at its ends, so keep the inputs a length scale
            or two away from them. The default is the range of X, with half as much on each side.
    """
    points = as_points(X, f"'{name}': X", known=True)
    kernel = with_values(kernel, X, points.shape[1])
    if kernel.has_white:
        raise ModelError(
            f"'{name}' has a White kernel, but noise is no part of a latent function. "
            "Add a jg.param with a value for each row, or choose a likelihood with more spread."
        )
    if basis is None and domain is None:
        return deterministic(name, _exact(name, kernel, points))
    require_count("basis", basis)
    return deterministic(name, _from_sines(name, kernel, points, basis or 0, domain))


def _exact(name: str, kernel: Kernel, X: np.ndarray) -> Array:
    # The distinct inputs are the levels of a group. In a prediction new ones follow the fitted
    # ones and get fresh normals, so the later rows of the factor give the conditional process.
    dimension = f"{name}_input"
    distinct, places = np.unique(X, axis=0, return_inverse=True)
    what = f"The covariance of '{name}' at {len(distinct):,} inputs"
    require_memory(6 * len(distinct) ** 2, what, "Give basis=, or use fewer inputs.")
    labels = distinct[:, 0] if X.shape[1] == 1 else [_label(row) for row in distinct]
    codes = group(dimension, labels)[places]
    recording.get().conditioned.add(dimension)
    levels = recording.get().levels[dimension]
    points = np.array([str(level).split() for level in levels], float)
    standard = param(f"{name}_z", Normal(0, 1), dims=dimension)
    matrix, identity = kernel.matrix(points, points), np.eye(len(points))
    # The last term is for a point where a Linear kernel has no variance at all.
    factor = ops.cholesky(matrix * (1 + JITTER * identity) + 1e-100 * identity)
    return (factor @ standard)[codes]


def _label(row: np.ndarray) -> str:
    return " ".join(map(repr, row.tolist()))


def _from_sines(name: str, kernel: Kernel, X: np.ndarray, count: int, domain: Any) -> Array:
    """The Hilbert-space approximation: sines whose variances are the kernel's spectrum."""
    if X.shape[1] != 1:
        raise ModelError(f"'{name}' has {X.shape[1]} inputs, but basis= needs one. Leave it out.")
    x = X[:, 0]
    low, high = _domain(name, x, domain)
    if (outside := (x <= low) | (x >= high)).any():
        raise ModelError(
            f"'{name}' has the input {x[outside][0]:g} in row {outside.argmax()}, outside its "
            f"domain from {low:g} to {high:g}. Fit it with a wider domain=."
        )
    require_memory(2 * len(x) * int(count), f"'{name}' with basis={count:,}", "Lower basis.")
    frequencies = np.arange(1, count + 1) * np.pi / (high - low)
    sines = np.sin(np.outer(x - low, frequencies)) * np.sqrt(2 / (high - low))
    standard = param(f"{name}_z", Normal(0, 1), count)
    return sines @ (jnp.exp(0.5 * _log_spectrum(name, kernel, frequencies)) * standard)


def _domain(name: str, x: np.ndarray, given: Any) -> list[float]:
    """The ends of the domain. They are kept as a group, so a prediction has those of the fit."""
    dimension, current = f"{name}_domain", recording.get(None)
    if current is None or dimension not in current.levels:
        margin = np.ptp(x) / 2 or 1.0
        ends = np.array((x.min() - margin, x.max() + margin) if given is None else given, float)
        if ends.shape != (2,) or not -np.inf < ends[0] < ends[1] < np.inf:
            raise ModelError(f"'{name}' has domain={given!r}, but it must be (low, high).")
        group(dimension, ends)
    return recording.get().levels[dimension]


def _log_spectrum(name: str, kernel: Kernel, frequencies: np.ndarray) -> Array:
    if isinstance(kernel, Sum):
        terms = (_log_spectrum(name, term, frequencies) for term in (kernel.left, kernel.right))
        return jnp.logaddexp(*terms)
    if isinstance(kernel, Product) and isinstance(kernel.left, Constant):
        return jnp.log(kernel.left.variance) + _log_spectrum(name, kernel.right, frequencies)
    if not isinstance(kernel, RBF | Matern):
        raise ModelError(
            f"'{name}' has a {type(kernel).__name__} kernel, but basis= needs a sum of RBF and "
            "Matern kernels. Leave basis= out, or give that term a latent function of its own."
        )
    scale = kernel.lengthscale
    return jnp.log(kernel.variance * scale) + kernel.log_spectrum(scale * frequencies)
