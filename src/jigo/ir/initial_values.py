"""The range in which chains start, and the error for a model that has no valid start."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jigo.data import first_true, position
from jigo.errors import ModelError
from jigo.ir import log_prob
from jigo.ir.graph import Evaluator
from jigo.ir.sites import Observation, Parameter, Program, Site, Variable
from jigo.runtime import float64, require_xla

_PRIOR_DRAWS = 41
_USUAL_REACH, _NEAR_INITIAL = 2.0, 0.5


def start_region(parameters: Sequence[Parameter], effects: Container[str]) -> np.ndarray:
    """The centre and the half-width of each unconstrained coordinate's starting range.

    That is the usual (-2, 2) as far as the prior allows it, and otherwise the middle of the prior.
    Each prior is taken with the parameters before it at their centres.
    """
    values: dict[str, Any] = {}
    replay, rng, ranges = Evaluator(values), np.random.default_rng(0), []
    for site in parameters:
        with np.errstate(all="ignore"):
            prior = replay(site.distribution)
            low, high = (
                np.broadcast_to(x, site.free_shape or ()) for x in _range(site, prior, rng)
            )
            centre, half_width = (low + high) / 2, (high - low) / 2
            values[site.name] = np.asarray(prior.support.constrain(centre)[0])
        if site.name in effects:
            centre, half_width = np.zeros_like(centre), np.ones_like(centre)
        ranges.append(np.stack([centre.ravel(), half_width.ravel()]))
    return np.concatenate(ranges, axis=1)


def _range(site: Parameter, prior: Any, rng: np.random.Generator) -> tuple[Any, Any]:
    if site.initial is not None:
        centre = prior.support.unconstrain(np.broadcast_to(site.initial, site.shape))
        centre = np.nan_to_num(centre, nan=0.0, posinf=10.0, neginf=-10.0)
        return centre - _NEAR_INITIAL, centre + _NEAR_INITIAL
    try:
        draws = prior.support.unconstrain(prior.draw(rng, (_PRIOR_DRAWS, *site.batch_shape)))
    except (ValueError, NotImplementedError):
        # An improper prior has no draws, and neither has one whose arguments are invalid here.
        return -_USUAL_REACH, _USUAL_REACH
    ranked: np.ndarray = np.sort(draws, axis=0)
    lowest, lower, upper, highest = (ranked[rank] for rank in (3, 10, -11, -4))
    low, high = np.maximum(lowest, -_USUAL_REACH), np.minimum(highest, _USUAL_REACH)
    overlaps = high - low > np.minimum(upper - lower, _USUAL_REACH) / 2
    low, high = np.where(overlaps, low, lower), np.where(overlaps, high, upper)
    usable = np.isfinite(high - low) & (high > low)
    return np.where(usable, low, -_USUAL_REACH), np.where(usable, high, _USUAL_REACH)


def no_start(program: Program, values: Mapping[str, np.ndarray]) -> ModelError:
    """The error for a model whose log density or gradient is not finite at `values`."""
    sites: list[Any] = program.parameters + program.likelihood
    with float64():
        causes = (find(site, values) for find in (_bad_value, _bad_gradient) for site in sites)
        cause = next(filter(None, causes), "The log density overflows.")
    return ModelError(
        f"No valid starting point was found. {cause} If valid values exist, give each prior the "
        "bounds that the model needs, or pass initial= to jg.param."
    )


def _bad_value(site: Site, values: Mapping[str, np.ndarray]) -> str | None:
    if isinstance(site, Variable):
        try:
            Evaluator(values)(site.distribution).check_known()
        except ModelError as error:
            return f"At a typical start, in '{site.name}', {error}"
    require_xla()
    each = np.asarray(jax.jit(lambda at: log_prob.pointwise(site, Evaluator(at)))(values))
    if np.isfinite(each).all():
        return None
    where = first_true(~np.isfinite(each))
    data = site.value if isinstance(site, Observation) else None
    found = f", where the data have {data[where]}" if isinstance(data, np.ndarray) else ""
    return f"The log density of '{site.name}' is {each[where]}{position(where)}{found}."


def _bad_gradient(site: Site, values: Mapping[str, np.ndarray]) -> str | None:
    gradient = jax.jit(jax.grad(lambda at: log_prob.total(site, Evaluator(at)), allow_int=True))(
        values
    )
    for name, slopes in gradient.items():
        if slopes.dtype == float and not np.isfinite(slopes).all():
            return (
                f"The gradient of '{site.name}' with respect to '{name}' is not finite"
                f"{position(first_true(~np.isfinite(slopes)))}. The usual causes are a square root "
                "or a norm of exactly 0, and a NaN in the unused branch of jnp.where."
            )
    return None
