"""Probability distributions, their supports, and combinators that make new ones from old."""

from jigo.distributions import supports
from jigo.distributions.autoregression import AR
from jigo.distributions.base import Distribution
from jigo.distributions.bounded import Beta, Flat, Uniform, VonMises
from jigo.distributions.categorical import (
    Categorical,
    DirichletMultinomial,
    Multinomial,
    OrderedLogistic,
    OrderedProbit,
)
from jigo.distributions.counts import (
    Bernoulli,
    BetaBinomial,
    Binomial,
    DiscreteUniform,
    Geometric,
    NegativeBinomial,
    Poisson,
)
from jigo.distributions.independent import Independent
from jigo.distributions.information import kl
from jigo.distributions.markov import HiddenMarkov
from jigo.distributions.mixture import Mixture, ZeroInflated
from jigo.distributions.multivariate import (
    Dirichlet,
    LKJCholesky,
    MultivariateNormal,
    MultivariateStudentT,
    Wishart,
)
from jigo.distributions.ordered import Ordered
from jigo.distributions.parameters import parameter
from jigo.distributions.positive import (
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
from jigo.distributions.random_walk import RandomWalk, Seasonal
from jigo.distributions.real import Cauchy, Gumbel, Laplace, Logistic, Normal, StudentT
from jigo.distributions.traits import ConjugatePrior, LinkFunction
from jigo.distributions.truncation import Censored, Truncated
from jigo.distributions.zero_sum import ICAR, ZeroSum, ZeroSumNormal

__all__ = [
    "AR",
    "ICAR",
    "Bernoulli",
    "Beta",
    "BetaBinomial",
    "Binomial",
    "Categorical",
    "Cauchy",
    "Censored",
    "ConjugatePrior",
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
    "LinkFunction",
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
    "RandomWalk",
    "Seasonal",
    "StudentT",
    "Truncated",
    "Uniform",
    "VonMises",
    "Weibull",
    "Wishart",
    "ZeroInflated",
    "ZeroSum",
    "ZeroSumNormal",
    "kl",
    "parameter",
    "supports",
]
