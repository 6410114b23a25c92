"""Bayesian machine learning: write the model the obvious way, get the posterior fast."""

from jigo import lazy

# __init__.pyi lists the public names. Each loads its module on first use.
_load, __dir__, __all__ = lazy.attach(__name__, __file__)


def __getattr__(name: str) -> object:
    if name == "__version__":
        from importlib import metadata

        return metadata.version(__name__)
    return _load(name)
