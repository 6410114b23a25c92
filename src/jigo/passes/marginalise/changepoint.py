"""Marginalising a discrete change point in O(n) time, by cumulative sums.

If a term depends on k only through comparisons such as `t < k`, its element i has one value b_i
until k passes t_i, and another value a_i from then on. The total for each k is the sum of a_i over
the elements passed plus the sum of b_i over the rest.
"""

from __future__ import annotations

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import lax

from jigo._typing import Array
from jigo.compiler import RESHAPES
from jigo.ir import (
    ComponentTerms,
    Dependence,
    Evaluator,
    Node,
    Site,
    Value,
    ancestors,
    inputs_of,
    nodes_in,
)

#: For `k op t`, whether the result has changed by the time that k equals t.
_CHANGES_AT_EQUAL = {"lt": True, "ge": True, "le": False, "gt": False}


class ChangePoint:
    """The `terms` among `sites` that switch once as the scalar `node` goes through `values`."""

    def __init__(self, node: Node, values: np.ndarray, sites: Sequence[Site]) -> None:
        switches: dict[Node, np.ndarray] = {}
        for result in ancestors(nodes_in([inputs_of(site) for site in sites])):
            if (switch := _switch_index(result, node, values)) is not None:
                switches[result] = np.broadcast_to(switch, result.shape)
        dependence = Dependence(switches)

        def switches_once(site: Site) -> bool:
            if node in ancestors(nodes_in(inputs_of(site)), switches):
                return False
            return (sources := dependence.of_term(site)) is not None and sources.shape[-1] == 1

        self.terms = list(filter(switches_once, sites))
        self._partition = ComponentTerms(self.terms, switches, len(values))

    def log_densities(self, first: Evaluator, last: Evaluator, priors_only: bool) -> Array:
        """The sum of the terms for each value, given the model at the first and at the last."""
        before, rest = self._partition.log_densities(first, priors_only)
        after, _ = self._partition.log_densities(last, priors_only)
        # Sums from both ends need no subtraction, which an impossible row would turn into NaN.
        return jnp.cumsum(after) + jnp.append(lax.cumsum(before[1:], reverse=True), 0.0) + rest


def _switch_index(result: Node, node: Node, values: np.ndarray) -> np.ndarray | None:
    """If `result` compares `node` with data, the position in `values` where each element flips."""
    if result.step is None or result.step.name not in _CHANGES_AT_EQUAL:
        return None
    at_equal, (left, right) = _CHANGES_AT_EQUAL[result.step.name], result.step.inputs
    if isinstance(left, np.ndarray):
        at_equal, left, right = not at_equal, right, left
    if not isinstance(right, np.ndarray) or not _is_copy(left, node):
        return None
    switch = np.searchsorted(values, right, "left" if at_equal else "right")
    return np.where((switch == 0) | (switch == len(values)), -1, switch)


def _is_copy(value: Value, node: Node) -> bool:
    while isinstance(value, Node) and value is not node and value.dtype in (int, float):
        if not (inputs := value.made_by("convert_element_type", *RESHAPES)):
            return False
        value = inputs[0]
    return value is node
