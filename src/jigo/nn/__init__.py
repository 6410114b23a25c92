"""Neural networks that know when they do not know."""

from jigo import lazy

__getattr__, __dir__, __all__ = lazy.attach(__name__, __file__)
