"""A Gaussian process with normal noise as a distribution, with the function integrated out."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import jax.numpy as jnp
import numpy as np

from ..distributions import Distribution, MultivariateNormal, ops, supports
from ..distributions.fields import as_array, parameter, setting
from ..distributions.ops import Array, Shape
from ..errors import ModelError
from ..memory import require_memory
from ..modelling.primitives import recording
from ..modelling.sites import Observation
from .covariance import Covariance
from .inputs import as_points, as_variances
from .kernel import Kernel, Structure, ready
from .solvers.base import Observations, with_jitter
from .solvers.exact import Exact
from .solvers.markov import System
from .solvers.state_space import Ordering, StateSpace


@dataclass(frozen=True, eq=False)
class Design:
    """What is known beforehand: the inputs, of which the first have the outcomes `seen`."""

    structure: Structure
    X: np.ndarray
    seen: np.ndarray
    #: Where the hyperparameters that must be positive lie in the vector of them all.
    positive: np.ndarray

    @functools.cached_property
    def solver(self) -> Exact | StateSpace:
        kernel = self.structure.build(np.ones(self.structure.size))
        return StateSpace() if StateSpace.suits(kernel, self.X) else Exact()

    def __repr__(self) -> str:
        return f"<{len(self.X) - len(self.seen)} points>"


class Marginal(Distribution):
    """The outcomes at the rows of X, where y = mean + f(X) + noise and f has the given kernel.

    The kernel's hyperparameters, `noise_variance` and `mean` may come from `jg.param`, and the
    last two may have a value for each row. X must be data. With one input and a sum of Matérn
    kernels the density takes O(n) operations, and otherwise O(n³).

    `post.predict` with new inputs draws the outcomes there, given those of the fit.
    """

    design = setting()
    hyperparameters = parameter(supports.real_vector)
    noise_variance = parameter(supports.real_vector)
    loc = parameter(supports.real_vector)
    support = supports.real_vector

    def __init__(self, kernel: Kernel, X: Any, noise_variance: Any = 0.0, mean: Any = 0.0) -> None:
        points = as_points(X, "Marginal: X", known=True)
        kernel = ready(kernel, X, points.shape[1])
        structure, vector = kernel.flatten()
        positive = [
            role != "origin"
            for part in kernel.parts
            for _, role, value in part.declared()
            for _ in range(np.size(value))
        ]
        self.initialise(
            design=Design(structure, points, np.zeros(0), np.flatnonzero(positive)),
            hyperparameters=vector,
            noise_variance=_per_row(noise_variance, len(points), "noise_variance"),
            loc=_per_row(mean, len(points), "mean"),
        )

    def conditional(self, X: Any, y: Any, noise_variance: Any = 0.0, mean: Any = None) -> Self:
        """The distribution of mean + f at the rows of a new X, given the outcomes y at the old.

        Add `noise_variance` for that of new observations. `mean` is the prior mean at the new
        rows, and is needed only if it is not constant. Missing outcomes are left out.
        """
        design, label = self.design, "Marginal.conditional"
        new, y = as_points(X, f"{label}: X", design.X.shape[1], known=True), as_array(y, "y")
        if ops.traced(y) or y.shape != self.event_shape:
            raise ModelError(
                f"{label}: y has shape {y.shape}, but it must be the data for the "
                f"{self.event_shape[0]} old inputs."
            )
        if mean is None and self.loc.shape[-1] > 1:
            raise ModelError(f"{label}: the mean varies by row, so give mean= for the new rows.")
        outcomes = np.concatenate([design.seen, y])
        kept = np.flatnonzero(~np.isnan(outcomes))

        def joined(old: Array, given: Any, name: str) -> Array:
            later = ops.broadcast_to(_per_row(given, len(new), name), (len(new),))
            return ops.concatenate([ops.broadcast_to(old, outcomes.shape)[kept], later])

        return self.replace(
            design=replace(design, X=np.concatenate([design.X[kept], new]), seen=outcomes[kept]),
            noise_variance=joined(self.noise_variance, noise_variance, "noise_variance"),
            loc=joined(self.loc, self.loc if mean is None else mean, "mean"),
        )

    def sized(self, shape: Shape) -> Self:
        """In a prediction, this distribution given the outcomes of the fit."""
        site, new = _fitted_observation(), self.design
        if site is None or len(new.seen) or site.distribution.design.structure != new.structure:
            return self
        old, noise = site.distribution, self.noise_variance
        varies = max(old.loc.shape + old.noise_variance.shape + self.loc.shape + noise.shape) > 1
        if len(old.design.seen) or (varies and not np.array_equal(old.design.X, new.X)):
            raise ModelError(
                f"'{site.name}' has a mean or noise for each row, so its inputs must stay. "
                "Give the model an argument for new inputs, and when it is not None, write "
                "jg.observe('f', marginal.conditional(new, y, mean=mean_at_new))."
            )
        if (kernel := new.structure.build(self.hyperparameters)).has_white:
            noise = noise + kernel.whites(new.X)
        return self.replace(design=old.design).conditional(new.X, site.value, noise, self.loc)

    @property
    def event_shape(self) -> Shape:
        return (len(self.design.X) - len(self.design.seen),)

    def valid(self) -> Array:
        positive = ops.all(self.hyperparameters[..., self.design.positive] > 0)
        return positive & ops.all(self.noise_variance >= 0) & super().valid()

    def log_density(self, x: Array) -> Array:
        return self.log_density_with_gaps(x, np.ones(self.event_shape, bool))

    def log_density_with_gaps(self, x: Array, present: Array) -> Array:
        """The log density of the elements of x where `present` is true."""
        arguments = self.hyperparameters, self.noise_variance, self.loc, x, present
        if all(argument.ndim == 1 for argument in arguments):
            return self._given_seen(*arguments)
        return jnp.vectorize(self._given_seen, signature="(p),(a),(b),(n),(n)->()")(*arguments)

    def draw(self, rng: np.random.Generator, shape: Shape) -> np.ndarray:
        """A draw from the prior, moved by the mean of what it misses the seen outcomes by."""
        design, count = self.design, len(self.design.seen)
        draws = rng.standard_normal((*shape, len(design.X)))
        plan: Any = None
        for index, covariance, noise, loc in self._members(shape):
            plan = design.solver.plan(covariance.kernel, design.X, rng) if plan is None else plan
            standard = Observations(design.X, draws[index], noise)
            draws[index] = loc + with_jitter(design.solver.draw, plan, covariance, standard)[0]
            if count:
                missed = self._condition(covariance, design.seen - draws[index][:count], noise)
                draws[index][count:] += missed.mean(design.X[count:])
        return draws[..., count:]

    def moments(self) -> tuple[Array, Array]:
        count, X = len(self.design.seen), self.design.X
        mean, variance = np.empty((2, *self.batch_shape, *self.event_shape))
        for index, covariance, noise, loc in self._members(self.batch_shape):
            found = 0.0, covariance.diagonal(X[count:])
            if count:
                residual = self.design.seen - loc[:count]
                found = self._condition(covariance, residual, noise).moments(X[count:])
            mean[index], variance[index] = found[0] + loc[count:], found[1] + noise[count:]
        return mean, variance

    def _members(self, shape: Shape) -> Iterator[tuple[Shape, Covariance, np.ndarray, np.ndarray]]:
        """For each place in a batch: the kernel, and each row's noise variance and prior mean."""
        X, structure = self.design.X, self.design.structure
        vectors = np.broadcast_to(self.hyperparameters, (*shape, structure.size))
        noises, locs = (
            np.broadcast_to(a, (*shape, len(X))) for a in (self.noise_variance, self.loc)
        )
        for index in np.ndindex(shape):
            covariance = Covariance(structure.build(vectors[index]))
            noise = noises[index].copy()
            # Like any noise, a White kernel's is no part of the function at new rows.
            noisy = slice(len(self.design.seen) or None)
            noise[noisy] += covariance.white(X[noisy])
            yield index, covariance, noise, locs[index]

    def _condition(self, covariance: Covariance, residual: np.ndarray, noise: np.ndarray) -> Any:
        solver, count = self.design.solver, len(residual)
        data = Observations(self.design.X[:count], residual, noise[:count])
        plan = solver.plan(covariance.kernel, data.X, np.random.default_rng(0))
        return with_jitter(solver.condition, plan, covariance, data)[0]

    def _given_seen(
        self, vector: Array, noise: Array, loc: Array, x: Array, present: Array
    ) -> Array:
        design, count = self.design, len(self.design.seen)
        kernel = design.structure.build(vector)
        if kernel.has_white:
            noisy = np.arange(len(design.X)) < (count or len(design.X))
            noise = noise + noisy * kernel.whites(design.X)
        joint = functools.partial(_log_likelihood, design, kernel, noise)
        x = ops.where(present, x, 0.0)
        if not count:
            return joint(x - loc, present)
        residual, seen = ops.concatenate([design.seen, x]) - loc, np.ones(count, bool)
        both, old = (ops.concatenate([seen, new]) for new in (present, np.zeros(len(x), bool)))
        return joint(residual, both) - joint(residual, old)


def _fitted_observation() -> Any:
    """In a prediction, the site of the fit that is about to be declared, if it saw a Marginal."""
    current = recording.get(None)
    if current is None or current.fitted is None:
        return None
    site = next((s for name, s in current.fitted.sites.items() if name not in current.sites), None)
    if isinstance(site, Observation) and isinstance(site.distribution, Marginal):
        # Several series are several functions, and a new series is another.
        return site if isinstance(site.value, np.ndarray) and site.value.ndim == 1 else None
    return None


def _log_likelihood(
    design: Design, kernel: Kernel, noise: Array, residual: Array, present: Array
) -> Array:
    X = design.X
    noise = ops.broadcast_to(noise, (len(X),))
    if isinstance(design.solver, StateSpace):
        system, ordering = System(kernel), Ordering.of(X[:, 0])
        # An absent row may repeat an input, and must not leave a variance of zero.
        series = residual, ops.where(present, noise, 1.0), present.astype(float)
        y, noise, present = (array[ordering.order] for array in series)
        return system.filter(np.zeros(system.carried), ordering.gaps, y, noise, present)[1]
    require_memory(
        6 * len(X) ** 2,
        f"Marginal: the covariance of {len(X):,} rows",
        "Use fewer rows, or jigo.gp.GPRegressor, which approximates.",
    )
    covariance = kernel.matrix(X, X) + np.eye(len(X)) * noise
    normal = MultivariateNormal(0.0, np.eye(1)).replace(covariance_matrix=covariance)
    if ops.never(~present):
        return normal.log_density(residual)
    return normal.log_density_with_gaps(residual, present)


def _per_row(given: Any, rows: int, name: str) -> Array:
    values = ops.pad_left(as_array(given, f"Marginal: {name}"), 1)
    if values.shape not in ((1,), (rows,)):
        raise ModelError(
            f"Marginal: {name} has shape {values.shape}, but there are {rows} rows. "
            "Give one value, or one for each row."
        )
    if name == "noise_variance" and not ops.traced(values):
        as_variances(values, len(values), f"Marginal: {name}")
    return values
