"""The methods of `jg.sample`. Each turns a model and its options into chains."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
