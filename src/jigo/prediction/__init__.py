"""The program from which a fit predicts new rows, and the checks that it may."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
