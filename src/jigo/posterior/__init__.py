"""Draws, their diagnostics, and predictions from them."""

from jigo.posterior.posterior import Posterior

__all__ = ["Posterior"]
