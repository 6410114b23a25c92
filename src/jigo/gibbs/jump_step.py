"""The reversible jumps of one label, as a step of a Gibbs sweep."""

from __future__ import annotations

import numpy as np

from jigo.compiler import Runner, unpack
from jigo.gibbs.coupling import FEW_VALUES
from jigo.gibbs.discrete_metropolis import IntegerProposal
from jigo.gibbs.reversible_jump import Move, ReversibleJump
from jigo.ir import ParameterState, value_range
from jigo.passes import Density


class JumpStep:
    """Updates a label in `state` and in the density's `settings`, and the position with it.

    Warm-up also learns the conditional precision of each local coordinate under each value of its
    label. NUTS is conditional on the labels, so its metric may follow them.
    """

    def __init__(
        self,
        jump: ReversibleJump,
        density: Density,
        state: ParameterState,
        settings: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        label, size = jump.label, len(density.owners)
        self._rng, self._settings = rng, settings
        self._value = state.values[label.name]
        self._labels = unpack(settings, density.setting_shapes)[jump.setting].reshape(-1)
        self._proposals = IntegerProposal(density.program, label, state, rng)
        kernels = {move.kernel for move in jump.moves}
        self._scans, self._runners = jump.scans, {kernel: Runner(kernel) for kernel in kernels}
        self._owners = np.append(jump.owners if label.node.size > 1 else np.zeros(size, int), -1)
        self._lowest = np.broadcast_to(value_range(density.program, label)[0], label.shape).ravel()
        # The spare last places take the padding, and values past the first few.
        self._start, self._precisions = np.zeros(size), np.zeros((size + 1, FEW_VALUES + 1))
        state.scales += [self._start, self._precisions]

    def _places(self, coordinates: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        owners = self._owners[coordinates]
        values = np.minimum(labels[owners] - self._lowest[owners], FEW_VALUES)
        return coordinates, np.where((owners < 0) | ~(values >= 0), -1, values).astype(int)

    def write_precisions(self, precisions: np.ndarray) -> None:
        """Put in those of the local coordinates under the present labels."""
        self._precisions[:, -1] = 0
        known = self._precisions[self._places(np.arange(len(precisions)), self._labels)]
        np.copyto(precisions, known, where=known > 0)

    def __call__(self, position: np.ndarray, gain: float) -> None:
        """`gain` is the weight of this step in what warm-up learns, and 0 afterwards."""
        if gain:
            self._start[:] = position
        padded = np.append(position, 0.0)
        for moves, visits in self._scans:
            before = self._labels.reshape(self._value.shape).copy()
            proposals, thresholds = (np.ravel(x) for x in self._proposals(before))
            proposals = np.where(thresholds < np.inf, proposals, self._labels)
            for k in self._rng.permutation(len(moves))[:visits]:
                self._move(moves[k], padded, proposals, thresholds, gain)
        position[:], self._value[...] = padded[:-1], self._labels.reshape(before.shape)
        if gain:
            self._proposals.tune(0.1, self._value != before)

    def _move(
        self,
        move: Move,
        padded: np.ndarray,
        proposals: np.ndarray,
        thresholds: np.ndarray,
        gain: float,
    ) -> None:
        runner, labels, elements = self._runners[move.kernel], self._labels, move.elements
        point, settings, start, proposal, threshold, coordinates = runner.inputs
        point[:], settings[:], start[:] = padded[:-1], self._settings, self._start
        proposal[:], coordinates[:] = labels, move.coordinates
        proposal[elements] = proposals[elements]
        threshold[:] = thresholds if len(threshold) > 1 else thresholds[elements]
        padded[move.coordinates], moved, *precisions = runner()
        for values, found in zip((labels, proposal), precisions, strict=True) if gain else ():
            old = self._precisions[places := self._places(move.coordinates, values)]
            self._precisions[places] = np.where(old > 0, old, found) ** (1 - gain) * found**gain
        labels[elements] = moved[elements]
