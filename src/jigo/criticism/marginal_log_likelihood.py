"""The pointwise log likelihood with a discrete label z summed out: log Σ p(y | z) p(z | rest).

Given its own label, a row's importance ratios have a heavy tail, and are wrong where the row rules
some labels out. The sum has neither fault.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jigo.ir import (
    ComponentTerms,
    Evaluator,
    Observation,
    Parameter,
    Program,
    log_prob,
    split_sums,
    terms_with,
    value_range,
)
from jigo.modelling import Model
from jigo.passes import FEW_STATES, summable


def marginalised_label(model: Model, site: Observation) -> Parameter | None:
    """The one discrete parameter behind an outcome, if its elements can be summed separately."""
    sums = [found for found in summable(model.program) if site in found.terms]
    if len(sums) != 1 or len(sums[0].parameters) != 1 or sums[0].states > FEW_STATES:
        return None
    (label,) = sums[0].parameters
    return label if sums[0].count == label.node.size else None


def marginal_log_likelihood(
    program: Program, site: Observation, label: Parameter, values: Mapping[str, Any]
) -> Any:
    """log p(row | the other rows, the other parameters) for each row of `site`."""
    count, (low, high) = label.node.size, value_range(program, label)
    components = {label.node: np.arange(count).reshape(label.shape)}
    sites = [term for term in terms_with(program, label.node.depends) if term is not site]
    others = ComponentTerms(split_sums(sites), components, count)
    owners = np.broadcast_to(
        ComponentTerms([site], components, count).owners[site], site.batch_shape
    )

    def sum_of_others(each: Any) -> Any:
        return jnp.zeros(count + 1).at[owners].add(each)[owners] - each

    def at(step: Any) -> tuple[Any, Any]:
        state = jnp.broadcast_to(low + step, label.shape).astype(label.node.dtype)
        evaluator = Evaluator({**values, label.name: state})
        each = log_prob.pointwise(site, evaluator)
        possible = each > -np.inf
        rest = others.log_densities(evaluator)[0][owners] + sum_of_others(
            jnp.where(possible, each, 0.0)
        )
        rest = jnp.where(sum_of_others(1.0 - possible) > 0, -np.inf, rest)
        return jnp.where(possible, each, -np.inf), jnp.where(owners < 0, 0.0, rest)

    each, rest = jax.vmap(at)(np.arange(np.max(high - low) + 1))
    return jax.nn.logsumexp(each + rest, 0) - jax.nn.logsumexp(rest, 0)
