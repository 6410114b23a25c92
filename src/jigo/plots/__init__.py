"""Plots of a posterior. Each is a Matplotlib figure, made without touching global state."""

from jigo import lazy

__getattr__, __dir__, __all__ = lazy.attach(__name__, __file__)
