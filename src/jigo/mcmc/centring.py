"""Fitting, for each hierarchical effect, the coordinate in which it is easiest to sample.

An effect is `centre + spread * noise`, where the noise has a fixed prior and the centre and the
spread depend on other coordinates. The rest of the model pulls on it with a gradient of about
`intercept - precision * effect`. If that were exact, this coordinate would be a standard normal,
independent of all others:

    coordinate = noise * sqrt(1 + precision * spread**2)
                 - spread * (intercept - precision * centre) / sqrt(1 + precision * spread**2)

Zero precision is the non-centred form, and a large one the centred form. The map is a bijection
for any values, so a poor fit costs speed and nothing else.

The density takes all precisions and then all intercepts as its settings. Its report ends with all
centres, spreads, noises, and slopes of the noise's log prior.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from jigo.mcmc.estimators import conditional_precision, partly_centred, regression_point
from jigo.mcmc.integrator import evaluate
from jigo.mcmc.simd import call, compiled, make_callable
from jigo.mcmc.workspace import Workspace

make_callable(conditional_precision, partly_centred, regression_point)


@compiled
def _return_to(memory: Any, layout: Workspace, point: int, count: int, draw: np.ndarray) -> None:
    """A draw is a position, followed by the values of any parameters that it was conditioned on."""
    for i in range(layout.dimension):
        memory[point + i] = draw[i]
    for i in range(len(draw) - layout.dimension):
        memory[layout.settings + 2 * count + i] = draw[layout.dimension + i]


@compiled
def _report(
    memory: Any, layout: Workspace, point: int, maps: np.ndarray, draws: np.ndarray, t: int
) -> None:
    each = len(draws) // len(maps)
    if t % each == 0:
        for j in range(maps.shape[1]):
            memory[layout.settings + j] = maps[t // each, j]
    _return_to(memory, layout, point, maps.shape[1] // 2, draws[t])
    call(layout.report, memory, point, layout.settings, layout.reported, layout.scratch)


@compiled
def refit_effects(
    memory: Any,
    layout: Workspace,
    point: int,
    coordinates: np.ndarray,
    table: int,
    maps: np.ndarray,
    positions: np.ndarray,
    gradients: np.ndarray,
) -> None:
    """Fit the map to these draws, and rewrite them and their gradients in its coordinates.

    `table` is where the centres start in the report. `point` is used as working space. The draws
    come in equal runs, one for each row of `maps`, which has the settings that they were made in.
    """
    count = len(coordinates)
    centres, spreads, noises, slopes = table, table + count, table + 2 * count, table + 3 * count
    # Weighted running means of the effect and the pull, and their sums of products.
    weights, effects, pulls = np.zeros(count), np.zeros(count), np.zeros(count)
    squares, products, strengths = np.zeros(count), np.zeros(count), np.zeros(count)
    for t in range(len(positions)):
        _report(memory, layout, point, maps, positions, t)
        for j in range(count):
            centre, spread, noise = memory[centres + j], memory[spreads + j], memory[noises + j]
            gradient, present = gradients[t, coordinates[j]], memory[layout.settings + j]
            effect, pull, weight = regression_point(
                centre, spread, noise, memory[slopes + j], gradient, present
            )
            if weight > 0:
                weights[j] += weight
                away = effect - effects[j]
                effects[j] += weight / weights[j] * away
                surprise = pull - pulls[j]
                pulls[j] += weight / weights[j] * surprise
                strengths[j] += weight * surprise * (pull - pulls[j])
                squares[j] += weight * away * (effect - effects[j])
                products[j] += weight * away * (pull - pulls[j])
    precisions, intercepts = squares, products
    for j in range(count):
        precision = conditional_precision(weights[j], squares[j], products[j], strengths[j])
        intercept = pulls[j] + precision * effects[j]
        if not math.isfinite(intercept):
            precision, intercept = memory[layout.settings + j], memory[layout.settings + count + j]
        precisions[j], intercepts[j] = (precision, intercept) if precision > 0 else (0.0, 0.0)

    for t in range(len(positions)):
        _report(memory, layout, point, maps, positions, t)
        for j in range(count):
            positions[t, coordinates[j]] = partly_centred(
                memory[centres + j],
                memory[spreads + j],
                memory[noises + j],
                precisions[j],
                intercepts[j],
            )
    for j in range(count):
        memory[layout.settings + j], memory[layout.settings + count + j] = (
            precisions[j],
            intercepts[j],
        )
    for t in range(len(positions)):
        _return_to(memory, layout, point, count, positions[t])
        evaluate(memory, layout, 0, point)
        for i in range(layout.dimension):
            gradients[t, i] = memory[point + layout.gradient + i]
