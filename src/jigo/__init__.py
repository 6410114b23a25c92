"""Bayesian machine learning: write the model the obvious way, get the posterior fast."""

from . import lazy

# __init__.pyi lists the public names. Each loads its module on first use.
__getattr__, __dir__, __all__ = lazy.attach(__name__, __file__)
