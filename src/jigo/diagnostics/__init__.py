"""Diagnostics of arrays of draws: R-hat, effective sample sizes and Pareto k."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
