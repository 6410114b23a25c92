"""The passes, in the order in which they run."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from jigo.passes.base import Pass, Plan
from jigo.passes.gaussian.marginal import IntegrateGaussian
from jigo.passes.gaussian.spectral import RotateGaussian
from jigo.passes.gaussian.transport import MapGaussian
from jigo.passes.likelihood.aggregation import Aggregate
from jigo.passes.likelihood.links import RemoveLink
from jigo.passes.likelihood.merging import MergeRows
from jigo.passes.likelihood.sufficient_statistics import SufficientStatistics
from jigo.passes.marginalise.enumeration import Enumerate
from jigo.passes.reparameterise.hierarchy import Centre
from jigo.runtime import float64

Passes = Sequence[type[Pass]]

LIKELIHOOD_PASSES: Passes = (RemoveLink, SufficientStatistics, Aggregate, MergeRows)
#: For a method that needs each continuous parameter in the coordinates of its own support.
COORDINATE_PRESERVING_PASSES: Passes = (Enumerate, *LIKELIHOOD_PASSES)
#: For a method that draws coordinates from the prior, or updates some parameters itself.
ELEMENTWISE_PASSES: Passes = (*COORDINATE_PRESERVING_PASSES, Centre)
_AFTER_MARGINALS: Passes = (RotateGaussian, MapGaussian, *LIKELIHOOD_PASSES, Centre)
#: For a method that needs a coordinate for each continuous parameter.
REPARAMETERISING_PASSES: Passes = (Enumerate, *_AFTER_MARGINALS)
ALL_PASSES: Passes = (Enumerate, IntegrateGaussian, *_AFTER_MARGINALS)


def run_passes(plan: Plan, passes: Passes) -> Plan:
    with float64():
        for kind in passes:
            for found in list(kind.match(plan)):
                plan = found.apply(plan)
                plan = dataclasses.replace(plan, notes=[*plan.notes, *found.describe()])
    return plan
