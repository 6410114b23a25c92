"""Running chains to a stopping rule, with checkpoints, locally or on an executor."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
