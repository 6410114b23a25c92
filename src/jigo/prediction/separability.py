"""Whether a model is separable over rows, so that new rows mean what the fitted ones did.

NumPy works on the data before JAX sees anything, so what a model does with an argument cannot be
read from its graph. It is found by experiment: trace the model on two sets of rows, together and
apart, and compare the sites at one draw. If they differ, the model takes a statistic of the rows.
It is then traced with the statistics of the fit, and refused if they still differ.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jigo.data import canonical
from jigo.errors import ModelError
from jigo.ir import Deterministic, Levels, Observation, Parameter, Program, Site, derive_tree
from jigo.modelling import ReplayError, Statistics, same
from jigo.prediction.conditioning import copy_graph, with_fitted_values, with_sites
from jigo.prediction.exchangeability import check_new_levels
from jigo.prediction.global_rows import require_rows_in_arguments
from jigo.prediction.new_data import NewData, recounted
from jigo.prediction.probes import (
    Arrays,
    Probe,
    agree_on_overlap,
    ancestors_of,
    has_callback,
    is_equivariant,
    primitives_of,
)

#: An adaptive solver takes other steps for other output times.
_TOLERANCE, _SOLVER_TOLERANCE = 1e-7, 1e-3


@dataclass
class _Experiment:
    """The model on some rows, and on their first and last parts alone."""

    whole: Probe
    head: Probe
    tail: Probe | None
    #: Whether the whole is the fitted rows followed by the new ones.
    joined: bool = False
    #: Where the parts meet, if all three have the same number of rows.
    seam: int | None = None


@dataclass
class _SiteClasses:
    """The names of a program's sites, by how they depend on other rows."""

    probe: Probe
    experiment: _Experiment | None
    is_replayed: bool
    #: Whether no site runs over the new arrays, as over rows.
    are_settings: bool = False
    #: Those that depend on other rows in a way that has no meaning for new ones.
    faults: list[str] = field(default_factory=list)
    #: Those that take the new rows as a series of their own: recursions, and what cannot be tested.
    restarted: list[str] = field(default_factory=list)
    #: Sums and the like over the new rows.
    aggregates: list[str] = field(default_factory=list)
    #: Derived quantities that keep their fitted values.
    kept: set[str] = field(default_factory=set)


class RowSeparation:
    """Builds the program for new rows, in which the arrays named `absent` are missing.

    `recorded` has the statistics of the fit, if they are at hand.
    """

    def __init__(self, data: NewData, absent: list[str], recorded: Statistics | None) -> None:
        self._recorded = recorded
        self.data, self.absent, self.fitted = data, absent, data.model.program
        self.blank = data.blank(absent, data.count)

    def program(self) -> Program | None:
        """The program, or None if the model cannot be traced on the new rows."""
        try:
            plain = self._classify(None)
        except ModelError:
            # A shape such as codes.max() + 1 is right once the statistic keeps its fitted value.
            if (found := self._replayed()) is None or found.faults:
                raise
        else:
            replayed = None if plain and self._is_settled(plain) else self._replayed()
            found = replayed if replayed and not (plain and replayed.faults) else plain
        if found and found.faults:
            raise ModelError(
                f"'{found.faults[0]}' for one row depends on which other rows are passed, so new "
                "rows would not mean what the fitted ones did. The usual cause is len(x), x[0], a "
                "rank or np.unique inside the model: compute it once, outside, and pass it in. "
                "To continue a series, pass the old rows followed by the new ones."
            )
        return self._finished(found, self._with_fresh_aggregates(found)) if found else None

    def _replayed(self) -> _SiteClasses | None:
        with contextlib.suppress(ReplayError):
            return self._classify(frozenset()) if self._statistics.reductions else None
        return None

    def _is_settled(self, plain: _SiteClasses) -> bool:
        """Whether the statistics of the fit would make no difference."""
        if plain.faults or plain.restarted or plain.aggregates:
            return False
        if plain.are_settings or not self._statistics.reductions:
            return True
        # A threshold such as x > np.median(x) may pass the experiment by chance.
        with contextlib.suppress(ReplayError):
            if probe := self._probe(self.blank, frozenset()):
                return not probe.differences(plain.probe)
        return True

    @functools.cached_property
    def _reference(self) -> tuple[Any, Probe]:
        """The fitted rows under the new settings, if they go together: arguments and program."""
        data = self.data
        if data.has_settings:
            shortened = {name: data.old[name] for name in data.lengthened}
            given = data.with_arrays(shortened | data.old_rows(), data.arguments)
            for arguments in given, recounted(given, data.count, data.rows):
                if probe := data.probe({}, arguments):
                    return arguments, probe
        return data.model.arguments, data.fitted

    @property
    def _is_comparable(self) -> bool:
        """Whether the reference has the settings of the prediction."""
        return not self.data.has_settings or self._reference[1].program is not self.fitted

    @functools.cached_property
    def _statistics(self) -> Statistics:
        if self._recorded and self._reference[1].program is self.fitted:
            return self._recorded
        statistics = Statistics(self.data.rows)
        traced = self.data.probe({}, self._reference[0], None, statistics)
        return statistics if traced else Statistics(self.data.rows)

    @functools.cached_property
    def _ends(self) -> frozenset[int]:
        """The statistics that give an ODE's last time, t.max(). It must run to the new one."""
        if not any(map(_is_solved, self.fitted.of(Observation))):
            return frozenset()
        arrays, statistics = (self.data.old[x] for x in self.data.replaced), self._statistics
        times = (x for x in arrays if x.ndim == 1 and x.size and x.dtype.kind in "fi")
        ends = [x[-1] for x in times if (np.diff(x) > 0).all()]
        values = ((k, statistics.recorded[k][1]) for k in statistics.reductions)
        return frozenset(k for k, value in values if not value.ndim and value in ends)

    def _probe(
        self,
        changes: Arrays,
        released: frozenset[int] | None,
        base: Any = None,
        levels: Levels | None = None,
    ) -> Probe | None:
        """A trace that replays all statistics but the `released` ones, or for None replays none."""
        statistics = None if released is None else self._statistics.replay(released | self._ends)
        return self.data.probe(changes, base, levels, statistics)

    def _classify(self, released: frozenset[int] | None) -> _SiteClasses | None:
        data = self.data
        if (probe := self._probe(self.blank, released)) is None:
            return None
        program, base = probe.program, self._reference[1]
        data.require_same_parameters(program)
        kept = check_new_levels(data, probe, lambda x: self._probe(self.blank, released, None, x))
        experiment = self._experiment(probe, released)
        found = _SiteClasses(probe, experiment, released is not None, kept=kept)
        names = [name for name in probe.shared(base) if name not in kept]
        by_row = [name for name in names if experiment and self._runs_over_rows(name, experiment)]
        if not by_row and not data.extends and (data.opaque or not self._outcomes):
            # The new arrays are settings, such as weights, or rows that cannot be varied.
            found.are_settings = True
            shapes = {name: base.program.sites[name].shape for name in names if not experiment}
            found.restarted = [name for name, shape in shapes.items() if data.rows in shape]
            return found
        for name in names:
            site = program.sites[name]
            if isinstance(site, Parameter):
                has_grown = site.shape != data.draw[name].shape
                found.faults += [name] * (
                    has_grown and not agree_on_overlap(base[name], probe[name])
                )
            elif experiment and name in by_row:
                self._compare_parts(site, experiment, found, released)
            elif agree_on_overlap(base[name], probe[name]):
                continue
            elif not experiment and data.rows in base.program.sites[name].shape:
                found.restarted.append(name)
            elif data.extends and not by_row and isinstance(site, Observation):
                found.faults += [name] * self._is_comparable
            elif self._sums_over_rows(name, probe) or not self._is_comparable:
                found.aggregates.append(name)
            elif isinstance(site, Deterministic):
                found.kept.add(name)
            else:
                found.faults.append(name)
        return found

    def _experiment(self, probe: Probe, released: frozenset[int] | None) -> _Experiment | None:
        """The old and new rows joined, or else spliced at the middle, or the old ones in halves."""
        data, (arguments, base) = self.data, self._reference
        if data.extends and self._is_comparable:
            return _Experiment(probe, base, None, joined=True)
        new = {name: data.new[name] for name in data.replaced} | self.blank
        can_splice, half = self._is_comparable and not has_callback(probe.program), data.rows // 2
        if can_splice and (whole := self._spliced(new, data.rows, 0, released)):
            self._require_codes(probe.program, whole.program)
            return _Experiment(whole, base, probe, joined=True)
        require_rows_in_arguments(data, ignore_position=False)
        if data.opaque or not half:
            return None
        can_splice = can_splice and data.count == data.rows
        if can_splice and (whole := self._spliced(new, half, half, released)):
            return _Experiment(whole, base, probe, seam=half)
        parts = []
        for order in np.split(np.arange(data.rows), [half]):
            changes = {name: data.old[name][order] for name in new}
            settings = arguments, recounted(arguments, data.rows, len(order))
            probes = (self._probe(changes, released, x) for x in settings)
            parts.append(next(filter(None, probes), None))
        head, tail = parts
        if head is None or tail is None:
            return None
        data.require_same_parameters(head.program)
        return _Experiment(base, head, tail)

    def _spliced(self, new: Arrays, end: int, start: int, released: Any) -> Probe | None:
        """The old rows up to `end`, followed by the new ones from `start`."""
        try:
            rows = {name: _joined(self.data.old[name][:end], x[start:]) for name, x in new.items()}
        except (ValueError, TypeError):
            return None
        if probe := self._probe(rows, released):
            self.data.require_same_parameters(probe.program)
        return probe

    def _require_codes(self, program: Program, whole: Program) -> None:
        """Refuse an outcome that runs over the levels of a group, and not over the rows."""
        rows, count = self.data.rows, self.data.count
        columns = [self.data.old[name] for name in self.data.replaced]
        dims = [dim for dim, levels in self.fitted.levels.items() if len(levels) == rows]
        for site in self.fitted.of(Observation) if dims and count else ():
            if site.shape[:1] != (rows,) or site.name not in whole.sites:
                continue
            lengths = whole.sites[site.name].shape[0], program.sites[site.name].shape[0]
            by_level = [dim for dim in dims if len(whole.levels[dim]) == lengths[0]]
            firsts = [canonical(x[0]) for x in columns if x.ndim == 1]
            is_labelled = any(x in self.fitted.levels[dim] for x in firsts for dim in by_level)
            if is_labelled and lengths != (rows + count, count):
                raise ModelError(
                    f"'{site.name}' has an element for each level of {by_level[0]!r}, whatever "
                    "the new rows are. Index its parameters with the codes that jg.group "
                    "returns, as in theta[codes]."
                )

    def _runs_over_rows(self, name: str, experiment: _Experiment) -> bool:
        head, whole = (x.program.sites.get(name) for x in (experiment.head, experiment.whole))
        if head is None or whole is None or isinstance(head, Parameter):
            return False
        if experiment.seam or (experiment.tail is None and self.data.count == self.data.rows):
            return any(0 <= self.data.rows - n < self.data.rows / 2 for n in head.shape)
        return head.shape != whole.shape

    def _sums_over_rows(self, name: str, probe: Probe) -> bool:
        """Whether a site with no axis over the rows is computed from arrays that have one."""
        old, new = (_input_shapes(x.program.sites[name]) for x in (self._reference[1], probe))
        return any(self.data.rows in shape for shape in old) or old != new

    def _compare_parts(
        self, site: Site, test: _Experiment, found: _SiteClasses, released: Any
    ) -> None:
        name, rows, seam = site.name, self.data.rows, test.seam
        whole, head, tail = test.whole[name], test.head[name], test.tail and test.tail[name]
        tolerance = _SOLVER_TOLERANCE if _is_solved(site) else _TOLERANCE

        def cut(arrays: list[np.ndarray], first: bool) -> list[np.ndarray]:
            def part(n: int) -> slice:
                if seam is None or not 0 <= rows - n < rows / 2:
                    return slice(None)
                # A lag shortens an axis, and so many rows after the seam still look across it.
                return slice(max(seam - rows + n, 0)) if first else slice(seam, None)

            return [x[tuple(map(part, x.shape))] for x in arrays]

        if not agree_on_overlap(cut(head, True), cut(whole, True), False, tolerance):
            found.faults.append(name)
        elif tail and not agree_on_overlap(cut(tail, False), cut(whole, False), True, tolerance):
            is_recursion = self._is_recursion(name, test, released)
            (found.restarted if is_recursion else found.faults).append(name)

    def _is_recursion(self, name: str, test: _Experiment, released: Any) -> bool:
        """Whether a row depends on those before it, and not just on its place or the first."""
        data, (arguments, base) = self.data, self._reference
        parts, site = (test.head.program, test.whole.program), base.program.sites[name]
        if _is_solved(site) or len({_scan_lengths(part.sites[name]) for part in parts}) > 1:
            return True

        def arrays(order: np.ndarray) -> list[np.ndarray] | None:
            changes = {x: data.old[x][order] for x in data.replaced + self.absent}
            probe = self._probe(changes, released, arguments)
            return probe[name] if probe else None

        order = np.arange(data.rows)
        if (rolled := arrays(np.roll(order, 1))) is None:
            # It insists on the order of its rows.
            return any(x.startswith(("cum", "scan")) for x in primitives_of(site))
        if is_equivariant(base[name], rolled, data.rows):
            return False

        def last(values: list[np.ndarray]) -> list[np.ndarray]:
            return [
                x[tuple(-1 if 2 * n > data.rows >= n else slice(None) for n in x.shape)]
                for x in values
            ]

        inner = (order > 0) & (order < data.rows - 1)
        others = (arrays(np.where(inner, end, order)) for end in order[[0, -1]])
        return any(x is not None and not same(last(x), last(base[name])) for x in others)

    @functools.cached_property
    def _outcomes(self) -> list[str]:
        """The replaced arrays from which observed values come."""
        data, values = self.data, [site.value for site in self.fitted.outcomes.values()]
        found = []
        for name in data.replaced:
            old = data.old[name]
            if old.dtype.kind in "fib":
                arguments = data.with_arrays({name: _altered(old)}, data.model.arguments)
                with contextlib.suppress(Exception), np.errstate(all="ignore"):
                    outcomes = data.model.retraced(arguments).outcomes.values()
                    found += [name] * (not same(values, [site.value for site in outcomes]))
        return found

    def _with_fresh_aggregates(self, found: _SiteClasses) -> Program:
        """Compute afresh the statistics that only sums over the new rows use, such as weights.

        A new outcome may enter such a sum row by row, as in a score, but not through a statistic.
        """
        if not found.aggregates:
            return found.probe.program
        data, (arguments, base) = self.data, self._reference
        outcomes = data.resized(self._outcomes)
        other = data.probe(data.rolled(outcomes), arguments) if outcomes else None
        scores = other.differences(base) if other else []

        def leaks(probe: Probe, released: frozenset[int] | None, names: list[str]) -> list[str]:
            if not outcomes or not names:
                return []
            other = self._probe(self.blank | outcomes, released)
            return [x for x in names if not other or not same(other[x], probe[x])]

        sums, others = found.aggregates, [x for x in found.aggregates if x not in scores]
        best = fixed = found.probe
        released = frozenset[int]() if found.is_replayed else None
        for place in self._statistics.reductions if found.is_replayed else ():
            more = frozenset([*(released or ()), place])
            if probe := self._probe(self.blank, more):
                moved = probe.differences(best)
                is_known = not any(np.isnan(x).any() for name in moved for x in probe[name])
                if is_known and set(moved) <= set(sums) and not leaks(probe, more, others):
                    best, released = probe, more
        if faults := leaks(best, released, [*others, *best.differences(fixed)]):
            raise ModelError(
                f"'{faults[0]}' takes a statistic of {self._outcomes[0]!r}, which could be that "
                "of the fit or that of the new rows. Leave the outcome out of the new rows, or "
                "compute the statistic outside the model and pass it in."
            )
        return best.program

    def _finished(self, found: _SiteClasses, program: Program) -> Program:
        base, test = self._reference[1].program, found.experiment
        source = base if base.levels == self.fitted.levels else self.fitted
        program = with_fitted_values(program, source, found.kept)
        if not (test and test.joined):
            return program
        given = (self._given_fitted_rows(site, test) for site in program.of(Observation))
        return with_sites(program, filter(None, given))

    def _given_fitted_rows(self, site: Observation, test: _Experiment) -> Observation | None:
        """If the rows are one correlated vector, the new ones given the fitted outcomes."""
        data, old = self.data, self.fitted.outcomes.get(site.name)
        if old is None or not hasattr(site.distribution, "given_first") or not test.tail:
            return None
        joint: Any = test.whole.program.sites[site.name]
        if (
            joint.shape != (*old.shape[:-1], old.shape[-1] + site.shape[-1])
            or old.shape[-1] != data.rows
        ):
            return None
        # If the covariance goes by the place of a row and not by its data, they are a new series.
        arguments, base = self._reference
        rolled = data.probe(data.rolled(data.replaced + data.omitted), arguments)
        if not rolled or not is_equivariant(base[site.name], rolled[site.name], data.rows):
            return None
        distribution = copy_graph(joint.distribution, test.tail.program)
        given = derive_tree(type(distribution).given_first, distribution, old.value)
        return dataclasses.replace(site, distribution=given)


def _is_solved(site: Site) -> bool:
    """Whether it comes from an iterative solver, as of an ODE."""
    return any(name == "while" or "callback" in name for name in primitives_of(site))


def _input_shapes(site: Site) -> set[tuple[int, ...]]:
    return {x.shape for node in ancestors_of(site) if node.step for x in node.step.inputs}


def _scan_lengths(site: Site) -> tuple[int, ...]:
    steps = (node.step for node in ancestors_of(site) if node.step and node.step.name == "scan")
    return tuple(step.equation.params["length"] for step in steps)


def _joined(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Labels of unlike types are kept as they are, where NumPy would turn numbers into text."""
    kinds = {old.dtype.kind, new.dtype.kind}
    is_mixed = len(kinds) > 1 and not kinds <= set("fib")
    return np.concatenate([np.array(list(x), object) if is_mixed else x for x in (old, new)])


def _altered(values: np.ndarray) -> np.ndarray:
    """Other values that are as valid as these: the last row, and then the first throughout."""
    return np.roll(values, 1, axis=0)[np.minimum(np.arange(len(values)), 1)]
