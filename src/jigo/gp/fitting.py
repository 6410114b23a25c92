"""Maximising the marginal likelihood, and choosing the solver.

Restarts are what find the best mode, and they would multiply the cost. So they run on a few
hundred rows, and only the best of them climbs a ladder of larger subsets to the whole data. Each
rung hands its curvature to the next, which then needs few of its costlier steps.
"""

import itertools
import warnings
from collections.abc import Iterable

import numpy as np

from jigo.errors import ConvergenceWarning, ModelError
from jigo.gp import averaging, periods
from jigo.gp.kernel import Kernel
from jigo.gp.lbfgs import MOST_STEPS, Maximum, curvature
from jigo.gp.objective import Data, Fit, Objective
from jigo.gp.search_space import Space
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
#: The last rung of the ladder has this many times the rows of the one before.
_RUNG = 5
_CLUSTERS = 5
#: An input or a term that fewer rows than this show no sign of gets another chance on more.
_FEW_ROWS = 2_000
#: Tolerances on the log likelihood, on the way and at the end.
_ROUGH, _FINE = 3e-2, 1e-4
#: Differences of log likelihood within which two maxima are one, and beyond which one is dropped.
_SAME, _HOPELESS = 0.1, 20.0


def fit(
    space: Space, data: Data, solver: Solver | None, restarts: int | None, rng: np.random.Generator
) -> Fit:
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

    def on(rows: int, solver: Solver) -> Objective:
        return Objective(space, _subset(data, rows, rng), solver, point, seed)

    def best_for_all_rows() -> Objective:
        whole = on(len(data.y), chosen)
        if solver is not None or not chosen.approximate:
            return whole
        # Both fall short of the exact likelihood, so the higher is the closer.
        rivals = whole, on(len(data.y), SGPR())
        return max(rivals, key=lambda rival: rival.condition(point).conditioned.log_evidence)

    # One row says nothing about a variance, and its likelihood has no maximum.
    if restarts is None or not len(point) or len(data.y) == 1:
        return best_for_all_rows().condition(point)

    sizes = _ladder(len(data.y), chosen)
    objective = on(sizes[0], chosen if isinstance(chosen, StateSpace) else Exact())
    with objective.threads():
        gradient = objective(point)[1]
    if not np.isfinite(gradient).all():
        raise ModelError(
            f"The kernel {space.process(point).kernel} has a gradient that is not finite. "
            "A square root of a distance has none at zero: use Stationary.distance for it."
        )
    with objective.threads():
        summit = _search(objective, data, restarts, rng)
    point, rival = summit.point, _rival(objective, summit) if sizes[0] < len(data.y) else None
    # A periodic kernel's number of states depends on its fitted length scale.
    chosen = solver or _first_choice(space.process(point).kernel, data.X)
    sizes = _ladder(len(data.y), chosen)
    for rung, (below, rows) in enumerate(itertools.pairwise(sizes), start=2):
        last = rung == len(sizes)
        point = space.revived(point) if below < min(rows, _FEW_ROWS) else point
        with objective.threads():
            guess = curvature(objective, point, space.bounds) * (rows / below)
        if last:
            objective = best_for_all_rows()
            chosen = objective.solver
        if len(objective.data.y) != rows or objective.solver is not chosen:
            objective = on(rows, chosen)
        summit = objective.maximise(point, _FINE if last else _ROUGH, guess)
        if rival is not None:
            other = objective.maximise(space.revived(rival), _FINE if last else _ROUGH)
            summit, rival = max(summit, other, key=lambda found: found.value), None
            objective.replan(summit.point)
        if rows > below and (longer := periods.try_subharmonics(objective, summit)) is not summit:
            summit = objective.maximise(longer.point, _FINE if last else _ROUGH)
        point = summit.point
    if not summit.converged:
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


def _search(objective: Objective, data: Data, restarts: int, rng: np.random.Generator) -> Maximum:
    """The best of the first start, the restarts and the candidates for each period."""
    space = objective.space

    def highest(starts: Iterable[np.ndarray], *found: Maximum) -> Maximum:
        summits = (objective.maximise(start, _ROUGH) for start in starts)
        return max((*found, *summits), key=lambda summit: summit.value)

    best = highest(space.first_starts(np.zeros(len(space.bounds))))
    best = periods.try_peaks(objective, best, data)
    best = highest(space.restarts(restarts, best.point, rng), best)
    best = periods.try_multiples(objective, best)
    # Once one period is right, the periodogram without it may show another.
    if len(space.periods) > 1 and (found := periods.try_peaks(objective, best, data)) is not best:
        return periods.try_multiples(objective, found)
    return best


def _rival(objective: Objective, best: Maximum) -> np.ndarray | None:
    """The first start's maximum, if it is not the best and terms can trade their length scales.

    A subset may rank two such maxima the other way from all the rows, so both go up a rung.
    """
    space = objective.space
    if sum(entry.role == "length" for entry, _ in space.coordinates) < 2:
        return None
    first = objective.maximise(space.with_periods_of(best.point), _ROUGH)
    return first.point if _SAME < best.value - first.value < _HOPELESS else None


def _first_choice(kernel: Kernel, X: np.ndarray) -> Solver:
    if StateSpace.suits(kernel, X):
        return StateSpace()
    few = len(X) <= MOST_EXACT_ROWS
    most_states = len(X) // _ROWS_FOR_EACH_STATE if few else _MOST_STATES
    if len(X) > _FASTER_EXACT_ROWS and BlockKalman.suits(kernel, X, most_states):
        return BlockKalman()
    return Exact() if few else Vecchia()


def _ladder(rows: int, solver: Solver) -> list[int]:
    """The rows on each rung, from that of the restarts to the last. There are at least two."""
    least = _RESTART_ROWS_IN_ONE_DIMENSION if isinstance(solver, StateSpace) else _RESTART_ROWS
    rows = rows if isinstance(solver, Exact | StateSpace) else min(rows, MOST_FITTED_ROWS)
    if rows <= 1.5 * least:
        return [rows, rows]
    return [least, rows // _RUNG, rows] if rows // _RUNG >= 2 * least else [least, rows]


def _subset(data: Data, size: int, rng: np.random.Generator) -> Data:
    """Half in a few tight clusters, which show short length scales, and half at random."""
    if size >= len(data.y):
        return data
    spread = data.X.std(axis=0)
    scaled = data.X / np.where(spread > 0, spread, 1.0)
    priority, each = rng.random(len(scaled)), size // (2 * _CLUSTERS)
    for centre in scaled[rng.choice(len(scaled), _CLUSTERS)]:
        priority[np.argpartition(np.square(scaled - centre).sum(axis=1), each)[:each]] = -1
    rows = np.sort(np.argpartition(priority, size)[:size])
    return Data(*(array[rows] for array in data))
