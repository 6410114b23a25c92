"""Public names that load their modules on first use."""

import threading
from typing import Any

import lazy_loader

#: JAX and others import themselves in a circle, and break if two threads enter it at once.
_loading = threading.RLock()
#: The holder may in turn be waiting for a module that this thread is importing.
_PATIENCE_SECONDS = 30


def attach(package: str, file: str) -> tuple[Any, Any, list[str]]:
    """`__getattr__`, `__dir__` and `__all__` for the names in the package's `__init__.pyi`."""
    load, listing, names = lazy_loader.attach_stub(package, file)

    def one_thread_at_a_time(name: str) -> Any:
        locked = name in names and _loading.acquire(timeout=_PATIENCE_SECONDS)
        try:
            return load(name)
        finally:
            if locked:
                _loading.release()

    return one_thread_at_a_time, listing, names
