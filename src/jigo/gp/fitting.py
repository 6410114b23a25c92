"""Maximising the marginal likelihood, and choosing the solver.

The search runs in stages on growing subsets of the rows. Restarts use only the first, of a few
hundred rows. Each later stage starts at the last maximum, preconditioned by the Hessian there.
"""

import itertools
import warnings
from collections.abc import Iterable

import numpy as np

from jigo.errors import ConvergenceWarning, ModelError
from jigo.gp import averaging, period_search
from jigo.gp.kernel import Kernel
from jigo.gp.lbfgs import MOST_STEPS, Maximum, curvature
from jigo.gp.objective import FittedGP, MarginalLikelihood, TrainingData
from jigo.gp.search_space import SearchSpace
from jigo.gp.solvers import SGPR, BlockKalman, Exact, Solver, StateSpace, Vecchia
from jigo.runtime import require_memory

#: With more rows than this, "auto" leaves the exact solver for an approximation.
MOST_EXACT_ROWS = 5_000
#: Up to this many rows, and this many for each state, it is also faster than the block filter.
_FASTER_EXACT_ROWS, _ROWS_FOR_EACH_STATE = 1_000, 10
#: "auto" gives the block filter no more states than this, which leaves a fit room to add some.
_MOST_STATES = 500
#: The hyperparameters are fitted on at most this many rows, except by the exact and the unrolled
#: state-space solver. Predictions use them all.
MOST_FITTED_ROWS = 100_000
#: The rows that restarts use, with the exact and with the state-space solver.
_RESTART_ROWS, _RESTART_ROWS_IN_ONE_DIMENSION = 300, 10_000
#: The last stage has this many times the rows of the one before.
_GROWTH = 5
_CLUSTERS = 5
#: After a stage with fewer rows than this, inputs and terms that vanished are restarted.
_FEW_ROWS = 2_000
#: Tolerances on the log likelihood, on the way and at the end.
_ROUGH, _FINE = 3e-2, 1e-4
#: Differences of log likelihood within which two maxima are one, and beyond which one is dropped.
_SAME, _FAR_BEHIND = 0.1, 20.0


def fit(
    space: SearchSpace,
    data: TrainingData,
    solver: Solver | None,
    restarts: int | None,
    rng: np.random.Generator,
) -> FittedGP:
    """Condition on the data, after a search unless `restarts` is None. No solver means "auto"."""
    point, seed = np.zeros(len(space.bounds)), int(rng.integers(2**32))
    chosen = solver or _first_choice(space.process(point).kernel, data.X)
    require_memory(
        chosen.memory(len(data.y)),
        f"The solver {chosen} on {len(data.y):,} rows",
        'Use solver="auto", or fewer rows.',
    )

    if isinstance(solver, BlockKalman):
        # A kernel that it cannot take is refused before the search.
        solver.plan(space.process(point).kernel, data.X, rng)

    def on(rows: int, solver: Solver) -> MarginalLikelihood:
        return MarginalLikelihood(space, _subset(data, rows, rng), solver, point, seed)

    def best_for_all_rows() -> MarginalLikelihood:
        whole = on(len(data.y), chosen)
        if solver is not None or not chosen.approximate:
            return whole
        # Both tend to underestimate the exact likelihood, so the higher is the closer.
        candidates = whole, on(len(data.y), SGPR())
        return max(candidates, key=lambda one: one.condition(point).conditioned.log_evidence)

    # One row says nothing about a variance, and its likelihood has no maximum.
    if restarts is None or not len(point) or len(data.y) == 1:
        return best_for_all_rows().condition(point)

    sizes = _stage_sizes(len(data.y), chosen)
    objective = on(sizes[0], chosen if isinstance(chosen, StateSpace) else Exact())
    with objective.threads():
        gradient = objective(point)[1]
    if not np.isfinite(gradient).all():
        raise ModelError(
            f"The kernel {space.process(point).kernel} has a gradient that is not finite. "
            "A square root of a distance has none at zero: use Stationary.distance for it."
        )
    with objective.threads():
        maximum = _search(objective, data, restarts, rng)
    point, other_mode = (
        maximum.point,
        _second_mode(objective, maximum) if sizes[0] < len(data.y) else None,
    )
    # A periodic kernel's number of states depends on its fitted length scale.
    chosen = solver or _first_choice(space.process(point).kernel, data.X)
    sizes = _stage_sizes(len(data.y), chosen)
    for stage, (below, rows) in enumerate(itertools.pairwise(sizes), start=2):
        last = stage == len(sizes)
        point = space.off_plateaus(point) if below < min(rows, _FEW_ROWS) else point
        with objective.threads():
            guess = curvature(objective, point, space.bounds) * (rows / below)
        if last:
            objective = best_for_all_rows()
            chosen = objective.solver
        if len(objective.data.y) != rows or objective.solver is not chosen:
            objective = on(rows, chosen)
        maximum = objective.maximise(point, _FINE if last else _ROUGH, guess)
        if other_mode is not None:
            other = objective.maximise(space.off_plateaus(other_mode), _FINE if last else _ROUGH)
            maximum, other_mode = max(maximum, other, key=lambda found: found.value), None
            objective.replan(maximum.point)
        if (
            rows > below
            and (longer := period_search.try_subharmonics(objective, maximum)) is not maximum
        ):
            maximum = objective.maximise(longer.point, _FINE if last else _ROUGH)
        point = maximum.point
    if not maximum.converged:
        warnings.warn(
            f"The marginal likelihood was still rising after {MOST_STEPS} steps, at "
            f"{space.process(point).kernel}. Fit again from that kernel, or hold some of its "
            "hyperparameters with Fixed.",
            ConvergenceWarning,
            stacklevel=4,
        )
    best = (objective if rows == len(data.y) else on(len(data.y), chosen)).condition(point)
    if chosen.approximate or not (count := averaging.draw_count(space, data.y)):
        return best
    draws = averaging.draw(space, data, point, count, np.random.default_rng(seed))
    mean, log_evidence = best.process.mean, best.conditioned.log_evidence
    return best._replace(conditioned=averaging.condition(draws, data, mean, log_evidence))


def _search(
    objective: MarginalLikelihood, data: TrainingData, restarts: int, rng: np.random.Generator
) -> Maximum:
    """The best of the first start, the restarts and the candidates for each period."""
    space = objective.space

    def highest(starts: Iterable[np.ndarray], *found: Maximum) -> Maximum:
        maxima = (objective.maximise(start, _ROUGH) for start in starts)
        return max((*found, *maxima), key=lambda maximum: maximum.value)

    best = highest(space.first_starts(np.zeros(len(space.bounds))))
    best = period_search.try_peaks(objective, best, data)
    best = highest(space.restarts(restarts, best.point, rng), best)
    best = period_search.try_multiples(objective, best)
    # Once one period is right, the periodogram without it may show another.
    if (
        len(space.periods) > 1
        and (found := period_search.try_peaks(objective, best, data)) is not best
    ):
        return period_search.try_multiples(objective, found)
    return best


def _second_mode(objective: MarginalLikelihood, best: Maximum) -> np.ndarray | None:
    """The first start's maximum, if it is not the best and terms can trade their length scales.

    A subset may rank two such maxima the other way from all the rows, so both go to the next stage.
    """
    space = objective.space
    if sum(entry.role == "length" for entry, _ in space.coordinates) < 2:
        return None
    first = objective.maximise(space.with_periods_of(best.point), _ROUGH)
    return first.point if _SAME < best.value - first.value < _FAR_BEHIND else None


def _first_choice(kernel: Kernel, X: np.ndarray) -> Solver:
    if StateSpace.suits(kernel, X):
        return StateSpace()
    few = len(X) <= MOST_EXACT_ROWS
    most_states = len(X) // _ROWS_FOR_EACH_STATE if few else _MOST_STATES
    if len(X) > _FASTER_EXACT_ROWS and BlockKalman.suits(kernel, X, most_states):
        return BlockKalman()
    return Exact() if few else Vecchia()


def _stage_sizes(rows: int, solver: Solver) -> list[int]:
    """The number of rows in each stage. There are at least two stages."""
    least = _RESTART_ROWS_IN_ONE_DIMENSION if isinstance(solver, StateSpace) else _RESTART_ROWS
    rows = rows if isinstance(solver, Exact | StateSpace) else min(rows, MOST_FITTED_ROWS)
    if rows <= 1.5 * least:
        return [rows, rows]
    return [least, rows // _GROWTH, rows] if rows // _GROWTH >= 2 * least else [least, rows]


def _subset(data: TrainingData, size: int, rng: np.random.Generator) -> TrainingData:
    """Half in a few tight clusters, which show short length scales, and half at random."""
    if size >= len(data.y):
        return data
    spread = data.X.std(axis=0)
    scaled = data.X / np.where(spread > 0, spread, 1.0)
    priority, each = rng.random(len(scaled)), size // (2 * _CLUSTERS)
    for centre in scaled[rng.choice(len(scaled), _CLUSTERS)]:
        priority[np.argpartition(np.square(scaled - centre).sum(axis=1), each)[:each]] = -1
    rows = np.sort(np.argpartition(priority, size)[:size])
    return TrainingData(*(array[rows] for array in data))
