"""Numba functions whose machine code is kept on disk between runs."""

import functools
import hashlib
import logging
import pickle
import sys
from collections.abc import Callable
from typing import Any

import numba
from numba.core import caching, ccallback, serialize, sigutils


def cached(function: Callable[..., Any] | None = None, /, name: str = "", **options: Any) -> Any:
    """`numba.njit` with a cache, without the GIL, and with NumPy's division by zero.

    Numba keeps the cache in `NUMBA_CACHE_DIR`, beside the source, or in the user's cache folder,
    whichever it can write to first. With none of them, each process compiles for itself. A function
    that is slow to compile has a `name`, under which the wait is announced.
    """
    if function is None:
        return functools.partial(cached, name=name, **options)
    compiled = numba.njit(nogil=True, error_model="numpy", **options)(function)
    try:
        # With NUMBA_DISABLE_JIT the function is still plain Python.
        if compiled is not function:
            compiled._cache = _Cache(function, name)
    except RuntimeError:
        _report_no_cache()
    return compiled


def cached_cfunc(signature: str) -> Callable[[Callable[..., Any]], Any]:
    """`numba.cfunc` with the same cache. The result has the `address` of its machine code."""

    def compile_function(function: Callable[..., Any]) -> Any:
        parsed = sigutils.normalize_signature(signature)
        compiled: Any = ccallback.CFunc(function, parsed, {}, {"error_model": "numpy"})
        try:
            compiled._cache = _Cache(function, "")
        except RuntimeError:
            _report_no_cache()
        compiled.compile()
        return compiled

    return compile_function


class _Files(caching.IndexDataCacheFile):
    """Numba's cache files, where a damaged one counts as missing and is then overwritten.

    Damaged machine code would unpickle and then crash, so each entry carries a checksum.
    """

    def save(self, key: Any, data: Any) -> None:
        content = serialize.dumps((key, data))
        super().save(key, (hashlib.sha256(content).digest(), content))

    def load(self, key: Any) -> Any:
        try:
            checksum, content = super().load(key)
            if hashlib.sha256(content).digest() != checksum:
                return None
        except Exception:
            # There is no entry, or it is damaged, and then unpickling can raise anything.
            return None
        saved_key, data = pickle.loads(content)
        return data if saved_key == key else None

    def _load_index(self) -> dict[Any, str]:
        try:
            return super()._load_index()
        except Exception:
            return {}


class _Cache(caching.FunctionCache):
    def __init__(self, function: Callable[..., Any], name: str) -> None:
        super().__init__(function)
        self._announced = name
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _Files(self.cache_path, self._impl.filename_base, stamp)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        found = super().load_overload(sig, target_context)
        if found is None and self._announced:
            print(
                f"jigo is compiling its {self._announced}. This happens once after installing.",
                file=sys.stderr,
            )
        return found

    def save_overload(self, sig: Any, data: Any) -> None:
        try:
            super().save_overload(sig, data)
        except OSError:
            _report_no_cache()


@functools.cache
def _report_no_cache() -> None:
    logging.getLogger("jigo").warning(
        "jigo has nowhere to keep compiled code, so the first fit of every process is slow. "
        "Set the NUMBA_CACHE_DIR environment variable to a folder that you may write to."
    )
