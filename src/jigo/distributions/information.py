"""Entropies and Kullback-Leibler divergences in closed form, in nats."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from jax import lax

from jigo.distributions import ops
from jigo.distributions.base import Distribution
from jigo.distributions.bounded import Beta, Uniform, VonMises
from jigo.distributions.categorical import Categorical, OrderedLogistic, OrderedProbit
from jigo.distributions.counts import (
    Bernoulli,
    Binomial,
    DiscreteUniform,
    Geometric,
    NegativeBinomial,
    Poisson,
)
from jigo.distributions.entropy import CLOSED_FORMS
from jigo.distributions.linalg import inverse_factor, log_determinant, multiply
from jigo.distributions.multivariate import Dirichlet, MultivariateNormal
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
from jigo.distributions.real import Cauchy, Gumbel, Laplace, Logistic, Normal, StudentT
from jigo.distributions.special import LOG_2, LOG_SQRT_2PI, log_beta, log_scaled_bessel
from jigo.errors import ModelError

_NORMAL, _EULER = LOG_SQRT_2PI + 0.5, np.euler_gamma


def _digamma(x: Any) -> Any:
    return lax.digamma(ops.traceable(x)) if ops.traced(x) else ops.scipy_special().digamma(x)


def _pair(a: Any, b: Any) -> Any:
    return ops.stack(ops.broadcast_arrays(a, b), axis=-1)


def _log_beta(alpha: Any) -> Any:
    return ops.sum(ops.lgamma(alpha), axis=-1) - ops.lgamma(ops.sum(alpha, axis=-1))


def _mean_logs(alpha: Any) -> Any:
    """E[log x] under a Dirichlet."""
    return _digamma(alpha) - _digamma(ops.sum(alpha, axis=-1, keepdims=True))


def _mean_cosine(d: VonMises) -> Any:
    return ops.exp(log_scaled_bessel(1, d.concentration) - log_scaled_bessel(0, d.concentration))


def _log_table(d: Any) -> Any:
    """The log probability of each value of a finite family, along a new last axis."""
    if isinstance(d, Categorical):
        count = (d.logits if d.probs is None else d.probs).shape[-1]
    else:
        count = d.cutpoints.shape[-1] + 1 if hasattr(d, "cutpoints") else 2
    values = np.arange(float(count)).reshape(-1, *(1,) * len(d.batch_shape))
    return ops.moveaxis(d.log_density(values), 0, -1)


def _expectation(log_p: Any, values: Any) -> Any:
    """Σ p × values, in which a value that has no probability does not count."""
    return ops.sum(ops.exp(log_p) * ops.where(log_p > -np.inf, values, 0.0), axis=-1)


def _trial(d: Any) -> Bernoulli:
    return Bernoulli(0.5).replace(probs=d.probs, logits=d.logits)


def _cholesky(d: Any) -> Any:
    if d.precision_matrix is not None:
        root = inverse_factor(ops.cholesky(d.precision_matrix))
        return ops.cholesky(ops.transpose(root) @ root)
    return ops.cholesky(d.covariance_matrix) if d.scale_tril is None else d.scale_tril


def _finite_entropy(d: Any) -> Any:
    return -_expectation(log_p := _log_table(d), log_p)


def _student_entropy(d: Any) -> Any:
    half = d.df / 2
    spread = (half + 0.5) * (_digamma(half + 0.5) - _digamma(half))
    return spread + ops.log(d.scale * ops.sqrt(d.df)) + log_beta(0.5, half)


def _gamma_entropy(d: Any, sign: int) -> Any:
    a = d.concentration
    return a + ops.lgamma(a) + (sign - a) * _digamma(a) - sign * ops.log(d.rate)


def _dirichlet_entropy(alpha: Any) -> Any:
    return _log_beta(alpha) - ops.sum((alpha - 1) * _mean_logs(alpha), axis=-1)


_FINITE = Bernoulli, Categorical, OrderedLogistic, OrderedProbit
CLOSED_FORMS.update(
    {
        Normal: lambda d: ops.log(d.scale) + _NORMAL,
        HalfNormal: lambda d: ops.log(d.scale / 2) + _NORMAL,
        LogNormal: lambda d: ops.log(d.scale) + _NORMAL + d.loc,
        StudentT: _student_entropy,
        HalfStudentT: lambda d: _student_entropy(d) - LOG_2,
        Cauchy: lambda d: ops.log(4 * math.pi * d.scale),
        HalfCauchy: lambda d: ops.log(2 * math.pi * d.scale),
        Laplace: lambda d: ops.log(2 * d.scale) + 1,
        Logistic: lambda d: ops.log(d.scale) + 2,
        Gumbel: lambda d: ops.log(d.scale) + _EULER + 1,
        Exponential: lambda d: 1 - ops.log(d.rate),
        Gamma: lambda d: _gamma_entropy(d, 1),
        InverseGamma: lambda d: _gamma_entropy(d, -1),
        Weibull: lambda d: (
            _EULER * (1 - 1 / d.concentration) + ops.log(d.scale / d.concentration) + 1
        ),
        Pareto: lambda d: ops.log(d.scale / d.alpha) + 1 / d.alpha + 1,
        Uniform: lambda d: ops.log(d.high - d.low),
        Beta: lambda d: _dirichlet_entropy(_pair(d.a, d.b)),
        VonMises: lambda d: d.concentration * (1 - _mean_cosine(d)) - d.log_density(d.loc),
        DiscreteUniform: lambda d: ops.log(d.high - d.low + 1),
        Geometric: lambda d: _finite_entropy(_trial(d)) / _trial(d).moments()[0],
        Dirichlet: lambda d: _dirichlet_entropy(d.concentration),
        MultivariateNormal: lambda d: log_determinant(_cholesky(d)) + d.event_shape[0] * _NORMAL,
        **dict.fromkeys(_FINITE, _finite_entropy),
    }
)


def _normal(p: Any, q: Any, distance: Any = 0.0) -> Any:
    ratio = p.scale / q.scale
    return (ratio**2 - 1 + (distance / q.scale) ** 2) / 2 - ops.log(ratio)


def _cauchy(p: Any, q: Any, distance: Any = 0.0) -> Any:
    return ops.log1p(((p.scale - q.scale) ** 2 + distance**2) / (4 * p.scale * q.scale))


def _laplace(p: Any, q: Any) -> Any:
    ratio, distance = p.scale / q.scale, abs(p.loc - q.loc)
    return ratio * ops.exp(-distance / p.scale) + distance / q.scale - ops.log(ratio) - 1


def _gumbel(shift: Any, ratio: Any) -> Any:
    """For a location that is `shift` above that of q, and a scale that is `ratio` times its."""
    tail = ops.expm1(ops.lgamma(ratio + 1) - shift)
    return _EULER * (ratio - 1) - ops.log(ratio) + shift + tail


def _gamma(p: Any, q: Any) -> Any:
    a, b = (getattr(d, "concentration", np.float64(1)) for d in (p, q))
    ratio = q.rate / p.rate
    shapes = (a - b) * _digamma(a) - ops.lgamma(a) + ops.lgamma(b)
    return shapes - b * ops.log(ratio) + a * (ratio - 1)


def _pareto(p: Any, q: Any) -> Any:
    ratio = q.alpha / p.alpha
    inside = q.alpha * ops.log(p.scale / q.scale) + ratio - 1 - ops.log(ratio)
    return ops.where(p.scale < q.scale, np.inf, inside)


def _uniform(p: Any, q: Any) -> Any:
    return ops.where((p.low < q.low) | (p.high > q.high), np.inf, q.entropy() - p.entropy())


def _von_mises(p: Any, q: Any) -> Any:
    alignment = 1 - _mean_cosine(p) * ops.cos(p.loc - q.loc)
    return q.concentration * alignment - q.log_density(q.loc) - p.entropy()


def _dirichlet(a: Any, b: Any) -> Any:
    return _log_beta(b) - _log_beta(a) + ops.sum((a - b) * _mean_logs(a), axis=-1)


def _finite(p: Any, q: Any) -> Any:
    ours, theirs = _log_table(p), _log_table(q)
    _require_equal("number of categories", ours.shape[-1], theirs.shape[-1])
    return _expectation(ours, ours - theirs)


def _mean_log_ratio(a: Any, b: Any) -> Any:
    """a log(a / b), which is 0 where a is."""
    return a * ops.log(ops.where(a > 0, ops.divide(a, b), 1.0))


def _poisson(p: Any, q: Any) -> Any:
    a, b = p.moments()[0], q.moments()[0]
    return _mean_log_ratio(a, b) + b - a


def _binomial(p: Any, q: Any) -> Any:
    _require_equal("total_count", p.total_count, q.total_count)
    return p.total_count * ops.where(p.total_count > 0, _finite(_trial(p), _trial(q)), 0.0)


def _negative_binomial(p: Any, q: Any) -> Any:
    _require_equal("concentration", size := p.concentration, q.concentration)
    a, b = p.moments()[0], q.moments()[0]
    return _mean_log_ratio(a, b) - _mean_log_ratio(a + size, b + size)


def _multivariate_normal(p: Any, q: Any) -> Any:
    whiten, zeros = inverse_factor(_cholesky(q)), np.zeros(p.event_shape)
    factor, distance = whiten @ _cholesky(p), multiply(whiten, p.loc - q.loc + zeros)
    squares = ops.sum(factor**2, axis=(-2, -1)) + ops.sum(distance**2, axis=-1)
    return (squares - len(zeros)) / 2 - log_determinant(factor)


def _to_normal(p: Any, q: Any) -> Any:
    """A normal's log density is quadratic, so its mean needs only two moments."""
    mean, variance = p.moments()
    cross = variance / (2 * q.scale**2) - q.log_density(mean)
    return ops.where(variance < np.inf, cross - p.entropy(), np.inf)


def _to_exponential(p: Any, q: Any) -> Any:
    cross = q.rate * p.moments()[0] - ops.log(q.rate)
    return ops.where(p.support.limits()[0] < 0, np.inf, cross - p.entropy())


def _require_equal(name: str, ours: Any, theirs: Any) -> None:
    if ours is not theirs and not ops.always(ours == theirs):
        raise ModelError(
            f"jg.kl needs the same {name} in p and q, but has {ours} and {theirs}. Estimate it "
            "from draws x of p, as (p.log_prob(x) - q.log_prob(x)).mean()."
        )


_WITHIN_FAMILY: dict[type, Callable[[Any, Any], Any]] = {
    **dict.fromkeys([Normal, LogNormal], lambda p, q: _normal(p, q, p.loc - q.loc)),
    **dict.fromkeys([Exponential, Gamma, InverseGamma], _gamma),
    **dict.fromkeys([Uniform, DiscreteUniform], _uniform),
    **dict.fromkeys(_FINITE, _finite),
    HalfNormal: _normal,
    Cauchy: lambda p, q: _cauchy(p, q, p.loc - q.loc),
    HalfCauchy: _cauchy,
    Laplace: _laplace,
    Gumbel: lambda p, q: _gumbel((p.loc - q.loc) / q.scale, p.scale / q.scale),
    # Minus the logarithm of a Weibull is a Gumbel.
    Weibull: lambda p, q: _gumbel(
        q.concentration * ops.log(q.scale / p.scale), q.concentration / p.concentration
    ),
    Pareto: _pareto,
    VonMises: _von_mises,
    Beta: lambda p, q: _dirichlet(_pair(p.a, p.b), _pair(q.a, q.b)),
    Dirichlet: lambda p, q: _dirichlet(p.concentration, q.concentration),
    Poisson: _poisson,
    Binomial: _binomial,
    NegativeBinomial: _negative_binomial,
    Geometric: lambda p, q: _finite(_trial(p), _trial(q)) / _trial(p).moments()[0],
    MultivariateNormal: _multivariate_normal,
}
_ON_THE_LINE = Normal, Laplace, Logistic, Gumbel, StudentT, Cauchy, Uniform
_POSITIVE = HalfNormal, HalfCauchy, HalfStudentT, LogNormal, Exponential, Gamma, InverseGamma
_CONTINUOUS = *_ON_THE_LINE, *_POSITIVE, Weibull, Pareto, Beta
_DIVERGENCES: dict[tuple[type, type], Callable[[Any, Any], Any]] = {
    **{(family, Normal): _to_normal for family in _CONTINUOUS},
    **{(family, Exponential): _to_exponential for family in _CONTINUOUS},
    (Exponential, Gamma): _gamma,
    **{(family, family): formula for family, formula in _WITHIN_FAMILY.items()},
}


def kl(p: Distribution, q: Distribution) -> Any:
    """The Kullback-Leibler divergence E_p[log p - log q], for each member of the batch."""
    if (formula := _DIVERGENCES.get((type(p), type(q)))) is None:
        raise ModelError(
            f"jg.kl has no closed form for {type(p).__name__} and {type(q).__name__}. Estimate it "
            "from draws x of p, as (p.log_prob(x) - q.log_prob(x)).mean()."
        )
    _require_equal("event shape", p.event_shape, q.event_shape)
    try:
        zeros = np.zeros(np.broadcast_shapes(p.batch_shape, q.batch_shape))
    except ValueError:
        raise ModelError(
            f"jg.kl: p has the batch shape {p.batch_shape} and q has {q.batch_shape}, which do "
            "not broadcast. Give them one length."
        ) from None
    return ops.silently(formula, p, q) + zeros
