"""When the linear algebra of a Gaussian process may use more than one thread."""

import contextlib

from jigo.runtime import single_threaded_blas

#: Up to this order, threads gain little, and on a busy machine each call waits for the slowest.
_SMALL_MATRIX = 1000


def blas_threads(order: int) -> contextlib.AbstractContextManager[None]:
    """Holds BLAS to one thread, unless the matrices to be factored have a large `order`."""
    return single_threaded_blas() if order <= _SMALL_MATRIX else contextlib.nullcontext()
