"""What `optimize`, `laplace`, `variational` and `smc` share: a density at batches of positions."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence

import jax
import numpy as np

from jigo._typing import Array, Shape
from jigo.approximations import BatchEvaluator, CentringFit, Mode, ModeFinder, find_starts, usable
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


class BatchDensity:
    """Evaluators for one fit. Positions are rows of unconstrained coordinates.

    Attributes:
        target: the value and gradient of `kernel`, which is by default the log posterior density.
        report: the parameters' values, and what the centring fit needs.
    """

    def __init__(self, density: Density, cores: int = 1, kernel: Kernel | None = None) -> None:
        self.density, self.report = density, BatchEvaluator(density.report)
        self.target = BatchEvaluator(kernel or density.posterior, cores)

    def starts(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Up to `count` positions with a finite value and gradient, the first near the centre."""
        centre, half_width = self.density.region

        def valid(attempt: int, width: float) -> np.ndarray:
            noise = rng.uniform(-1, 1, (max(count, 4), len(centre)))
            # The exact centre is often a saddle, by the symmetry of a mixture or a product.
            noise[0] *= 1 if attempt else 0.1
            positions = centre + width * half_width * noise
            return positions[usable(*self.target(positions))]

        if not (found := find_starts(valid, count, attempts=100)):
            raise self.density.no_start()
        return np.array(found)

    def values(self, positions: np.ndarray) -> np.ndarray:
        """The values of the continuous parameters, end to end, for each position."""
        return self.report.outputs(positions)[:, 1 : 1 + self.density.size]

    def draws(
        self, positions: np.ndarray, chains: int, rng: np.random.Generator | None
    ) -> dict[str, np.ndarray]:
        """Every parameter by chain and draw. With no `rng`, summed ones are at their mode."""
        values = self.density.complete(self.density.split(self.values(positions)), rng)
        return {k: x.reshape(chains, len(x) // chains, *x.shape[1:]) for k, x in values.items()}

    def centring(self, *others: BatchEvaluator) -> CentringFit:
        """The fit that sets the centring of `target`, `report` and `others` together."""
        density = self.density
        columns = np.cumsum([1, *(site.node.size for site in density.parameters)])
        means = [
            (int(np.searchsorted(density.owners, k)), columns[k])
            for k, site in enumerate(density.parameters)
            if site.name in density.standardised and site.name not in density.effects
        ]
        return CentringFit(density.effect_coordinates, means, self.report, [self.target, *others])

    def bounded(self) -> np.ndarray:
        """Which coordinates are on a log or logit scale: those that give the Jacobian a slope."""
        density = self.density
        jacobian = density.cache.get(
            "jacobian", lambda: density.compile(lambda at: at.log_jacobian, gradient=True)
        )
        return BatchEvaluator(jacobian)(density.region[:1] + 0.123)[1][0] != 0

    def names(self, blame: np.ndarray) -> str:
        """The parameters whose coordinates have at least a tenth of the largest `blame`."""
        sites = self.density.parameters
        worst = np.zeros(len(sites))
        np.maximum.at(worst, self.density.owners, np.nan_to_num(blame, nan=np.inf))
        order = [k for k in np.argsort(-worst, kind="stable") if 10 * worst[k] >= worst.max()]
        return name_some([f"'{sites[k].name}'" for k in order])

    def mode(self, starts: np.ndarray, what: str) -> Mode:
        """The highest mode of `target`, which an error calls `what` if it has no finite one."""
        mode = ModeFinder(self.target, self.bounded(), self.values).best(starts)
        if mode.kind == "spike":
            raise ModelError(
                f"There is no finite optimum: {what} grows without limit as "
                f"{self.names(mode.blame)} runs to the edge of its range, from every start. That "
                "happens when a scale can shrink to 0, as in a hierarchy or in a mixture component "
                "on one point. Give it a prior that vanishes there, such as jg.LogNormal or "
                "jg.InverseGamma, or use jg.sample."
            )
        if mode.kind == "escape":
            raise ModelError(
                f"There is no finite optimum: {what} keeps rising as {self.names(mode.blame)} goes "
                "to infinity. That happens when a predictor separates the outcomes perfectly, or "
                "the data set no upper limit. Give it a proper prior, such as jg.Normal(0, 2.5), "
                "and leave the prior in."
            )
        return mode


def differentiated(
    density: Density, function: Callable[..., Array], extras: Sequence[Shape] = ()
) -> Kernel:
    """A kernel for `function(point, free, *extras)` and its gradient.

    `free` holds the unconstrained arrays. The extras, of these shapes, are the first settings.
    """
    count, given = len(density.shapes), len(density.shapes) + len(extras)

    def of_arrays(*arrays: jax.Array) -> Array:
        free = arrays[:count]
        return function(density.at(free, arrays[given:]), free, *arrays[count:given])

    shapes = [*density.shapes, *extras, *density.setting_shapes]
    program = trace(jax.value_and_grad(of_arrays, range(count)), shapes)
    return Kernel(program, count, device=density.device)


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
    """Check `restarts`, and that the optimiser's history fits in memory."""
    require_count("restarts", restarts, 0)
    size = model.program.size
    require_memory(
        (120 + 8 * int(restarts)) * size,
        f"{1 + restarts:,} climbs in {size:,} parameters",
        "Lower restarts, or check the shapes of the parameters.",
    )


@contextlib.contextmanager
def fitting(seed: int | None) -> Iterator[np.random.Generator]:
    """A fit's generator. Overflow is silenced: it is routine far from the mode, and checked."""
    with single_threaded_blas(), np.errstate(all="ignore"):
        yield generator(seed)
