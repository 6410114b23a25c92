"""Gaussian processes: an estimator that needs no tuning, and pieces for use in any model."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
