"""The compiled transition against a plain recursive one, under the same random numbers."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numba
import numpy as np
import pytest
from scipy import stats

from jigo.compiler import Kernel, aligned_zeros, trace
from jigo.mcmc import rng, streams
from jigo.mcmc.integrator import evaluate, set_metric
from jigo.mcmc.metric import fit_metric
from jigo.mcmc.nuts import DEEPEST, slots_needed, transition
from jigo.mcmc.simd import pointer
from jigo.mcmc.workspace import plan_workspace

DIMENSION, DEPTH = 11, 6


def log_density(x):
    return -0.5 * (x**2).sum() - 0.05 * ((x[1:] - x[:-1]) ** 4).sum()


@numba.njit
def compiled_chain(workspace, at, variances, rows, eigenvalues, step, least, refines, stream, out):
    """Each row of `out` gets a position, and the numbers of refined steps and of gradients."""
    memory, slot, spans = pointer(workspace), 0, np.empty((DEEPEST + 1, 3), np.int64)
    rank = set_metric(memory, at, variances, rows, eigenvalues)
    evaluate(memory, at, rank, at.slots)
    for row in out:
        moved = transition(
            memory, at, rank, slot, step, least, DEPTH, refines, spans, pointer(stream)
        )
        slot, row[-2], row[-1] = moved.slot, moved.refined, moved.steps
        for i in range(at.dimension):
            row[i] = memory[at.slots + slot * at.slot_size + i]


@numba.njit
def draw(stream, gaussian):
    return rng.normal(pointer(stream)) if gaussian else rng.uniform(pointer(stream))


class Point(NamedTuple):
    x: np.ndarray
    p: np.ndarray


class PlainNuts:
    def __init__(self, density, root, step, least, stream):
        self.density, self.root, self.step, self.stream = density, root, step, stream
        self.inverse_metric, self.least = root @ root.T, least

    def energy(self, point):
        return 0.5 * point.p @ self.inverse_metric @ point.p - self.density(point.x)[0]

    def leapfrog(self, point, step):
        p = point.p + step / 2 * self.density(point.x)[1]
        x = point.x + step * self.inverse_metric @ p
        return Point(x, p + step / 2 * self.density(x)[1])

    def turned(self, old, new, step):
        pairs = [(old[0], new[-1]), (old[0], new[0]), (old[-1], new[-1])]
        return any(step * (b.x - a.x) @ end.p <= 0 for a, b in pairs for end in (a, b))

    def ends(self, span, step):
        """Whether this span is long enough to end the tree, and has a part that has turned."""
        shortest = 2 ** max(1, min(self.least - 1, int(np.log2(2 / self.step))))

        def any_turned(part):
            old, new = part[: len(part) // 2], part[len(part) // 2 :]
            return len(part) >= shortest and (
                self.turned(old, new, step) or any_turned(old) or any_turned(new)
            )

        return self.depth >= self.least and any_turned(span)

    def build(self, start, depth, step):
        """The next 2**depth points, or None if they diverge or turn."""
        if depth:
            old = self.build(start, depth - 1, step)
            new = old and self.build(old[-1], depth - 1, step)
            return old + new if new and not self.ends(old + new, step) else None
        point = self.leapfrog(start, step)
        error, self.steps = self.energy(point) - self.start_energy, self.steps + 1
        if not error < 1000:
            return None
        first, self.new_weight = self.candidate is None, self.new_weight + np.exp(-error)
        if first or draw(self.stream, False) * self.new_weight < np.exp(-error):
            self.candidate = point
        return [point]

    def transition(self, x):
        noise = [draw(self.stream, True) for _ in x]
        chosen = Point(x, np.linalg.solve(self.root.T, noise))
        path, weight, self.steps, self.start_energy = [chosen], 1.0, 0, self.energy(chosen)
        for depth in range(DEPTH):
            sign = 1 if draw(self.stream, False) < 0.5 else -1
            old, self.new_weight, self.candidate, self.depth = path[::sign], 0.0, None, depth
            if not (new := self.build(old[-1], depth, sign * self.step)):
                break
            if draw(self.stream, False) * weight < self.new_weight:
                chosen = self.candidate
            path, weight = (old + new)[::sign], weight + self.new_weight
            self.depth += 1
            if self.ends(old + new, sign * self.step):
                break
        return chosen.x


@pytest.mark.parametrize("least", [0, 3, 5])
@pytest.mark.parametrize(("rank", "step"), [(0, 0.03), (3, 0.2), (DIMENSION, 0.2), (5, 0.55)])
def test_the_compiled_transition_matches_the_plain_one(rank, step, least):
    rng = np.random.default_rng(rank)
    variances, eigenvalues = np.exp(0.4 * rng.normal(size=(2, DIMENSION)))
    rows = np.linalg.qr(rng.normal(size=(DIMENSION, DIMENSION)))[0][:rank].copy()
    eigenvalues, x = eigenvalues[:rank].copy(), rng.normal(size=DIMENSION)
    kernel = Kernel(trace(jax.value_and_grad(log_density), [(DIMENSION,)]), 1)
    sizes = (kernel.scratch_size, 0, 0)
    at = plan_workspace(DIMENSION, DIMENSION, slots_needed(DEPTH), (kernel.pointers,) * 2, sizes)
    workspace, found = aligned_zeros(at.size), np.empty((20, DIMENSION + 2))
    workspace[at.slots :][:DIMENSION] = x
    compiled_chain(
        workspace, at, variances, rows, eigenvalues, step, least, False, streams(0, 1)[0], found
    )

    stretch = np.eye(DIMENSION) + rows.T * (np.sqrt(eigenvalues) - 1) @ rows
    root = np.sqrt(variances)[:, None] * stretch
    plain = PlainNuts(kernel, root, step, least, streams(0, 1)[0])
    for row in found:
        x = plain.transition(x)
        assert row[-1] == plain.steps
        np.testing.assert_allclose(row[:-2], x, atol=1e-7)


def funnel(x):
    return -(x[0] ** 2) / 8 - x[0] - 0.5 * (x[1:] ** 2).sum() * jnp.exp(-x[0])


def funnel_draws(rng, count):
    """Exact draws, and the map from draws to independent standard normals."""
    v = rng.normal(0, 2, (count, 1))
    x = np.hstack([v, np.exp(v / 2) * rng.normal(size=(count, 2))])
    return x, lambda x: np.hstack([x[:, :1] / 2, x[:, 1:] * np.exp(-x[:, :1] / 2)])


def cliff(x):
    """A normal whose density drops by 5 nats at x[0] = -1.5, and which is narrow along x[1]."""
    return -0.5 * ((x / np.array([1, 0.2, 1])) ** 2).sum() - 5 * (x[0] > -1.5)


def cliff_draws(rng, count):
    edge, drop = stats.norm.cdf(-1.5), np.exp(-5)
    plain, ours = [0, edge, 1], np.array([0, edge, edge + drop * (1 - edge)])
    ours /= ours[-1]
    x = rng.normal(size=(count, 3)) * [1, 0.2, 1]
    x[:, 0] = stats.norm.ppf(np.interp(rng.random(count), ours, plain))

    def standardise(x):
        first = stats.norm.ppf(np.interp(stats.norm.cdf(x[:, 0]), plain, ours))
        return np.c_[first, x[:, 1:] / [0.2, 1]]

    return x, standardise


@pytest.mark.parametrize(
    ("density", "exact", "step", "least"),
    [(funnel, funnel_draws, 0.9, 0), (funnel, funnel_draws, 2.0, 2), (cliff, cliff_draws, 0.7, 0)],
)
def test_refined_transitions_leave_exact_draws_exact(density, exact, step, least):
    count, metric = 20_000, (np.ones(3), np.empty((0, 3)), np.empty(0))
    starts, standardise = exact(np.random.default_rng(0), count)
    kernel = Kernel(trace(jax.value_and_grad(density), [(3,)]), 1)
    sizes = (kernel.scratch_size, 0, 0)
    at = plan_workspace(3, 0, slots_needed(DEPTH), (kernel.pointers,) * 2, sizes)
    workspace, found, stream = aligned_zeros(at.size), np.empty((count, 20, 5)), streams(0, 1)[0]
    for start, out in zip(starts, found, strict=True):
        workspace[at.slots :][:3] = start
        compiled_chain(workspace, at, *metric, step, least, True, stream, out)
    assert found[..., -2].mean() > 0.1
    ends = standardise(found[:, -1, :3])
    assert np.corrcoef(ends[:, 0], standardise(starts)[:, 0])[0, 1] < 0.7
    for column in ends.T:
        assert stats.kstest(column, "norm").pvalue > 1e-3
    assert stats.binomtest(int((ends[:, 0] < -2).sum()), count, stats.norm.cdf(-2)).pvalue > 1e-3


@numba.njit
def fitted_metric(x, g, variances, rank, stream):
    return fit_metric(x, g, variances, rank, 1e9, pointer(stream))


def whitened_spectrum(covariance, count, rank):
    size = len(covariance)
    x = np.random.default_rng(0).multivariate_normal(np.zeros(size), covariance, count)
    g, variances = -x @ np.linalg.inv(covariance), np.ones(size)
    rows, eigenvalues = fitted_metric(x, g, variances, rank, streams(0, 1)[0])
    scales = np.sqrt(variances)
    metric = scales[:, None] * (np.eye(size) + rows.T * (eigenvalues - 1) @ rows) * scales
    return np.linalg.eigvals(np.linalg.solve(metric, covariance)).real, len(rows)


def test_few_draws_give_the_exact_metric_of_a_gaussian():
    root = np.random.default_rng(1).normal(size=(8, 8)) * np.logspace(-3, 3, 8)[:, None]
    np.testing.assert_allclose(whitened_spectrum(root @ root.T, 20, 8)[0], 1, atol=1e-2)
    spectrum, _ = whitened_spectrum(np.diag(np.logspace(-6, 6, 300)), 12, 8)
    np.testing.assert_allclose(spectrum, 1, atol=1e-6)


def test_a_ridge_in_many_dimensions_is_found_from_fewer_draws_than_dimensions():
    along = np.r_[np.ones(200), np.zeros(100)]
    spectrum, rank = whitened_spectrum(np.eye(300) + 50 * np.outer(along, along), 140, 8)
    assert rank > 0
    assert spectrum.max() / spectrum.min() < 4
