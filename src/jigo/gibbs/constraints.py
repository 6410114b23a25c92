"""An irreducibility check: hard constraints may keep labels from changing one at a time."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jigo.compiler import Runner
from jigo.errors import ModelError, name_some
from jigo.ir import (
    Evaluator,
    Parameter,
    ParameterGraph,
    ParameterState,
    Program,
    compile_for_values,
    depends,
    inputs_of,
    log_prob,
    split_sums,
    terms_with,
    value_range,
)

#: How far each element is moved in the search for a possible neighbour.
_STEPS = np.outer(np.arange(1, 8), [1, -1]).ravel()


class Constraints:
    """The terms that link elements of `labels` and depend on no continuous parameter."""

    def __init__(self, program: Program, labels: Sequence[Parameter], native: bool) -> None:
        self._program, self._labels = program, labels
        continuous = depends([site.node for site in program.parameters if not site.discrete])
        candidates = split_sums(terms_with(program, depends([site.node for site in labels])))
        self._terms = [
            term
            for term in candidates
            if not depends(inputs_of(term)) & continuous and ParameterGraph(labels, [term]).linked
        ]
        self._kernel = compile_for_values(program, self._total, [], native) if self._terms else None

    def _total(self, values: Mapping[str, Any]) -> list[Any]:
        evaluator = Evaluator(values)
        return [sum(log_prob.total(term, evaluator) for term in self._terms)]

    def require_movable(self, start: ParameterState) -> None:
        """Raise ModelError if some linked elements have no possible neighbour at `start`."""
        if self._kernel is None:
            return
        state = ParameterState(self._program)
        state.packed[:] = start.packed
        runner = Runner(self._kernel, state.packed)
        components = ParameterGraph(self._labels, self._terms).components
        movable, owners = np.bincount(components) == 1, iter(components)
        for site in self._labels:
            flat = state.values[site.name].reshape(-1)
            low, high = (np.broadcast_to(x, site.shape) for x in value_range(self._program, site))
            for (k, value), component in zip(enumerate(flat.copy()), owners, strict=False):
                for neighbour in () if movable[component] else value + _STEPS:
                    if low.flat[k] <= neighbour <= high.flat[k]:
                        flat[k] = neighbour
                        movable[component] |= runner()[0] > -np.inf
                flat[k] = value
        if not movable.all():
            sizes = [site.node.size for site in self._labels]
            names = np.repeat([f"'{site.name}'" for site in self._labels], sizes)
            raise ModelError(
                f"No element of {name_some(list(dict.fromkeys(names[~movable[components]])))} can "
                "change on its own without making "
                f"{name_some(list(dict.fromkeys(repr(term.name) for term in self._terms)))} "
                "impossible, and there are too many to sum out, so the chains would never move. "
                "Declare only what is free and compute the rest, or for fixed totals use "
                "jg.Multinomial or the largest elements of a continuous parameter."
            )
