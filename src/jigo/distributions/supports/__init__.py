"""Sets of values, each with its map from unconstrained space.

A support says which values a distribution can take, and which values a parameter may have.
"""

from jigo.distributions.supports.matrix import (
    cholesky_factor,
    correlation_cholesky,
    positive_definite,
)
from jigo.distributions.supports.scalar import (
    Circular,
    ExtendedReal,
    Integers,
    Interval,
    Support,
    binary,
    circular,
    count,
    extended_real,
    integer,
    nonnegative,
    positive,
    real,
    unit_interval,
)
from jigo.distributions.supports.vector import (
    Counts,
    OrderedVectors,
    Product,
    Series,
    Simplex,
    Vectors,
    ordered,
    positive_vector,
    real_vector,
    simplex,
)

__all__ = [
    "Circular",
    "Counts",
    "ExtendedReal",
    "Integers",
    "Interval",
    "OrderedVectors",
    "Product",
    "Series",
    "Simplex",
    "Support",
    "Vectors",
    "binary",
    "cholesky_factor",
    "circular",
    "correlation_cholesky",
    "count",
    "extended_real",
    "integer",
    "nonnegative",
    "ordered",
    "positive",
    "positive_definite",
    "positive_vector",
    "real",
    "real_vector",
    "simplex",
    "unit_interval",
]
