"""Services that know nothing of statistics: threads, memory, devices, progress and caches."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
