"""The intermediate representation of a model: a graph, its sites, and analyses of both."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
