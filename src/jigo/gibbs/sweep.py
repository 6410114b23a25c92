"""Choosing the blocks of a Gibbs sweep, and the update that each gets."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jigo._typing import Array
from jigo.compiler import Kernel
from jigo.errors import ModelError
from jigo.gibbs.augmentation import augmented, has_mixture_prior
from jigo.gibbs.conditionals import (
    ConditionalDensity,
    ConjugateUpdate,
    EnumeratedUpdate,
    GaussianUpdate,
    Update,
)
from jigo.gibbs.conjugacy import family_of, gaussian
from jigo.gibbs.constraints import Constraints
from jigo.gibbs.coupling import couplings, selected_priors
from jigo.gibbs.discrete_metropolis import ParallelMetropolis, SequentialMetropolis, has_fixed_total
from jigo.gibbs.reversible_jump import ReversibleJump
from jigo.ir import (
    Evaluator,
    Parameter,
    Program,
    Site,
    bounds,
    compile_for_values,
    depends,
    terms_with,
)
from jigo.passes import (
    ELEMENTWISE_PASSES,
    LIKELIHOOD_PASSES,
    Density,
    Enumeration,
    LogTerm,
    Plan,
    enumerations,
    factor_graph_of,
    has_finite_support,
    run_passes,
    summable,
    unreduced,
    unsummed,
)

#: A correlated normal block costs a pass over the data for each element. Parameters are joined
#: into one block up to the first size, and one that exceeds the second on its own is left to NUTS.
_LARGEST_JOINED, _LARGEST_CORRELATED = 32, 200
#: Each group of elements that move together is compiled on its own.
_MOST_GROUPS = 8


def _total(terms: Sequence[LogTerm], values: Mapping[str, Array]) -> Any:
    evaluator = Evaluator(values)
    return sum(term(evaluator) for term in terms)


def needs_gibbs(program: Program, rewrite: bool) -> bool:
    """Whether NUTS alone would leave a parameter out, stay in one mode, or have nothing to move."""
    kinds = {site.discrete for site in program.parameters if site.node.size}
    if True not in kinds:
        return any(map(has_mixture_prior, program.parameters))
    if kinds == {True} or unsummed(program, summable(program) if rewrite else ()):
        return True
    return bool(couplings(augmented(program, ())))


class Sweep:
    """Updates for the discrete parameters and, if asked, the conjugate ones. NUTS gets the rest.

    Args:
        given: the parameters that the user updates.

    Attributes:
        declared: the model's own program. `program` also has the labels of its mixture priors.
        constraints: on the labels that change one element at a time.
        density: that of the block for NUTS, if there is one.
        jumps: the updates of labels that must move together with some of that block.
    """

    def __init__(
        self,
        program: Program,
        given: Sequence[str],
        *,
        conjugate: bool,
        rewrite: bool,
        native: bool,
    ) -> None:
        program.require_unknowns()
        self.declared, program = program, augmented(program, given)
        self.program, self._rewrite, self._native = program, rewrite, native
        self._single_site: list[Parameter] = []
        self._terms: dict[Site, LogTerm] = {}
        self.given = [site for site in program.parameters if site.name in given]
        sites = [s for s in program.parameters if s.node.size and s not in self.given]
        coupled = couplings(program, self.given)
        labels = [coupling.label for coupling in coupled]
        sites = [site for site in sites if site not in labels]
        continuous = [site for site in sites if not site.discrete]
        # NUTS need not condition on what is summed out, which is drawn right after its step.
        sums = summable(program, labels, native) if rewrite and not conjugate else []
        self.updates: list[Update] = [EnumeratedUpdate(e, native, e.summary) for e in sums]
        self.updates += self._discrete([s for s in unsummed(program, sums) if s in sites])
        if conjugate:
            local = {s for c in coupled for s in (*c.owners, *selected_priors(program, c.label))}
            self.updates += self._conjugate([site for site in continuous if site not in local])
        held = [site for update in self.updates[len(sums) :] for site in update.parameters]
        held = list(dict.fromkeys(held + self.given + labels))
        self.density, self.jumps = None, []
        if any(site not in held for site in continuous):
            plan = Plan.of(program, held, labels, native)
            self.density = Density(run_passes(plan, ELEMENTWISE_PASSES if rewrite else ()))
            self.jumps = [ReversibleJump(self.density, coupling) for coupling in coupled]
        self._labels = labels
        self.constraints = Constraints(program, self._single_site + labels, native)

    def _log_density(self, sites: Sequence[Parameter]) -> ConditionalDensity:
        """The sum of the terms that depend on `sites`."""
        return self._sum_of(terms_with(self.program, depends([site.node for site in sites])))

    def _sum_of(self, sites: Sequence[Any]) -> ConditionalDensity:
        for site in sites:
            if site not in self._terms:
                plan = Plan(self.program, [], {site.name: site})
                plan = run_passes(plan, LIKELIHOOD_PASSES if self._rewrite else ())
                (self._terms[site],) = plan.terms.values() or map(
                    unreduced, plan.likelihood.values()
                )
        return functools.partial(_total, [self._terms[site] for site in sites])

    def _discrete(self, sites: Sequence[Parameter]) -> Iterator[Update]:
        whole = enumerations(
            self.program,
            [site for site in sites if has_finite_support(self.program, site)],
            self._native,
        )
        for enumeration in whole:
            yield EnumeratedUpdate(
                enumeration, self._native, f"exact draw over {enumeration.description}"
            )
        for site in sites:
            if not any(site in enumeration.parameters for enumeration in whole):
                self._single_site += [] if site.event_ndim else [site]
                yield from self._in_groups(site)

    def _in_groups(self, site: Parameter) -> Iterator[Update]:
        """Chromatic Gibbs: the elements of one colour share no term, and move at once."""
        program, native, links = self.program, self._native, factor_graph_of(self.program, [site])
        counts = bool(site.event_ndim) and has_fixed_total(site)
        if counts and depends(bounds(site)):
            raise ModelError(
                f"The total of '{site.name}' is a parameter, and neither can move without the "
                "other. Declare the counts on their own, as with jg.Poisson, and add them up."
            )
        colours = links.colours()
        if counts or site.event_ndim or (groups := colours.max() + 1) > _MOST_GROUPS:
            yield SequentialMetropolis(program, site, native, self._log_density([site]), counts)
            return
        how = f", in {groups} groups of elements that share no term" if groups > 1 else ""
        for moving in (colours == colour for colour in range(groups)):
            units = np.where(moving, np.cumsum(moving) - 1, -1)
            if (
                has_finite_support(program, site)
                and (part := Enumeration(program, links, units, native)).cheap
            ):
                yield EnumeratedUpdate(part, native, f"exact draw of each element{how}")
            else:
                yield ParallelMetropolis(
                    program, site, native, moving.reshape(site.shape), f"Metropolis{how}"
                )

    def _conjugate(self, sites: Sequence[Parameter]) -> Iterator[Update]:
        program, native = self.program, self._native
        blocks: list[list[Parameter]] = []
        for site in sites:
            if family := family_of(program, site):
                yield ConjugateUpdate(program, site, native, family, self._log_density([site]))
            elif kind := gaussian(program, [site]):
                partner = next((block for block in blocks if self._joins(block, site)), None)
                if partner:
                    partner.append(site)
                elif kind == "independent" or site.node.size <= _LARGEST_CORRELATED:
                    blocks.append([site])
        for block in blocks:
            correlated = gaussian(program, block) == "correlated"
            yield GaussianUpdate(program, block, native, correlated, self._log_density(block))

    def _joins(self, block: list[Parameter], site: Parameter) -> bool:
        """Whether to draw them jointly. An intercept and a slope mix far better that way."""
        joined, theirs = [*block, site], terms_with(self.program, depends([s.node for s in block]))
        return (
            sum(member.node.size for member in joined) <= _LARGEST_JOINED
            and any(term in theirs for term in terms_with(self.program, site.node.depends))
            and gaussian(self.program, joined) is not None
        )

    @functools.cached_property
    def joint(self) -> Kernel:
        """The log density of the data and all parameters."""
        total = self._sum_of([*self.declared.parameters, *self.declared.likelihood])
        return compile_for_values(self.program, lambda values: [total(values)], [], self._native)

    @functools.cached_property
    def moving_supports(self) -> list[tuple[Parameter, Kernel]]:
        """NUTS's parameters whose bounds are held, each with a kernel for its prior's arguments."""
        if self.density is None:
            return []
        held = depends([site.node for site in self.density.held if site not in self._labels])

        def arguments(site: Parameter) -> Callable[..., Any]:
            return lambda values: jax.tree.leaves(Evaluator(values)(site.distribution))

        return [
            (site, compile_for_values(self.program, arguments(site), [], self._native))
            for site in self.density.parameters
            if depends(bounds(site)) & held
        ]

    def describe(self) -> list[str]:
        """A line for each block, in the order of the sweep."""
        blocks = [(self.density.parameters, "NUTS")] if self.density else []
        blocks += [([jump.label], jump.description) for jump in self.jumps]
        lines = [*blocks, *((update.parameters, update.description) for update in self.updates)]
        lines += [([site], "draw from the conditional that you gave") for site in self.given]
        named = (f"{', '.join(site.name for site in sites)}: {how}" for sites, how in lines)
        return list(dict.fromkeys(named))
