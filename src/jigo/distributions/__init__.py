"""Probability distributions, their supports, and combinators that make new ones from old."""

from . import supports
from .base import Distribution
from .bounded import Beta, Flat, Uniform, VonMises
from .categorical import (
    Categorical,
    DirichletMultinomial,
    Multinomial,
    OrderedLogistic,
    OrderedProbit,
)
from .counts import (
    Bernoulli,
    BetaBinomial,
    Binomial,
    DiscreteUniform,
    Geometric,
    NegativeBinomial,
    Poisson,
)
from .fields import parameter
from .independent import Independent
from .markov import HiddenMarkov
from .mixture import Mixture, ZeroInflated
from .multivariate import Dirichlet, LKJCholesky, MultivariateNormal, MultivariateStudentT, Wishart
from .ordered import Ordered
from .positive import (
    Exponential,
    Gamma,
    HalfCauchy,
    HalfNormal,
    HalfStudentT,
    InverseGamma,
    LogNormal,
    Pareto,
    Weibull,
)
from .real import Cauchy, Gumbel, Laplace, Logistic, Normal, StudentT
from .truncation import Censored, Truncated

__all__ = [
    "Bernoulli",
    "Beta",
    "BetaBinomial",
    "Binomial",
    "Categorical",
    "Cauchy",
    "Censored",
    "Dirichlet",
    "DirichletMultinomial",
    "DiscreteUniform",
    "Distribution",
    "Exponential",
    "Flat",
    "Gamma",
    "Geometric",
    "Gumbel",
    "HalfCauchy",
    "HalfNormal",
    "HalfStudentT",
    "HiddenMarkov",
    "Independent",
    "InverseGamma",
    "LKJCholesky",
    "Laplace",
    "LogNormal",
    "Logistic",
    "Mixture",
    "Multinomial",
    "MultivariateNormal",
    "MultivariateStudentT",
    "NegativeBinomial",
    "Normal",
    "Ordered",
    "OrderedLogistic",
    "OrderedProbit",
    "Pareto",
    "Poisson",
    "StudentT",
    "Truncated",
    "Uniform",
    "VonMises",
    "Weibull",
    "Wishart",
    "ZeroInflated",
    "parameter",
    "supports",
]
