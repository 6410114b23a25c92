"""Transformations of a program that keep its posterior, and the density that results."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
