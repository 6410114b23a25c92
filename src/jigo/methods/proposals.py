"""A user's Metropolis-Hastings proposal, which works on the parameters as they are declared."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from jigo.approximations import BatchEvaluator, find_starts
from jigo.errors import ModelError
from jigo.ir import Parameter, compile_joint, no_start, starting_values
from jigo.modelling import BlackBox, Model
from jigo.runtime import float64

#: From the values and a generator to those that change, and log q(old | new) - log q(new | old).
Proposal = Callable[[dict[str, Any], np.random.Generator], tuple[Mapping[str, Any], float]]

_INTERFACE = (
    "Write proposal(values, rng) to return ({name: new value}, correction), where the correction "
    "is log q(old | new) - log q(new | old), or 0.0 for a symmetric proposal."
)
#: A chain starts at the best of this many possible points, since nothing adapts.
_COMPARED = 10


class Proposer:
    """A model and a proposal, as functions of one vector that holds every parameter's value.

    Nothing is transformed, so there is no Jacobian, and parameters may be discrete.
    """

    def __init__(self, model: Model, proposal: Proposal, *, native: bool) -> None:
        if not callable(proposal):
            raise ModelError(f"proposal={proposal!r:.60} is not a function. {_INTERFACE}")
        self._program, self._proposal = model.program, proposal
        model.program.require_unknowns()
        sites = model.program.parameters
        ends = list(itertools.accumulate((site.node.size for site in sites), initial=0))
        self._places = {s.name: (s, slice(ends[k], ends[k + 1])) for k, s in enumerate(sites)}
        self.log_density: Callable[[np.ndarray], float]
        if isinstance(model.function, BlackBox):
            self.log_density, self.backend = model.function.evaluate, "python"
        else:
            build = functools.partial(compile_joint, model.program, native)
            joint = BatchEvaluator(model.cache.get(("joint", native), build))
            self.log_density = lambda position: joint.outputs(position[None]).item()
            self.backend = joint.kernel.backend

    def propose(self, position: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, float]:
        # The proposal gets copies, so it may change them in place.
        values = {
            name: position[place].astype(site.node.dtype).reshape(site.shape)[()]
            for name, (site, place) in self._places.items()
        }
        result = self._proposal(values, rng)
        try:
            changes, correction = result
            items, correction = changes.items(), np.asarray(correction).item() + 0.0
        except (TypeError, ValueError, AttributeError):
            raise ModelError(f"The proposal returned {result!r:.80}. {_INTERFACE}") from None
        trial = position.copy()
        for name, value in items:
            if name not in self._places:
                raise ModelError(
                    f"The proposal returned a value for {name!r}, which is not a parameter. "
                    f"Choose from {list(self._places)}."
                )
            site, place = self._places[name]
            trial[place] = _checked(site, value).ravel()
        return trial, correction

    def start(self, rng: np.random.Generator) -> np.ndarray:
        """A position with a finite density. Any `initial` of a parameter is used as it is."""
        program = self._program
        initial = {site.name: site.initial for site in program.parameters}

        def valid(attempt: int, width: float) -> Iterator[tuple[float, np.ndarray]]:
            # Values of ordinary size suit a vague prior, and its draws reach a distant support.
            for values in (starting_values(program, rng, initial, x) for x in (width, None)):
                position = np.concatenate([x.ravel() for x in values.values()], dtype=float)
                if math.isfinite(log_density := self.log_density(position.copy())):
                    yield log_density, position

        with float64(), np.errstate(all="ignore"):
            found = find_starts(valid, _COMPARED, attempts=100)
        if not found:
            raise no_start(program, starting_values(program, rng, initial))
        return max(found, key=lambda start: start[0])[1]


def _checked(site: Parameter, value: Any) -> np.ndarray:
    array = np.asarray(value)
    if array.shape != site.shape:
        raise ModelError(
            f"The proposal's value of '{site.name}' has shape {array.shape}, but it is declared "
            f"with shape {site.shape}. Return the whole of each parameter that changes."
        )
    kind, whole = array.dtype.kind, site.discrete
    if kind not in "biuf" or (whole and kind == "f" and (array % 1 != 0).any()):
        raise ModelError(
            f"The proposal's value of '{site.name}' is {value!r:.60}. Propose "
            f"{'whole' if whole else 'real'} numbers."
        )
    return array
