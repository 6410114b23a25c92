"""What `optimize`, `laplace`, `variational` and `smc` have in common."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from jigo.approximations import (
    BatchEvaluator,
    CentringFit,
    LogDensity,
    Mode,
    Objective,
    find_starts,
)
from jigo.compiler import Kernel, trace
from jigo.errors import ModelError, name_some
from jigo.modelling import Model
from jigo.passes import Density
from jigo.runtime import (
    generator,
    require_count,
    require_memory,
    single_threaded_blas,
    usable_cores,
)


def differentiated(
    density: Density, function: Callable[..., Any], extras: Sequence[tuple[int, ...]] = ()
) -> Kernel:
    """A kernel for `function(point, free, *extras)` and its gradient.

    `free` holds the unconstrained arrays. The extras, of these shapes, are the first settings.
    """
    count, given = len(density.shapes), len(density.shapes) + len(extras)
    settings = [site.shape for site in density.parameters if site.name in density.effects] * 2

    def of_arrays(*arrays: Any) -> Any:
        free = arrays[:count]
        return function(density.at(free, arrays[given:]), free, *arrays[count:given])

    target = jax.value_and_grad(of_arrays, range(count))
    return Kernel(
        trace(target, [*density.shapes, *extras, *settings]), count, device=density.device
    )


def require_sizes(model: Model, draws: int, chains: int, cores: int | None, copies: int) -> int:
    """Check the settings of a method that holds `copies` of its draws, and return the cores."""
    require_count("draws", draws)
    require_count("chains", chains)
    size = model.program.size
    require_memory(
        copies * int(chains) * int(draws) * size,
        f"{chains:,} chains of {draws:,} draws of {size:,} parameters",
        "Take fewer draws or chains.",
    )
    return usable_cores(cores)


def require_restarts(model: Model, restarts: int) -> None:
    """Check the setting of a method that climbs to a mode, and keeps a history of its steps."""
    require_count("restarts", restarts, 0)
    size = model.program.size
    require_memory(
        (120 + 8 * int(restarts)) * size,
        f"{1 + restarts:,} climbs in {size:,} parameters",
        "Lower restarts, or check the shapes of the parameters.",
    )


@contextlib.contextmanager
def fitting(seed: int | None) -> Iterator[np.random.Generator]:
    """The setting of a fit. Overflow is routine far from the mode, and each method checks."""
    with single_threaded_blas(), np.errstate(all="ignore"):
        yield generator(seed)


def starts(density: Density, target: LogDensity, count: int, rng: np.random.Generator) -> Any:
    found = find_starts(target, density.region, count, rng)
    if not len(found):
        raise density.no_start()
    return found


def reported(density: Density, report: BatchEvaluator, positions: np.ndarray) -> np.ndarray:
    """The values of all parameters, end to end, for each position."""
    return report.outputs(positions)[:, 1 : 1 + density.size]


def draws_at(
    density: Density,
    report: BatchEvaluator,
    positions: np.ndarray,
    chains: int,
    rng: np.random.Generator | None,
) -> dict[str, np.ndarray]:
    """Every parameter by chain and draw. With no `rng`, discrete ones are at their likeliest."""
    values = density.complete(density.split(reported(density, report, positions)), rng)
    return {name: x.reshape(chains, len(x) // chains, *x.shape[1:]) for name, x in values.items()}


def effects(density: Density, report: BatchEvaluator, *users: BatchEvaluator) -> CentringFit:
    columns = np.cumsum([1, *(site.node.size for site in density.parameters)])
    means = [
        (int(np.searchsorted(density.owners, k)), columns[k])
        for k, site in enumerate(density.parameters)
        if site.name in density.standardised and site.name not in density.effects
    ]
    return CentringFit(density.effect_coordinates, means, report, users)


def bounded(density: Density) -> np.ndarray:
    """Which coordinates are on a log or logit scale."""
    # Only those give the Jacobian a slope.
    jacobian = density.cache.get(
        "jacobian", lambda: density.compile(lambda at: at.log_jacobian, gradient=True)
    )
    return BatchEvaluator(jacobian)(density.region[:1] + 0.123)[1][0] != 0


def objective(density: Density, target: LogDensity, report: BatchEvaluator) -> Objective:
    return Objective(target, bounded(density), functools.partial(reported, density, report))


def blamed(density: Density, blame: np.ndarray) -> str:
    """The names of the parameters whose coordinates take most of the blame."""
    worst = np.zeros(len(density.parameters))
    np.maximum.at(worst, density.owners, np.nan_to_num(blame, nan=np.inf))
    order = [k for k in np.argsort(-worst, kind="stable") if 10 * worst[k] >= worst.max()]
    return name_some([f"'{density.parameters[k].name}'" for k in order])


def require_finite(density: Density, mode: Mode, what: str) -> None:
    """Refuse a mode of `what` that is not one."""
    names = blamed(density, mode.blame)
    if mode.kind == "spike":
        raise ModelError(
            f"There is no finite optimum: {what} grows without limit as {names} runs to the edge "
            "of its range, from every start. That happens when a scale can shrink to 0, as in a "
            "hierarchy or in a mixture component on one point. Give it a prior that vanishes "
            "there, such as jg.LogNormal or jg.InverseGamma, or use jg.sample."
        )
    if mode.kind == "escape":
        raise ModelError(
            f"There is no finite optimum: {what} keeps rising as {names} goes to infinity. That "
            "happens when a predictor separates the outcomes perfectly, or the data set no upper "
            "limit. Give it a proper prior, such as jg.Normal(0, 2.5), and leave the prior in."
        )
