"""Bayesian machine learning: write the model the obvious way, get the posterior fast."""

import lazy_loader

# __init__.pyi lists the public names. Each loads its module on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
