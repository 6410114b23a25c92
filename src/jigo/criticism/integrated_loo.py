"""Integrated importance sampling, for a row that nearly determines its group's effects.

Such a row's importance ratios have too heavy a tail. With the group's effects b integrated out,

    p(row | other rows, θ) = ∫ p(b | θ) p(the group's rows | b, θ) db / the same without the row

varies little with the other parameters θ, so importance sampling works again. Several effects of
one group are integrated along the line on which they move the row, which is just as valid. A model
with no groups, such as a latent time series, counts as one group. Each
integral is a trapezoid rule on a sinh-spaced grid about the draw, which resolves both the narrow
integrand with the row and the wide one without it.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jigo.compiler import Kernel, Runner, trace
from jigo.criticism.cdf import locations
from jigo.criticism.outcomes import has_unknown_bound, present_rows, restricted, support_of, thinned
from jigo.criticism.psis_loo import LeftOut
from jigo.diagnostics import psis
from jigo.distributions import supports
from jigo.ir import (
    ComponentTerms,
    Evaluator,
    Node,
    Observation,
    Parameter,
    ParameterGraph,
    Program,
    depends,
    log_prob,
    split_sums,
    terms_with,
)
from jigo.posterior import Posterior

_ANGLES = 0.35 * np.arange(-20, 21)
#: Quadrature nodes, out to ±1,000 conditional standard deviations, and their log weights.
_NODES, _LOG_WIDTHS = 2 * np.sinh(_ANGLES), np.log(np.cosh(_ANGLES))
#: The step of the second difference that gives that deviation, in posterior standard deviations.
_STEP = 0.1
#: The even and the odd nodes give two coarse rules. If they differ by this share of their sum, the
#: whole rule is off by about 1%. Mass at the ends of the grid counts as a large difference.
_COARSE = 0.5
_SIGNS = np.r_[100, (-1.0) ** np.arange(len(_ANGLES) - 2), 100]
#: The budget of rows times draws, and bounds on the number of draws.
_WORK, _FEWEST_DRAWS, _MOST_DRAWS = 500_000, 400, 2000
#: A pass leaves out one row of every group, so this bounds the rows that are tried in a group.
_MOST_PASSES = 12
#: The most effects whose Hessian is formed.
_LARGEST_HESSIAN = 2000
JOINT_EVALUATIONS = _FEWEST_DRAWS * len(_NODES)


def integrate_effects(
    post: Posterior, site: Observation, rows: np.ndarray, optional: np.ndarray
) -> Iterator[LeftOut]:
    """Predictions of those of `rows` that integration over some group's effects makes reliable.

    The `optional` rows are predicted too, as far as that takes few more passes.
    """
    if site.event_ndim or not site.shape or not len(rows):
        return
    for effects in _groupings(post.model.program, site):
        links = _links(post.model.program, effects)
        integral = _GroupQuadrature(
            post, site, effects, links.split(links.components), np.r_[rows, optional]
        )
        owners = integral.owners[rows]
        needed = np.bincount(owners[owners >= 0]).max(initial=0)
        passes = integral.passes(np.r_[rows, optional], integral.regression_directions)
        for found in itertools.islice(passes, min(2 * needed, _MOST_PASSES)):
            rows, optional = np.setdiff1d(rows, found.rows), np.setdiff1d(optional, found.rows)
            yield found
        if not len(rows):
            return


def integrate_jointly(post: Posterior, site: Observation, rows: np.ndarray) -> Iterator[LeftOut]:
    """`integrate_effects` with the model as one group. A row costs `JOINT_EVALUATIONS`."""
    effects = [p for p in post.model.program.parameters if _is_free(p) and _is_location(p)]
    if effects and site.shape and not site.event_ndim:
        components = {effect.node: np.zeros(effect.shape, int) for effect in effects}
        integral = _GroupQuadrature(post, site, effects, components, rows, _FEWEST_DRAWS)
        # A line estimated from the draws is tilted by chance, the more so the more effects there
        # are. It serves where the Hessian at one point does not describe the posterior.
        for directions in integral.newton_directions, integral.regression_directions:
            for found in integral.passes(rows, directions):
                rows = np.setdiff1d(rows, found.rows)
                yield found


def _is_location(site: Parameter) -> bool:
    """Whether to integrate over it. A scale is not, since its ridge with its effects is curved."""
    support = support_of(site)
    return site.node.size > 1 or (support.low is None and support.high is None)


def _links(program: Program, effects: Sequence[Parameter]) -> ParameterGraph:
    bits = depends([effect.node for effect in effects])
    return ParameterGraph(effects, split_sums(terms_with(program, bits)))


def _groupings(program: Program, site: Observation) -> Iterator[list[Parameter]]:
    """Sets of parameters that fall into the same conditionally independent groups, finest first."""

    def count(effects: list[Parameter]) -> int:
        return len(np.unique(_links(program, effects).components))

    bits = depends(site.distribution)
    arrays = [p for p in program.parameters if p.node.depends & bits and p.node.size > 1]
    sizes = {p: count([p]) for p in arrays if _is_free(p)}
    waiting = sorted((p for p in sizes if sizes[p] > 1), key=lambda p: -sizes[p])
    while waiting:
        first, *others = waiting
        effects = [first]
        for other in others:
            if sizes[other] == sizes[first] == count([*effects, other]):
                effects.append(other)
        waiting = [p for p in others if p not in effects]
        yield effects


def _is_free(site: Parameter) -> bool:
    """Whether each element can move within fixed bounds of its own."""
    if site.discrete or not site.node.size:
        return False
    support = support_of(site)
    fixed = isinstance(support, supports.Interval) and not has_unknown_bound(support)
    return fixed or support is supports.real_vector


class _GroupQuadrature:
    """The integrals over the groups of `effects` that hold some of `rows`."""

    def __init__(
        self,
        post: Posterior,
        site: Observation,
        effects: list[Parameter],
        components: dict[Node, np.ndarray],
        rows: np.ndarray,
        most_draws: int = _MOST_DRAWS,
    ) -> None:
        program, self.post = post.model.program, post
        self.site, self.effects, self.components = site, effects, components
        self.count = 1 + max(int(x.max()) for x in components.values())
        others = terms_with(program, depends([effect.node for effect in effects]))
        others = split_sums([term for term in others if term is not site])
        self.others = ComponentTerms(others, self.components, self.count)
        owners = ComponentTerms([site], self.components, self.count).owners[site]
        self.owners = np.broadcast_to(owners, site.batch_shape).ravel()
        rows = rows[self.owners[rows] >= 0]
        present = present_rows(site)
        self.group_rows = present[np.isin(self.owners[present], self.owners[rows])]
        wanted = np.clip(_WORK // (len(self.group_rows) + self.count), _FEWEST_DRAWS, most_draws)
        self.length = min(post.chains * post.draws, int(wanted))
        self.draws = thinned(post, self.length).pooled()
        self.free = self.draws | {
            p.name: support_of(p).unconstrain(self.draws[p.name]) for p in effects
        }

    def passes(
        self, rows: np.ndarray, directions: Callable[[np.ndarray], list[np.ndarray] | None]
    ) -> Iterator[LeftOut]:
        waiting, rng = rows[self.owners[rows] >= 0], np.random.default_rng(0)
        while len(waiting):
            firsts = np.sort(np.unique(self.owners[waiting], return_index=True)[1])
            if (line := directions(waiting[firsts])) is not None:
                yield self._leave_out(waiting[firsts], line, rng)
            waiting = np.delete(waiting, firsts)

    def _leave_out(
        self, rows: np.ndarray, directions: list[np.ndarray], rng: np.random.Generator
    ) -> LeftOut:
        """Predict `rows`, which are in different groups and so can be left out together."""
        is_left_out = np.isin(self.group_rows, rows)
        results = np.empty((3, self.length, self.count))
        run = Runner(self._kernel)
        uniform, *inputs = run.inputs
        for place, value in zip(inputs, [is_left_out, *directions], strict=False):
            place[...] = value
        for k in range(self.length):
            rng.random(out=uniform)
            for place, x in zip(inputs[-len(self.free) :], self.free.values(), strict=True):
                place[...] = x[k]
            results[:, k] = run()
        log_likelihood, error = results[:2, :, self.owners[rows]]
        draws = dict(self.draws)
        with np.errstate(all="ignore"):
            for effect, direction in zip(self.effects, directions, strict=True):
                moved = (
                    self.free[effect.name] + results[2][:, self.components[effect.node]] * direction
                )
                draws[effect.name] = support_of(effect).constrain(moved)[0]
            log_weights, shapes = psis.smooth(-log_likelihood.T)
            elpd = np.logaddexp.reduce(log_weights + log_likelihood.T, 1)
            # Ratios that differ by little more than the rule's error give a meaningless Pareto k.
            shapes[np.ptp(log_likelihood, 0) < 0.1] = 0
        good = (shapes <= psis.largest_reliable_k(self.length)) & (error.mean(0) < _COARSE)
        good &= np.isfinite(elpd)
        return LeftOut(rows[good], elpd[good], shapes[good], draws, log_weights[good], False)

    def regression_directions(self, rows: np.ndarray) -> list[np.ndarray]:
        """How far each effect moves for one standard deviation of its group's left-out row."""
        if sum(effect.node.size for effect in self.effects) == self.count:
            return [self.free[effect.name].std(0) for effect in self.effects]
        # The line of a group with many effects needs all the draws to be found.
        draws = self.post.pooled() if self.count == 1 else self.draws
        found = locations(restricted(self.site, rows), draws).argsort(0).argsort(0)
        ranks = np.zeros((len(found), self.count))
        ranks[:, self.owners[rows]] = (found - found.mean(0)) / found.std(0)
        return [
            (support_of(p).unconstrain(draws[p.name]) * ranks[:, self.components[p.node]]).mean(0)
            for p in self.effects
        ]

    def newton_directions(self, rows: np.ndarray) -> list[np.ndarray] | None:
        """The same for one group, as H⁻¹g: exact where the effects are conditionally normal.

        H is their precision at a typical draw, and g the gradient of the row's log likelihood.
        """
        if self._covariance is None:
            return None
        whole, without = self._gradients(self._typical, np.isin(self.group_rows, rows))
        line = self._covariance @ (whole - without)
        variance = line @ (whole - without)
        return self._split(line / np.sqrt(variance)) if variance > 0 else None

    def _split(self, vector: Any) -> list[Any]:
        ends = np.cumsum([effect.node.size for effect in self.effects])
        return [
            vector[end - effect.node.size : end].reshape(effect.shape)
            for effect, end in zip(self.effects, ends, strict=True)
        ]

    @functools.cached_property
    def _typical(self) -> np.ndarray:
        """The effects' posterior mean, as one vector."""
        return np.concatenate([self.free[p.name].mean(0).ravel() for p in self.effects])

    @functools.cached_property
    def _covariance(self) -> np.ndarray | None:
        """H⁻¹, from differences of gradients, if H is small enough and positive definite."""
        if len(self._typical) > _LARGEST_HESSIAN:
            return None
        steps = _STEP * np.concatenate([self.free[p.name].std(0).ravel() for p in self.effects])
        none = np.zeros(self.group_rows.shape)
        here = self._gradients(self._typical, none)[0]
        changes = [here - self._gradients(self._typical + x, none)[0] for x in np.diag(steps)]
        scaled = np.array(changes) * steps
        try:
            root = np.linalg.inv(np.linalg.cholesky((scaled + scaled.T) / 2)) * steps
        except np.linalg.LinAlgError:
            return None
        return root.T @ root

    @functools.cached_property
    def _gradients(self) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
        """Those of `_log_densities` in the effects, at the most central draw of the others."""
        names, site = [p.name for p in self.effects], restricted(self.site, self.group_rows)
        others = {name: x for name, x in self.draws.items() if name not in names}
        distances = np.zeros(self.length)
        for x in others.values():
            ranks = x.reshape(self.length, -1).argsort(0).argsort(0)
            distances += np.square(ranks - self.length / 2).sum(1)
        central = {name: x[distances.argmin()] for name, x in others.items()}

        def gradients(vector: Any, is_left_out: Any) -> Any:
            def total(at: Any, part: int) -> Any:
                free = dict(zip(names, self._split(at), strict=True))
                values = jax.tree.map(jnp.asarray, central) | free
                return self._log_densities(site, values, is_left_out)[part].sum()

            return [jax.grad(total)(vector, part) for part in (0, 1)]

        run = Runner(Kernel(trace(gradients, [self._typical.shape, self.group_rows.shape]), 2))

        def evaluate(vector: np.ndarray, is_left_out: np.ndarray) -> np.ndarray:
            run.inputs[0][...], run.inputs[1][...] = vector, is_left_out
            return np.array(run())

        return evaluate

    @functools.cached_property
    def _kernel(self) -> Kernel:
        shapes = [(self.count,), self.group_rows.shape, *(effect.shape for effect in self.effects)]
        shapes += [x.shape[1:] for x in self.free.values()]
        integrate = functools.partial(self._integrate, restricted(self.site, self.group_rows))
        return Kernel(trace(integrate, shapes), len(shapes))

    def _log_densities(
        self, group_rows: Observation, free: dict[str, Any], is_left_out: Any
    ) -> tuple[Any, ...]:
        """Of each group with and without its left-out row, for unconstrained effects."""
        values, without = dict(free), jnp.zeros(self.count)
        for effect in self.effects:
            support, components = support_of(effect), self.components[effect.node]
            (values[effect.name], _), (slope, _) = jax.jvp(
                support.constrain, [free[effect.name]], [jnp.ones(effect.shape)]
            )
            if support.low is not None or support.high is not None:
                without = without.at[components.ravel()].add(jnp.log(abs(slope)).ravel())
        evaluator, owners = Evaluator(values), self.owners[self.group_rows]
        each = log_prob.pointwise(group_rows, evaluator)
        without += self.others.log_densities(evaluator)[0]
        without = without.at[owners].add(jnp.where(is_left_out > 0, 0.0, each))
        whole = without.at[owners].add(jnp.where(is_left_out > 0, each, 0.0))
        return tuple(jnp.where(x < np.inf, x, -np.inf) for x in (whole, without))

    def _integrate(
        self, group_rows: Observation, uniform: Any, is_left_out: Any, *arrays: Any
    ) -> Any:
        """For each group: the log likelihood, its error, and a shift drawn without the row."""
        directions, values = arrays[: len(self.effects)], arrays[len(self.effects) :]
        start = {
            name: x.astype(self.draws[name].dtype)
            for name, x in zip(self.free, values, strict=True)
        }

        def log_densities(shift: Any) -> tuple[Any, ...]:
            moved = {
                effect.name: start[effect.name] + shift[self.components[effect.node]] * direction
                for effect, direction in zip(self.effects, directions, strict=True)
            }
            return self._log_densities(group_rows, start | moved, is_left_out)

        steps = np.outer([-_STEP, 0, _STEP], np.ones(self.count))
        before, here, after = jax.vmap(log_densities)(steps)[0]
        curvature = (2 * here - before - after) / _STEP**2
        shifts = _NODES[:, None] / jnp.sqrt(jnp.where(curvature > 1, curvature, 1.0))
        logs = [x + _LOG_WIDTHS[:, None] for x in jax.vmap(log_densities)(shifts)]
        tops = [x.max(0) for x in logs]
        whole, without = (jnp.exp(x - top) for x, top in zip(logs, tops, strict=True))
        error = jnp.maximum(
            *(abs((_SIGNS[:, None] * x).sum(0)) / x.sum(0) for x in (whole, without))
        )
        passed = jnp.cumsum(without, 0)[:-1] < uniform * without.sum(0)
        drawn = shifts[0] + jnp.where(passed, jnp.diff(shifts, axis=0), 0.0).sum(0)
        return tops[0] - tops[1] + jnp.log(whole.sum(0) / without.sum(0)), error, drawn
