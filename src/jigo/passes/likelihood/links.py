"""`Poisson(exp(x))` as `Poisson(log_rate=x)`, and likewise for logits.

That saves a logarithm in each row, and a probability can no longer round to 0 or 1.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Self

import jax.numpy as jnp
import numpy as np

from jigo.distributions import Distribution
from jigo.ir import Node, Observation, Value, derive
from jigo.passes.base import Pass, Plan


def _made_by(value: Value | None, primitive: str) -> list[Value]:
    return list(value.made_by(primitive)) if isinstance(value, Node) else []


def _operand_after_one(operands: list[Value]) -> Value | None:
    """Of two operands, the second if the first is the number 1."""
    is_one = operands and isinstance(operands[0], np.ndarray) and not operands[0].ndim
    return operands[1] if is_one and operands[0] == 1 else None


def _logarithm(value: Value) -> Value | None:
    if inputs := _made_by(value, "exp"):
        return inputs[0]
    factors = _made_by(value, "mul")
    for exposure, rate in (factors, factors[::-1]) if factors else ():
        positive = isinstance(exposure, np.ndarray) and np.all((exposure > 0) & (exposure < np.inf))
        if positive and (inner := _logarithm(rate)) is not None:
            return derive(lambda x, scale: x + jnp.log(scale), inner, exposure)
    return None


def _logit(value: Value) -> Value | None:
    if inputs := _made_by(value, "logistic"):
        return inputs[0]
    terms = _made_by(_operand_after_one(_made_by(value, "div")), "add")
    for order in (terms, terms[::-1]):
        if inputs := _made_by(_operand_after_one(order), "exp"):
            return derive(jnp.negative, inputs[0])
    return None


_INVERSES = {"log": _logarithm, "logit": _logit}


def unlinked(distribution: Distribution) -> Distribution | None:
    """The distribution in terms of its linear predictor, if it was given through the link."""
    if (link := distribution.link) is None:
        return None
    value = getattr(distribution, link.parameter)
    predictor = _INVERSES[link.function](value) if isinstance(value, Node) else None
    if predictor is None or predictor.dtype != float:
        return None
    return distribution.replace(**{link.parameter: None, link.predictor: predictor})


@dataclasses.dataclass
class RemoveLink(Pass):
    site: Observation

    @classmethod
    def match(cls, plan: Plan) -> Iterator[Self]:
        for site in plan.likelihood.values():
            is_data = isinstance(site, Observation) and isinstance(site.value, np.ndarray)
            if is_data and (direct := unlinked(site.distribution)) is not None:
                yield cls(dataclasses.replace(site, distribution=direct))

    def apply(self, plan: Plan) -> Plan:
        return dataclasses.replace(plan, likelihood={**plan.likelihood, self.site.name: self.site})

    def describe(self) -> list[str]:
        return [f"{self.site.name}: computed from the linear predictor, without the link function"]
