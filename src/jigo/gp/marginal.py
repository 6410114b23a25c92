"""A Gaussian process with normal noise as a distribution, with the function integrated out."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import jax.numpy as jnp
import numpy as np

from jigo.data import as_floats
from jigo.distributions import Distribution, MultivariateNormal, ops, supports
from jigo.distributions.ops import Array, Shape
from jigo.distributions.parameters import parameter, setting
from jigo.errors import ModelError
from jigo.gp.covariance import Covariance
from jigo.gp.inputs import as_points, as_variances
from jigo.gp.kernel import Kernel, Structure, with_values
from jigo.gp.solvers.base import Observations, with_jitter
from jigo.gp.solvers.exact import Exact
from jigo.gp.solvers.matern_filter import MaternSystem
from jigo.gp.solvers.state_space import Ordering, StateSpace
from jigo.runtime import require_memory


@dataclass(frozen=True, eq=False)
class MarginalDesign:
    """The static part of a `Marginal`. It is conditioned on `seen`, at the first rows of X."""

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
    is_builtin = True

    def __init__(self, kernel: Kernel, X: Any, noise_variance: Any = 0.0, mean: Any = 0.0) -> None:
        points = as_points(X, "Marginal: X", known=True)
        kernel = with_values(kernel, X, points.shape[1])
        structure, vector = kernel.flatten()
        positive = [
            role != "origin"
            for part in kernel.parts
            for _, role, value in part.declared()
            for _ in range(np.size(value))
        ]
        self.initialise(
            design=MarginalDesign(structure, points, np.zeros(0), np.flatnonzero(positive)),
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
        new, y = as_points(X, f"{label}: X", design.X.shape[1], known=True), as_floats(y, "y")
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

    def given(self, fitted: Self, value: Array) -> Self:
        """The outcomes at these inputs, given that the `fitted` process took `value`."""
        new, old, noise = self.design, fitted.design, self.noise_variance
        if len(new.seen) or (
            (ops.traced(value) or value.ndim > 1) and np.array_equal(old.X, new.X)
        ):
            # It is conditioned already, or it stands for further series at the same inputs.
            return self
        if ops.traced(value) or value.ndim > 1:
            raise ModelError(
                "Marginal can be continued at new inputs only from one series of data. Observe "
                "each series under a name of its own, or declare the function with gp.latent."
            )
        if (kernel := new.structure.build(self.hyperparameters)).has_white:
            noise = noise + kernel.whites(new.X)
        before = self.replace(
            design=replace(new, X=old.X, seen=old.seen),
            noise_variance=fitted.noise_variance,
            loc=fitted.loc,
        )
        return before.conditional(new.X, value, noise, self.loc)

    def defining_arrays(self) -> list[Array]:
        count = len(self.design.seen)
        by_row = self.design.X, self.noise_variance, self.loc
        return [self.hyperparameters, *(array[count:] for array in by_row)]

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
        """Matheron's rule: a prior draw, plus the posterior mean given its residuals at `seen`."""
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

    def draw_gaps(self, rng: np.random.Generator, shape: Shape, value: np.ndarray) -> np.ndarray:
        """Draws of the missing elements of `value` given the others, by Matheron's rule."""
        design, draws, count = self.design, self.draw(rng, shape), len(self.design.seen)
        value, X = np.broadcast_to(value, draws.shape), design.X[count:]
        for index, covariance, noise, _ in self._members(shape):
            gaps = np.isnan(value[index])
            # A free draw already agrees with the outcomes that were seen.
            missed = np.r_[np.zeros(count), value[index] - draws[index]]
            kept = ~np.isnan(missed)
            shift = self._condition(covariance, missed[kept], noise[kept], design.X[kept])
            draws[index][gaps] += shift.mean(X[gaps])
        return draws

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

    def _condition(
        self, covariance: Covariance, residual: np.ndarray, noise: np.ndarray, X: Any = None
    ) -> Any:
        solver, count = self.design.solver, len(residual)
        data = Observations(self.design.X[:count] if X is None else X, residual, noise[:count])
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


def _log_likelihood(
    design: MarginalDesign, kernel: Kernel, noise: Array, residual: Array, present: Array
) -> Array:
    X = design.X
    noise = ops.broadcast_to(noise, (len(X),))
    if isinstance(design.solver, StateSpace):
        system, ordering = MaternSystem(kernel), Ordering.of(X[:, 0])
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
    values = ops.pad_left(as_floats(given, f"Marginal: {name}"), 1)
    if values.shape not in ((1,), (rows,)):
        raise ModelError(
            f"Marginal: {name} has shape {values.shape}, but there are {rows} rows. "
            "Give one value, or one for each row."
        )
    if name == "noise_variance" and not ops.traced(values):
        as_variances(values, len(values), f"Marginal: {name}")
    return values
