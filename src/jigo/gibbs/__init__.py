"""Gibbs sampling: the blocks of a sweep, and the update that each gets."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
