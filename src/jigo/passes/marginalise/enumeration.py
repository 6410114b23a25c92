"""Marginalising discrete parameters by enumeration, and drawing them from their conditionals.

The connected components of their factor graph, such as a change point or the label of one row, are
independent given the other parameters. So the terms are evaluated with every component in its first
state, then in its second, and so on, and a log-sum-exp over states is taken for each component.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jigo._typing import Array
from jigo.compiler import Kernel, Runner
from jigo.distributions.special import LOWEST, safe_log
from jigo.errors import ModelError
from jigo.ir import (
    ComponentTerms,
    Evaluator,
    Node,
    Parameter,
    ParameterGraph,
    ParameterState,
    Program,
    Site,
    ancestors,
    bounds,
    compile_for_values,
    depends,
    inputs_of,
    nodes_in,
    split_sums,
    terms_with,
    value_range,
)
from jigo.passes.base import Arrays, Marginal, Pass, Plan, Transform, Transformed
from jigo.passes.marginalise.changepoint import ChangePoint

#: A component may have this many states, or more if states times rows is below `MOST_WORK`.
FEW_STATES, MOST_WORK = 64, 250_000
#: Up to this many states are written out one by one, so that all share a loop over the rows.
_UNROLLED = 8
Values = Mapping[str, Any]


def _compact(array: np.ndarray) -> np.ndarray:
    return np.array(array.flat[0]) if (array == array.flat[0]).all() else array


class Enumeration:
    """Every state of each component of some finite parameters.

    Attributes:
        terms: the sites whose log density depends on them.
        states: the most states that any component has.
    """

    cost = 0

    def __init__(
        self, program: Program, graph: ParameterGraph, components: np.ndarray, native: bool = True
    ) -> None:
        self.program, self.parameters, self.native = program, graph.parameters, native
        self.terms: Sequence[Site] = terms_with(
            program, depends([site.node for site in self.parameters])
        )
        self.count, self._components = int(components.max()) + 1, graph.split(components)
        ranges = [
            [np.broadcast_to(end, site.shape).ravel() for end in value_range(program, site)]
            for site in self.parameters
        ]
        low, high = np.concatenate(ranges, axis=1)
        # A component's state is a mixed-radix number, with a digit for each element.
        sizes, order = (
            np.where(components < 0, 1, high - low + 1),
            np.argsort(components, kind="stable"),
        )
        bits = np.log2(np.clip(sizes, 1, 2.0**40))
        before = np.cumsum(bits[order]) - bits[order]
        before -= before[np.searchsorted(components[order], components[order])]
        strides = np.empty(len(components))
        strides[order] = np.rint(2 ** np.minimum(before, 40))
        self._states = np.rint(2 ** np.minimum(np.bincount(components + 1, bits)[1:], 40))
        self.states = int(self._states.max())
        self._digits = [graph.split(x) for x in (low, strides, sizes)]
        self._kernels: dict[bool, Kernel] = {}
        self._direct, self._change_point = split_sums(self.terms), None
        if graph.size == 1 and _UNROLLED < self.states <= MOST_WORK:
            change_point = ChangePoint(
                self.parameters[0].node, low + np.arange(self.states), self._direct
            )
            self._direct = [site for site in self._direct if site not in change_point.terms]
            self._change_point = change_point if change_point.terms else None

    @property
    def cheap(self) -> bool:
        if self.states <= FEW_STATES:
            return True
        bits = depends([site.node for site in self.parameters])
        nodes = ancestors(nodes_in([inputs_of(site) for site in self._direct]))
        sizes = [node.size for node in nodes if node.depends & bits]
        rows = max(sizes + [int(np.prod(site.shape)) for site in self._direct])
        return self.states * rows <= MOST_WORK

    @property
    def description(self) -> str:
        each = f" for each of {self.count:,} independent parts" if self.count > 1 else ""
        return f"{self.states:,} values{each}" + (" by running sums" if self._change_point else "")

    @property
    def summary(self) -> str:
        return f"summed out over {self.description}, and drawn back exactly"

    @functools.cached_property
    def _partition(self) -> ComponentTerms:
        return ComponentTerms(self._direct, self._components, self.count)

    def __reduce__(self) -> Any:
        raise TypeError("An enumeration holds its whole program, so it is compiled for that alone.")

    def _decode(self, values: Values, state_of: Callable[[Node], Any]) -> dict[str, Any]:
        decoded = {}
        for node, components in self._components.items():
            low, stride, size = (_compact(digits[node]) for digits in self._digits)
            digit = jnp.floor((state_of(node) + 0.5) / stride)
            digit -= size * jnp.floor((digit + 0.5) / size)
            value = jnp.broadcast_to(low + digit, node.shape).astype(node.dtype)
            moves = components >= 0
            decoded[node.name] = (
                value if moves.all() else jnp.where(moves, value, values[node.name])
            )
        return decoded

    def _weights(self, values: Values, priors_only: bool = False) -> tuple[Any, Any]:
        """The log weight of each state and component, and the terms that depend on none."""

        def evaluator(state: Any) -> Evaluator:
            return Evaluator({**values, **self._decode(values, lambda _: state)})

        def at(state: Any) -> tuple[Any, Any]:
            by_component, rest = self._partition.log_densities(evaluator(state), priors_only)
            return jnp.where(state < _compact(self._states), by_component, -np.inf), rest

        if self.states > _UNROLLED:
            weights, rests = jax.vmap(at)(np.arange(self.states, dtype=float))
        else:
            weights, rests = zip(*map(at, np.arange(self.states, dtype=float)), strict=True)
        if self._change_point:
            ends = evaluator(0.0), evaluator(self.states - 1.0)
            weights += self._change_point.log_densities(*ends, priors_only)[:, None]
        return weights, rests[0]

    def log_density(self, values: Values, priors_only: bool = False) -> Array:
        """The log of the sum over all states, of all terms or of the priors among them."""
        weights, rest = self._weights(values, priors_only)
        shift, shares = _exponentials(weights)
        total: Any = sum(shares) if isinstance(shares, list) else shares.sum(0)
        return jnp.sum(shift + safe_log(total)) + rest

    def _chosen(self, values: Values, states: Array) -> list[Array]:
        def state_of(node: Node) -> Any:
            components = self._components[node]
            if np.array_equal(components.ravel(), np.arange(self.count)):
                return states.reshape(node.shape)
            return states[np.maximum(components, 0)]

        return list(self._decode(values, state_of).values())

    def _draw(self, values: Values, levels: Array) -> list[Array]:
        shares = _exponentials(self._weights(values)[0])[1]
        if isinstance(shares, list):
            running = [sum(shares[: k + 1]) for k in range(len(shares))]
            below = sum((x <= levels * running[-1] for x in running[:-1]), jnp.zeros(self.count))
        else:
            cumulative = jnp.cumsum(shares, axis=0)
            below = jnp.sum(cumulative[:-1] <= levels * cumulative[-1], axis=0)
        return self._chosen(values, below)

    def _best(self, values: Values, _: Array) -> list[Array]:
        return self._chosen(values, jnp.argmax(jnp.asarray(self._weights(values)[0]), axis=0))

    def kernel(self, *, best: bool = False) -> Kernel:
        """Gives an exact draw from one uniform number per component, or the likeliest values."""
        if best not in self._kernels:
            function, shapes = self._best if best else self._draw, [(self.count,)]
            self._kernels[best] = compile_for_values(self.program, function, shapes, self.native)
        return self._kernels[best]

    def draw(self, draws: Arrays, count: int, rng: np.random.Generator | None) -> Arrays:
        state = ParameterState(self.program)
        runner = Runner(self.kernel(best=rng is None), state.packed)
        inputs = [(state.values[name], values) for name, values in draws.items()]
        result = {s.name: np.empty((count, *s.shape), s.node.dtype) for s in self.parameters}
        for k in range(count):
            for place, values in inputs:
                place[...] = values[k]
            if rng is not None:
                rng.random(out=runner.settings[0])
            for values, output in zip(result.values(), runner(), strict=True):
                values[k] = output
        return result


class _SupportOnly(Transform):
    """For a parameter whose prior is a term of a sum, and so is left out here."""

    def __init__(self, site: Parameter, labels: Sequence[Parameter]) -> None:
        self.site, self._labels = site, labels

    def __call__(self, free: Arrays, settings: Arrays, evaluator: Evaluator) -> Transformed:
        # The support was shown not to depend on what is summed out, so any values will do.
        anything = {site.name: jnp.zeros(site.shape, site.node.dtype) for site in self._labels}
        prior = Evaluator({**anything, **evaluator.parameters})(self.site.distribution)
        u = free[self.site.name]
        value, log_jacobian = prior.unconstrained(u)[0], prior.support.constrain(u)[1]
        return Transformed({self.site.name: value}, log_jacobian, log_jacobian)


@dataclasses.dataclass
class Enumerate(Pass):
    enumeration: Enumeration

    @classmethod
    def match(cls, plan: Plan) -> Iterator[Self]:
        return map(cls, summable(plan.program, plan.held, plan.native))

    def apply(self, plan: Plan) -> Plan:
        found = self.enumeration
        transforms = [
            _SupportOnly(old.site, found.parameters) if old.site in found.terms else old
            for old in plan.transforms
        ]
        return plan.without(found.terms, transforms=transforms, marginals=[*plan.marginals, found])

    def describe(self) -> list[str]:
        names = ", ".join(site.name for site in self.enumeration.parameters)
        return [f"{names}: {self.enumeration.summary}"]


def _exponentials(weights: Any) -> tuple[Any, Any]:
    """The largest log weight of each component, and the weights relative to that."""
    unrolled = isinstance(weights, tuple)
    largest = functools.reduce(jnp.maximum, weights) if unrolled else weights.max(0)
    shift = jnp.maximum(jax.lax.stop_gradient(largest), LOWEST)
    return shift, [jnp.exp(x - shift) for x in weights] if unrolled else jnp.exp(weights - shift)


def has_finite_support(program: Program, site: Parameter) -> bool:
    return not site.event_ndim and all(np.isfinite(end).all() for end in value_range(program, site))


def factor_graph_of(program: Program, parameters: Sequence[Parameter]) -> ParameterGraph:
    sites = terms_with(program, depends([site.node for site in parameters]))
    return ParameterGraph(parameters, split_sums(sites))


def enumerations(
    program: Program, parameters: Sequence[Parameter], native: bool
) -> list[Enumeration]:
    """One for each set of these finite parameters that share terms, if it is cheap."""
    sets = [site.node.depends for site in parameters]
    sites: list[Site] = terms_with(program, sum(sets))
    for used in (depends(inputs_of(site)) for site in sites):
        sets = [bits for bits in sets if not bits & used] + [sum(b for b in sets if b & used)]
    found = []
    for bits in sorted(sets):
        graph = factor_graph_of(program, [site for site in parameters if site.node.depends & bits])
        found.append(Enumeration(program, graph, graph.components, native))
    return [enumeration for enumeration in found if enumeration.cheap]


def summable(
    program: Program, besides: Sequence[Parameter] = (), native: bool = True
) -> list[Enumeration]:
    """The enumerations that take discrete parameters out of the density."""
    candidates = [site for site in unsummed(program, ()) if site not in besides]
    if not candidates:
        return []
    # The map onto a continuous parameter's support must not change from one state to the next.
    bounding = depends([bounds(site) for site in program.parameters if not site.discrete])
    usable = [
        s for s in candidates if not s.node.depends & bounding and has_finite_support(program, s)
    ]
    return enumerations(program, usable, native)


def unsummed(program: Program, sums: Sequence[Marginal]) -> list[Parameter]:
    """The discrete parameters that are in none of the `sums`."""
    summed = {site for enumeration in sums for site in enumeration.parameters}
    return [s for s in program.parameters if s.discrete and s.node.size and s not in summed]


def require_marginalised(
    program: Program, sums: Sequence[Marginal], held: Sequence[Parameter]
) -> None:
    for site in unsummed(program, sums):
        if site not in held:
            reason = (
                "that takes too many terms, it bounds a continuous parameter, or rewrite=False"
                if has_finite_support(program, site)
                else "it is not a number with a finite range"
            )
            raise ModelError(
                f"'{site.name}' has the discrete prior {type(site.distribution).__name__}, and "
                f"this method would have to sum it out. It cannot: {reason}. Use jg.sample with "
                "its default method or method='gibbs', or use jg.Mixture or jg.HiddenMarkov."
            )
