"""`jg.optimize`."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from jigo._typing import Array
from jigo.errors import ConvergenceWarning, ModelError
from jigo.inference.batch_density import BatchDensity, fitting, require_restarts
from jigo.ir import Deterministic, Evaluator, Program, depends, inputs_of
from jigo.modelling import Model, require_model
from jigo.passes import COORDINATE_PRESERVING_PASSES, DensityPoint


class Optimum(dict[str, Any]):
    """The value of each parameter and derived quantity, by name.

    Attributes:
        log_density: the maximum, with every constant: of the joint density, or of the likelihood.
    """

    def __init__(self, values: Mapping[str, np.ndarray], log_density: float) -> None:
        super().__init__({name: np.array(value)[()] for name, value in values.items()})
        self.log_density = log_density


def optimize(
    model: Model, *, prior: bool = True, restarts: int = 4, seed: int | None = None
) -> Optimum:
    """The most probable parameter values (MAP), or with `prior=False` the most likely (MLE).

    The density is that of the parameters as they were declared, with no Jacobian, so the optimum
    may lie on a bound. If no start leads to a finite optimum, a `ModelError` says why. Discrete
    parameters are summed out, and then get their likeliest values given the others.

    Args:
        prior: False leaves out the priors' densities, and keeps their bounds.
        restarts: how many random starts follow the first. The highest finite optimum is returned.
    """
    model = require_model(model, "optimize")
    require_restarts(model, restarts)
    if not isinstance(prior, bool | np.bool_):
        raise ModelError(f"prior={prior!r:.60} is not valid. Give True or False.")
    with fitting(seed) as rng:
        density = model.density(COORDINATE_PRESERVING_PASSES)
        if not prior:
            _require_likelihood(model.program)

        def log_density(at: DensityPoint) -> Array:
            return density.log_likelihood(at) + (at.log_prior - at.log_jacobian if prior else 0.0)

        kernel = density.cache.get(
            ("optimum", prior), lambda: density.compile(log_density, gradient=True)
        )
        batch = BatchDensity(density, kernel=kernel)
        what = "the posterior density" if prior else "the likelihood"
        mode = batch.mode(batch.starts(1 + restarts, rng), what)
        values = density.values(mode.position)
        evaluator = Evaluator(values)
        values |= {site.name: evaluator(site.value) for site in model.program.of(Deterministic)}
    if mode.kind != "peak":
        names = batch.names(mode.blame)
        message = (
            f"The optimum is not unique: {what} is level along {names}. Remove the parameters "
            "that the data cannot tell apart, or give them proper priors."
            if mode.kind == "ridge"
            else f"The search stopped while {what} was still rising along {names}. Check that it "
            "has a maximum, and pass initial= to jg.param with a value near it."
        )
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return Optimum(values, float(mode.value))


def _require_likelihood(program: Program) -> None:
    used = depends([inputs_of(s) for s in program.likelihood])
    # Discrete parameters are summed out, which makes their priors part of the likelihood.
    used |= depends([inputs_of(s) for s in program.parameters if s.discrete])
    for site in program.parameters:
        if site.node.size and not used & site.node.depends:
            raise ModelError(
                f"'{site.name}' does not enter the likelihood, so it has no maximum-likelihood "
                "value. Replace it by a number, pass the outcome's data, or use prior=True."
            )
