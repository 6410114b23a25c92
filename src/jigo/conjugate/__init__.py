"""Exact Bayesian updates for likelihoods with a conjugate prior.

A prior is a state that has seen no data. `update` returns a new state, `history` the states along
the way, and one state may hold many independent arms.
"""

from .counts import BetaBernoulli, GammaExponential, GammaPoisson
from .dirichlet import DirichletCategorical
from .linear import LinearRegression, NormalWishart
from .normal import NormalGamma, NormalKnownVariance
from .state import Conjugate, stack

__all__ = [
    "BetaBernoulli",
    "Conjugate",
    "DirichletCategorical",
    "GammaExponential",
    "GammaPoisson",
    "LinearRegression",
    "NormalGamma",
    "NormalKnownVariance",
    "NormalWishart",
    "stack",
]
