"""Gaussian processes: an estimator that needs no tuning, and pieces for use in any model."""

from jigo import lazy

__getattr__, __dir__, __all__ = lazy.attach(__name__, __file__)
