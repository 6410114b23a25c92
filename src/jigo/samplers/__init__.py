"""Transitions and adaptation. They see a dimension and a log density, never a model."""

from jigo.samplers.chain import STATS
from jigo.samplers.nuts import DEEPEST
from jigo.samplers.random import streams
from jigo.samplers.run import Chain, Settings, Target, run_chains

__all__ = ["DEEPEST", "STATS", "Chain", "Settings", "Target", "run_chains", "streams"]
