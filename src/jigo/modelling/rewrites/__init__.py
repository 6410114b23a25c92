"""Rewrites that make the log density cheaper or easier to sample, and leave the posterior alone."""

from jigo.modelling.rewrites.hierarchy import Hierarchy
from jigo.modelling.rewrites.likelihood import Term, rewritten, written

__all__ = ["Hierarchy", "Term", "rewritten", "written"]
