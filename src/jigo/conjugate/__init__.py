"""Exact Bayesian updates for likelihoods with a conjugate prior.

A prior is a state that has seen no data. `update` returns a new state, `history` the states along
the way, and one state may hold many independent arms.
"""

from jigo.conjugate.counts import BetaBernoulli, GammaExponential, GammaPoisson
from jigo.conjugate.dirichlet import DirichletCategorical
from jigo.conjugate.linear import LinearRegression, NormalWishart
from jigo.conjugate.normal import NormalGamma, NormalKnownVariance
from jigo.conjugate.state import Conjugate, stack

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
