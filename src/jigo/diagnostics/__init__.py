"""Statistics of arrays of draws: R-hat, effective sample sizes, Pareto k and densities."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
