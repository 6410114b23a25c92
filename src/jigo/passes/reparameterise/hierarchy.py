"""Finding the hierarchical effects of a model, whether it was written centred or not."""

from __future__ import annotations

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np

from jigo import distributions
from jigo.ir import VIEWS, Node, Parameter, Program, Value, ancestors, depends, nodes_in
from jigo.passes.base import Pass, Plan, Transform
from jigo.passes.reparameterise.centring import Effect, PopulationMean, ZeroSumEffect

#: A correlated vector is mapped one element after another, so its code grows with its length.
_LONGEST_VECTOR = 10


@dataclasses.dataclass
class Centre(Pass):
    """Gives each effect and population mean an adaptive centring."""

    transforms: dict[str, Transform]
    order: list[Parameter]

    @classmethod
    def match(cls, plan: Plan) -> Iterator[Self]:
        sites = [old.site for old in plan.transforms if type(old) is Transform]
        labels = depends([site.node for site in plan.coupled])
        # A map may depend on nothing that is summed out, held or transformed in another way.
        free = {old.site for old in plan.transforms if not old.standardised}
        others = depends([s.node for s in plan.program.parameters if s not in free]) & ~labels
        sites = [site for site in sites if not depends(site.distribution) & others]
        found = Hierarchy(plan.program, sites, labels)
        effects = {
            name: type(x)(
                x.site, [*itertools.takewhile(lambda step: not depends(step) & others, x.path)]
            )
            for name, x in found.effects.items()
        }
        means = {
            name: PopulationMean(x.site, [effects[effect.site.name] for effect in x.effects])
            for name, x in found.means.items()
        }
        yield cls({**effects, **means}, found.order())

    def apply(self, plan: Plan) -> Plan:
        by_name = {old.site.name: old for old in plan.transforms if not old.joint} | self.transforms
        order = [by_name[site.name] for site in self.order if site.name in by_name]
        return dataclasses.replace(plan, transforms=order + [x for x in plan.transforms if x.joint])

    def describe(self) -> list[str]:
        names = [name for name, new in self.transforms.items() if new.adaptive]
        return [f"{name}: centring fitted for each element in warm-up" for name in names]


class Hierarchy:
    """The effects and the population means among `sites`, by name.

    `labels` has the bits of the discrete parameters that an effect's map may depend on.
    """

    def __init__(self, program: Program, sites: Sequence[Parameter], labels: int) -> None:
        self._parameters, self._labels = program.parameters, labels
        terms = [*program.parameters, *program.likelihood]
        roots = nodes_in([[getattr(s, f, None) for f in ("distribution", "value")] for s in terms])
        #: The nodes that each node goes into. None stands for a term of the log density.
        self._users: dict[Node, list[Node | None]] = defaultdict(list)
        for node in ancestors(roots):
            for source in nodes_in(node.step.inputs) if node.step else ():
                self._users[source].append(node)
        for node in roots:
            self._users[node].append(None)
        #: For each parameter's bit, those of all parameters that must be computed before it.
        self._needs: dict[int, int] = {}
        for site in self._parameters:
            self._needs[site.node.depends] = self._behind(site.distribution)

        free = [site for site in sites if site.node.size and site.initial is None]
        self.effects = {s.name: effect for s in free if (effect := self._as_effect(s))}
        others = [site for site in free if site.name not in self.effects]
        self.means = {s.name: mean for s in others if (mean := self._as_mean(s))}

    def order(self) -> list[Parameter]:
        """All parameters, in an order in which they can be computed."""
        return sorted(self._parameters, key=lambda s: self._needs[s.node.depends].bit_count())

    def _behind(self, values: Any) -> int:
        """The bits of all parameters that must be computed before `values`."""
        bits = direct = depends(values)
        for bit, needed in self._needs.items():
            bits |= needed if direct & bit else 0
        return bits

    def _wait_for(self, site: Parameter, values: Any) -> None:
        bit, added = site.node.depends, self._behind(values)
        for other, needed in self._needs.items():
            self._needs[other] |= added if other == bit or needed & bit else 0

    def _as_effect(self, site: Parameter) -> Effect | None:
        prior: Any = site.distribution
        if type(prior) is distributions.MultivariateNormal:
            suitable = prior.precision_matrix is None and site.shape[-1] <= _LONGEST_VECTOR
            return Effect(site) if suitable and depends(prior) else None
        if isinstance(prior, distributions.ZeroSum):
            path = self._path(site.node, scalings_only=True)
            scaled = depends([prior, path])
            if not scaled or scaled & self._labels or 0 in (site.free_shape or ()):
                return None
            self._wait_for(site, [operand for _, operand in path])
            return ZeroSumEffect(site, path)
        if not prior.is_location_scale and type(prior) is not distributions.LogNormal:
            return None
        path = self._path(site.node) if prior.is_location_scale else []
        scales = [x for op, x in path if op in ("mul", "div") and isinstance(x, Node)]
        # Scaling by a parameter that several elements share is the mark of a non-centred form.
        non_centred = scales and all(self._is_shared(scale, site) for scale in scales)
        non_centred = non_centred and not self._is_innovation(site.node)
        switched = depends([x for _, x in path]) & self._labels
        if not non_centred and not switched and not depends([prior.loc, prior.scale]):
            return None
        self._wait_for(site, [operand for _, operand in path])
        return Effect(site, path)

    def _is_innovation(self, node: Node) -> bool:
        """Whether a recursion runs over its elements, so that the data pull on none alone."""
        pending, seen = [node], set()
        while pending:
            source = pending.pop()
            for user in self._users[source]:
                if user is None or user.step is None or user in seen:
                    continue
                name, length = user.step.name, user.step.equation.params.get("length")
                if name == "cumsum" or (name == "scan" and source.shape[:1] == (length,)):
                    return True
                seen.add(user)
                pending += [user] if node.size <= 2 * user.size <= 4 * node.size else []
        return False

    def _is_shared(self, scale: Node, site: Parameter) -> bool:
        """Whether a few numbers set the scales of all elements, as a kernel sets its spectrum."""
        sources = (s.node.size for s in self._parameters if s.node.depends & scale.depends)
        return min(scale.size, sum(sources)) < site.node.size

    def _path(self, start: Node, scalings_only: bool = False) -> list[tuple[str, Value]]:
        """The shifts and scalings of `start`, for as long as it has just one use."""
        path: list[tuple[str, Value]] = []
        node, moved = start, False
        while len(self._users[node]) == 1 and (user := self._users[node][0]) and user.step:
            op, (first, *rest) = user.step.name, user.step.inputs
            if (op in VIEWS and first is node) or (scalings_only and op in ("add", "sub")):
                node, moved = user, True
                continue
            if op not in ("add", "sub", "mul", "div") or (op == "div" and first is not node):
                break
            other = _unbroadcast(rest[0] if first is node else first)
            # Once the elements have moved, only a single number still lines up with them.
            aligned = other.size == 1 or not (moved or scalings_only or user.shape != start.shape)
            if not aligned or self._behind(other) & start.depends:
                break
            if op == "sub" and first is not node:
                path += [("mul", np.array(-1.0)), ("add", other)]
            else:
                path.append((op, other))
            node, moved = user, moved or user.shape != start.shape
        return path

    def _as_mean(self, site: Parameter) -> PopulationMean | None:
        if site.shape or not site.distribution.is_location_scale:
            return None
        effects = []
        for effect in self.effects.values():
            prior: Any = effect.site.distribution
            if effect.site.event_ndim or effect.site.node.size == 1:
                continue
            steps = [("add", prior.loc), ("mul", prior.scale), *effect.path]
            others = [x for op, x in steps if x is not site.node or op not in ("add", "sub")]
            # A mean that followed the labels would link them all.
            forbidden = site.node.depends | self._labels
            if len(others) < len(steps) and not self._behind(others) & forbidden:
                self._wait_for(site, others)
                effects.append(effect)
        return PopulationMean(site, effects) if effects else None


def _unbroadcast(value: Value) -> Value:
    while isinstance(value, Node) and (inputs := value.made_by("broadcast_in_dim")):
        if inputs[0].size > 1:
            break
        value = inputs[0]
    return value
