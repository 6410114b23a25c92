"""Mixture models and topic models, as scikit-learn estimators."""

from jigo import lazy

__getattr__, __dir__, __all__ = lazy.attach(__name__, __file__)
