"""Optimisers, Gaussian approximations and SMC. They see a log density, never a model."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
