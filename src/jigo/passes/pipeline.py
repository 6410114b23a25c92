"""The passes, in the order in which they run."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from jigo.passes.base import Pass, Plan
from jigo.passes.likelihood.aggregation import Aggregate
from jigo.passes.likelihood.links import RemoveLink
from jigo.passes.likelihood.merging import MergeRows
from jigo.passes.likelihood.sufficient_statistics import SufficientStatistics
from jigo.passes.marginalise.enumeration import Enumerate
from jigo.passes.reparameterise.hierarchy import Centre, CentreWithFields
from jigo.runtime import float64

Passes = Sequence[type[Pass]]

LIKELIHOOD_PASSES: Passes = (RemoveLink, SufficientStatistics, Aggregate, MergeRows)
#: For a method that needs each continuous parameter in the coordinates of its own support.
COORDINATE_PRESERVING_PASSES: Passes = (Enumerate, *LIKELIHOOD_PASSES)
#: For a method that draws coordinates from the prior, or updates some parameters itself.
ELEMENTWISE_PASSES: Passes = (*COORDINATE_PRESERVING_PASSES, Centre)
ALL_PASSES: Passes = (*COORDINATE_PRESERVING_PASSES, CentreWithFields)


def run_passes(plan: Plan, passes: Passes) -> Plan:
    with float64():
        for kind in passes:
            for found in list(kind.match(plan)):
                plan = found.apply(plan)
                plan = dataclasses.replace(plan, notes=[*plan.notes, *found.describe()])
    return plan
