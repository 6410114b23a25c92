"""Hamiltonian Monte Carlo for a few dozen draws of a density that Python evaluates.

It starts at the mode with the Hessian as its metric, and so needs almost no warm-up.
"""

import math

import numpy as np

from jigo.gp.lbfgs import Function, attempt

_WARM_UP = 15
_TARGET_ACCEPTANCE = 0.8
#: In units of the metric. A quarter turn, π/2, makes a Gaussian's draws independent.
_TRAJECTORY = 2.5
_MOST_STEPS = 12
#: No direction is taken to be wider than this precision implies, however flat it is at the mode.
_LEAST_PRECISION = 0.4


def sample(
    log_density: Function,
    mode: np.ndarray,
    precision: np.ndarray,
    draws: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """(draws, dimensions), with `precision`, minus the Hessian at the mode, as the mass matrix."""
    values, vectors = np.linalg.eigh(precision)
    # The symmetric root does not depend on the signs or the order of the eigenvectors.
    root = vectors * np.maximum(np.abs(values), _LEAST_PRECISION) ** -0.5 @ vectors.T
    point, (value, gradient) = mode, log_density(mode)
    step, chain = len(mode) ** -0.25, []
    for iteration in range(_WARM_UP + draws):
        momentum, size = rng.standard_normal(len(mode)), step * rng.uniform(0.6, 1.2)
        energy = 0.5 * momentum @ momentum - value
        position, new_gradient, acceptance = point, gradient, 0.0
        for _ in range(min(math.ceil(_TRAJECTORY / step), _MOST_STEPS)):
            momentum = momentum + 0.5 * size * root @ new_gradient
            position = position + size * root @ momentum
            if (found := attempt(log_density, position)) is None:
                break
            new_value, new_gradient = found
            momentum = momentum + 0.5 * size * root @ new_gradient
        else:
            acceptance = math.exp(min(float(energy + new_value - 0.5 * momentum @ momentum), 0.0))
        if rng.random() < acceptance:
            point, value, gradient = position, new_value, new_gradient
        if iteration < _WARM_UP:
            step *= math.exp((acceptance - _TARGET_ACCEPTANCE) * 1.5 / math.sqrt(iteration + 2))
        else:
            chain.append(point)
    return np.array(chain)
