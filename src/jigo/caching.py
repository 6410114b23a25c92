"""Numba functions whose machine code is kept on disk between runs."""

import functools
import logging
from collections.abc import Callable
from typing import Any

import numba


def cached(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """`numba.njit` with a cache, without the GIL, and with NumPy's division by zero.

    Numba keeps the cache in `NUMBA_CACHE_DIR`, beside the source, or in the user's cache folder,
    whichever it can write to first. With none of them, each process compiles for itself.
    """
    if function is None:
        return functools.partial(cached, **options)
    compiled = numba.njit(nogil=True, error_model="numpy", **options)(function)
    try:
        # With NUMBA_DISABLE_JIT the function is still plain Python.
        if compiled is not function:
            compiled.enable_caching()
    except RuntimeError:
        _report_no_cache()
    return compiled


@functools.cache
def _report_no_cache() -> None:
    logging.getLogger("jigo").warning(
        "jigo has nowhere to keep compiled code, so the first fit of every process is slow. "
        "Set the NUMBA_CACHE_DIR environment variable to a folder that you may write to."
    )
