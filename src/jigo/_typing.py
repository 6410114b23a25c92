"""Type aliases for arrays. Importing this module does not import JAX."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    import jax
    import numpy as np
    import numpy.typing as npt

    #: Known values are NumPy's, and values that depend on parameters are JAX's.
    Array: TypeAlias = np.ndarray | jax.Array
    #: What users may pass for numbers.
    ArrayLike: TypeAlias = npt.ArrayLike | jax.Array
else:
    Array = ArrayLike = object

Shape: TypeAlias = tuple[int, ...]
