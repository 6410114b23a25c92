"""What `optimize`, `laplace`, `variational` and `smc` have in common."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import numpy as np

from jigo.approximations.evaluation import Evaluator, LogDensity, find_starts
from jigo.approximations.modes import Landscape, Mode
from jigo.compiler import Kernel
from jigo.errors import ModelError, require_count
from jigo.inference.machine import single_threaded_blas
from jigo.modelling.density import Density
from jigo.modelling.starts import no_start
from jigo.posterior.convergence import name_some

_KERNELS: weakref.WeakKeyDictionary[Density, dict[Hashable, Kernel]] = weakref.WeakKeyDictionary()


def kept(density: Density, key: Hashable, build: Callable[[], Kernel]) -> Kernel:
    """A kernel that is built on first use, and lives as long as the density."""
    kernels = _KERNELS.setdefault(density, {})
    if key not in kernels:
        kernels[key] = build()
    return kernels[key]


@contextlib.contextmanager
def fitting(seed: int | None) -> Iterator[np.random.Generator]:
    """The setting of a fit. Overflow far from the mode is routine, and each method checks for it."""
    require_count("seed", 0 if seed is None else seed, 0)
    with single_threaded_blas(), np.errstate(all="ignore"):
        yield np.random.default_rng(seed)


def starts(density: Density, target: LogDensity, count: int, rng: np.random.Generator) -> Any:
    found = find_starts(target, density.region, count, rng)
    if not len(found):
        raise no_start(density.program, density.values(density.region[0] + 0.1 * density.region[1]))
    return found


def reported(density: Density, positions: np.ndarray, settings: Any = ()) -> np.ndarray:
    """The values of all parameters, end to end, for each position."""
    size = sum(site.node.size for site in density.parameters)
    return Evaluator(density.report, settings).outputs(positions)[:, 1 : 1 + size]


def landscape(density: Density, target: LogDensity, settings: Any = ()) -> Landscape:
    # Only the log and logit scales of a variable with bounds give the Jacobian a slope.
    jacobian = kept(
        density, "jacobian", lambda: density.compile(lambda at: at.log_jacobian, gradient=True)
    )
    bounded = Evaluator(jacobian)(density.region[:1] + 0.123)[1][0] != 0
    return Landscape(target, bounded, lambda positions: reported(density, positions, settings))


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
