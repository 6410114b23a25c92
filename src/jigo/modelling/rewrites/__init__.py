"""Rewrites that make the log density cheaper or easier to sample, and leave the posterior alone."""

from jigo.modelling.rewrites.centring import Effect, find_effects
from jigo.modelling.rewrites.likelihood import Term, rewritten, written

__all__ = ["Effect", "Term", "find_effects", "rewritten", "written"]
