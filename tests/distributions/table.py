"""Each univariate family beside its SciPy twin and its definition in mpmath.

A case is (x, *parameters). The first is ordinary, and the rest lie in the tails or have extreme
parameters. A new family is a new row.
"""

from collections.abc import Callable
from typing import NamedTuple

import mpmath as mp
import numpy as np
from scipy import special, stats

import jigo.distributions as jd
from jigo.distributions import ops


class Row(NamedTuple):
    make: Callable
    scipy: Callable
    density: Callable
    tails: Callable
    cases: list
    whole: tuple = ()  # Positions in a case that are whole numbers, and so have no gradient.
    density_cases: tuple = ()  # Cases whose tails mpmath cannot reach in good time.


def sigmoid(x):
    return 1 / (1 + mp.exp(-x))


def located(make, scipy, density, cdf, far, sf=None):
    sf = sf or (lambda z: cdf(-z))
    return Row(
        make,
        scipy,
        lambda x, m, s: density((x - m) / s) / s,
        lambda x, m, s: (cdf((x - m) / s), sf((x - m) / s)),
        [(0.3, -1, 2), (1e-9, 0, 1e-8), *((z, 0, 1) for z in far)],
    )


def beta_tails(a, b, x):
    if x > (a + 1) / (a + b + 2):
        return beta_tails(b, a, 1 - x)[::-1]
    lower = x**a * (1 - x) ** b * mp.hyp2f1(a + b, 1, a + 1, x) / (a * mp.beta(a, b))
    return lower, 1 - lower


def gamma_tails(a, x):
    if x > 2 * a + 20:
        upper = mp.gammainc(a, x, regularized=True)
        return 1 - upper, upper
    lower = x**a * mp.exp(-x) * mp.hyp1f1(1, a + 1, x) / mp.gamma(a + 1)
    return lower, 1 - lower


def student(z, df):
    return (1 + z * z / df) ** (-(df + 1) / 2) / (mp.sqrt(df) * mp.beta(0.5, df / 2))


def student_tails(z, df):
    tail = beta_tails(df / 2, mp.mpf(0.5), df / (df + z * z))[0] / 2
    return (tail, 1 - tail) if z < 0 else (1 - tail, tail)


def gamma(x, a, b):
    return b**a * x ** (a - 1) * mp.exp(-b * x) / mp.gamma(a)


def hazard_tails(hazard):
    return -mp.expm1(-hazard), mp.exp(-hazard)


def binomial(x, n, p, q):
    return mp.binomial(n, x) * p**x * q ** (n - x)


def beta_binomial(x, a, b, n):
    return mp.binomial(n, x) * mp.beta(x + a, n - x + b) / mp.beta(a, b)


def poisson(x, rate):
    return rate**x * mp.exp(-rate) / mp.factorial(x)


def negative_binomial(x, m, r):
    return mp.binomial(x + r - 1, x) * (r / (r + m)) ** r * (m / (r + m)) ** x


def summed(density, x, low, high):
    terms = [density(k) for k in range(low, high + 1)]
    return mp.fsum(terms[: int(x) - low + 1]), mp.fsum(terms[int(x) - low + 1 :])


def von_mises(x, m, k):
    return mp.exp(k * mp.cos(x - m)) / (2 * mp.pi * mp.besseli(0, k))


def von_mises_tails(x, m, k):
    """From the Fourier series of the density."""
    terms = (
        mp.besseli(j, k) / j * (mp.sin(j * (x - m)) + mp.sin(j * (mp.pi + m))) for j in range(1, 90)
    )
    cdf = (x + mp.pi + 2 * mp.fsum(terms) / mp.besseli(0, k)) / (2 * mp.pi)
    return cdf, 1 - cdf


def finite(probs):
    return stats.rv_discrete(values=(np.arange(len(probs)), probs))


def ordinal(make, cdf, scipy_cdf):
    def density(x, eta, first, second):
        low, high = [-mp.inf, first, second, mp.inf][int(x) : int(x) + 2]
        return cdf(high - eta) - cdf(low - eta) if eta > first else cdf(eta - low) - cdf(eta - high)

    return Row(
        lambda eta, *cuts: make(eta, ops.stack(cuts, axis=-1)),
        lambda eta, *cuts: finite(np.diff([0, *scipy_cdf(np.subtract(cuts, eta)), 1])),
        density,
        lambda x, eta, *cuts: (cdf(cuts[int(x)] - eta), cdf(eta - cuts[int(x)])),
        [(1, 0.3, -1, 1.5), (1, -40, 0, 1), (1, 40, 0, 1), (0, 50, 0, 1), (0, 0, 0, 1)],
        whole=(0,),
        density_cases=((2, -50, 0, 1), (2, 0.5, 0, 1)),
    )


def truncated(density, tails):
    """The density and tails on (low, high], from those of the whole distribution."""

    def mass(low, high, *args):
        (cdf_low, sf_low), (cdf_high, sf_high) = tails(low, *args), tails(high, *args)
        return cdf_high - cdf_low if cdf_low < 0.5 else sf_low - sf_high

    return (
        lambda x, low, high, *args: density(x, *args) / mass(low, high, *args),
        lambda x, low, high, *args: (
            mass(low, x, *args) / mass(low, high, *args),
            mass(x, high, *args) / mass(low, high, *args),
        ),
    )


def normal_tails(x, m, s):
    return mp.ncdf(x, m, s), mp.ncdf(-x, -m, s)


def renormalised(dist, low, high):
    values = np.arange(low, high + 1)
    return stats.rv_discrete(values=(values, dist.pmf(values) / dist.pmf(values).sum()))


def inflated(dist, zero):
    values = np.arange(200)
    return finite((1 - zero) * dist.pmf(values) + zero * (values == 0))


# fmt: off
TABLE = {
    "Normal": located(jd.Normal, stats.norm, mp.npdf, mp.ncdf, [-1e4, -40, -29.9, 0, 9, 30.1]),
    "Cauchy": located(
        jd.Cauchy, stats.cauchy, lambda z: 1 / (mp.pi * (1 + z * z)),
        lambda z: mp.atan2(1, -z) / mp.pi, [-1e30, 0, 1e12]),
    "Laplace": located(
        jd.Laplace, stats.laplace, lambda z: mp.exp(-abs(z)) / 2,
        lambda z: mp.exp(z) / 2 if z < 0 else 1 - mp.exp(-z) / 2, [-900, 50]),
    "Logistic": located(
        jd.Logistic, stats.logistic, lambda z: sigmoid(z) * sigmoid(-z), sigmoid, [-900, 0, 50]),
    "Gumbel": located(
        jd.Gumbel, stats.gumbel_r, lambda z: mp.exp(-z - mp.exp(-z)),
        lambda z: mp.exp(-mp.exp(-z)), [-8, 30, 900], sf=lambda z: -mp.expm1(-mp.exp(-z))),
    "StudentT": Row(
        jd.StudentT, stats.t, lambda x, df, m, s: student((x - m) / s, df) / s,
        lambda x, df, m, s: student_tails((x - m) / s, df),
        [(0.3, 9, -1, 2), (0, 3, 0, 1), (1e-7, 2, 0, 1), (-1e20, 4, 0, 1), (2, 0.01, 0, 1),
         (1.5, 1e10, 0, 1), (-60, 1000, 0, 1)]),
    "HalfNormal": Row(
        jd.HalfNormal, lambda s: stats.halfnorm(0, s), lambda x, s: 2 * mp.npdf(x, 0, s),
        lambda x, s: (mp.erf(x / s / mp.sqrt(2)), mp.erfc(x / s / mp.sqrt(2))),
        [(1, 2), (1e-30, 1), (0.0099, 1), (0.011, 1), (50, 1)]),
    "HalfCauchy": Row(
        jd.HalfCauchy, lambda s: stats.halfcauchy(0, s), lambda x, s: 2 * student(x / s, 1) / s,
        lambda x, s: (2 * mp.atan(x / s) / mp.pi, 2 * mp.atan(s / x) / mp.pi),
        [(1, 2), (1e-30, 1), (1e30, 1), (2, 2)]),
    "HalfStudentT": Row(
        jd.HalfStudentT, None, lambda x, df, s: 2 * student(x / s, df) / s,
        lambda x, df, s: beta_tails(mp.mpf(0.5), df / 2, x * x / (df * s * s + x * x)),
        [(1, 9, 2), (1e-12, 4, 1), (1e9, 3, 1)]),
    "LogNormal": Row(
        jd.LogNormal, lambda m, s: stats.lognorm(s, 0, np.exp(m)),
        lambda x, m, s: mp.npdf(mp.log(x), m, s) / x,
        lambda x, m, s: normal_tails(mp.log(x), m, s),
        [(2, 0.5, 0.4), (1e-100, 0, 1), (1e30, 1, 1)]),
    "Exponential": Row(
        jd.Exponential, lambda r: stats.expon(0, 1 / r), lambda x, r: r * mp.exp(-r * x),
        lambda x, r: hazard_tails(r * x), [(1, 2), (1e-30, 1), (1e4, 3)]),
    "Gamma": Row(
        jd.Gamma, lambda a, b: stats.gamma(a, 0, 1 / b), gamma,
        lambda x, a, b: gamma_tails(a, b * x),
        [(1, 2.5, 2), (1e-100, 5, 1), (2000, 3, 1), (4, 3, 1), (6, 1, 1), (0.5, 1e-3, 1),
         (1010, 1000, 1), (995, 1000, 1), (10, 1000, 1)]),
    "InverseGamma": Row(
        jd.InverseGamma, lambda a, b: stats.invgamma(a, 0, b),
        lambda x, a, b: gamma(1 / x, a, b) / x**2, lambda x, a, b: gamma_tails(a, b / x)[::-1],
        [(0.4, 9, 2), (1e-3, 2, 1), (1e40, 2, 1)]),
    "Weibull": Row(
        jd.Weibull, lambda s, k: stats.weibull_min(k, 0, s),
        lambda x, s, k: k / x * (x / s) ** k * mp.exp(-((x / s) ** k)),
        lambda x, s, k: hazard_tails((x / s) ** k), [(1, 2, 1.5), (1e-100, 1, 5), (100, 1, 2)]),
    "Pareto": Row(
        jd.Pareto, lambda s, a: stats.pareto(a, 0, s), lambda x, s, a: a * s**a / x ** (a + 1),
        lambda x, s, a: hazard_tails(a * mp.log(x / s)),
        [(2.5, 2, 9), (1 + 1e-12, 1, 2), (1e100, 1, 5)]),
    "Beta": Row(
        jd.Beta, stats.beta, lambda x, a, b: x ** (a - 1) * (1 - x) ** (b - 1) / mp.beta(a, b),
        lambda x, a, b: beta_tails(a, b, x),
        [(0.3, 2.5, 4), (1e-100, 5, 2), (1 - 1e-12, 2, 50), (0.2, 1, 1), (0.7, 3, 3),
         (0.5, 0.01, 0.02), (0.49, 800, 900), (3e-9, 2, 1e9)]),
    "Uniform": Row(
        jd.Uniform, lambda a, b: stats.uniform(a, b - a), lambda x, a, b: 1 / (b - a),
        lambda x, a, b: ((x - a) / (b - a), (b - x) / (b - a)), [(0.3, -1, 2), (1e-12, 0, 1)]),
    "VonMises": Row(
        jd.VonMises, None, von_mises, von_mises_tails, [(0.3, 1, 2), (-3, 2.5, 0.01), (2.5, 3, 21)],
        density_cases=((1e-5, 0, 1e10), (1, 0, 19.9), (2, 0, 700))),
    "Bernoulli": Row(
        jd.Bernoulli, stats.bernoulli, lambda x, p: p if x else 1 - p, lambda x, p: (1 - p, p),
        [(0, 0.3), (0, 1e-30)], whole=(0,), density_cases=((1, 1e-30), (1, 0.5))),
    "Bernoulli logits": Row(
        lambda t: jd.Bernoulli(logits=t), lambda t: stats.bernoulli(special.expit(t)),
        lambda x, t: sigmoid(t if x else -t), lambda x, t: (sigmoid(-t), sigmoid(t)),
        [(0, 0.3), (0, 0), (0, 900), (0, -40)], whole=(0,), density_cases=((1, -900), (1, 0))),
    "Binomial": Row(
        jd.Binomial, stats.binom, lambda x, n, p: binomial(x, n, p, 1 - p),
        lambda x, n, p: beta_tails(x + 1, n - x, p)[::-1],
        [(3, 10, 0.4), (0, 5000, 0.5), (990, 1000, 0.01), (2, 10, 1e-30)], whole=(0, 1)),
    "Binomial logits": Row(
        lambda n, t: jd.Binomial(n, logits=t), lambda n, t: stats.binom(n, special.expit(t)),
        lambda x, n, t: binomial(x, n, sigmoid(t), sigmoid(-t)),
        lambda x, n, t: summed(lambda k: binomial(k, n, sigmoid(t), sigmoid(-t)), x, 0, int(n)),
        [(3, 10, -0.4), (3, 10, 0), (0, 10, 0), (1, 4, 800), (1, 4, -800)], whole=(0, 1),
        density_cases=((10, 10, 0),)),
    "BetaBinomial": Row(
        jd.BetaBinomial, lambda a, b, n: stats.betabinom(n, a, b), beta_binomial,
        lambda x, a, b, n: summed(lambda k: beta_binomial(k, a, b, n), x, 0, int(n)),
        [(3, 2.5, 4, 10), (3, 1e12, 2e12, 10), (0, 1e-6, 1e-6, 10), (1, 2, 5, 5)], whole=(0, 3),
        density_cases=((5e6, 2, 3, 2e7), (0, 0.5, 700, 2e7))),
    "Poisson": Row(
        jd.Poisson, stats.poisson, poisson, lambda x, r: gamma_tails(x + 1, r)[::-1],
        [(2, 3.5), (0, 2000), (500, 1), (1000, 1000), (3, 1e-30)], whole=(0,)),
    "Poisson log_rate": Row(
        lambda t: jd.Poisson(log_rate=t), lambda t: stats.poisson(np.exp(t)),
        lambda x, t: poisson(x, mp.exp(t)), lambda x, t: gamma_tails(x + 1, mp.exp(t))[::-1],
        [(2, 1.2), (0, -50), (3, 10)], whole=(0,), density_cases=((3, -900),)),
    "NegativeBinomial": Row(
        jd.NegativeBinomial, lambda m, r: stats.nbinom(r, r / (r + m)), negative_binomial,
        lambda x, m, r: beta_tails(r, x + 1, r / (r + m)),
        [(2, 3.5, 2.5), (4, 3, 1e12), (3000, 2, 5), (0, 1e6, 200), (7, 3, 1e-6)], whole=(0,),
        density_cases=((4, 3, 1e30),)),
    "NegativeBinomial log_mean": Row(
        lambda t, r: jd.NegativeBinomial(log_mean=t, concentration=r),
        lambda t, r: stats.nbinom(r, r / (r + np.exp(t))),
        lambda x, t, r: negative_binomial(x, mp.exp(t), r),
        lambda x, t, r: beta_tails(r, x + 1, r / (r + mp.exp(t))),
        [(2, 1.2, 2.5), (4, 1, 1e12), (3, 800, 2), (1, 0, 1)], whole=(0,)),
    "Geometric": Row(
        jd.Geometric, lambda p: stats.geom(p, -1), lambda x, p: p * (1 - p) ** x,
        lambda x, p: hazard_tails(-(x + 1) * mp.log1p(-p)), [(2, 0.3), (5, 1e-20), (1e4, 0.5)],
        whole=(0,)),
    "Geometric logits": Row(
        lambda t: jd.Geometric(logits=t), lambda t: stats.geom(special.expit(t), -1),
        lambda x, t: sigmoid(t) * sigmoid(-t) ** x,
        lambda x, t: hazard_tails((x + 1) * mp.log1p(mp.exp(t))),
        [(2, -0.5), (0, 0), (3, 800), (3, -50)], whole=(0,)),
    "DiscreteUniform": Row(
        jd.DiscreteUniform, lambda a, b: stats.randint(a, b + 1), lambda x, a, b: 1 / (b - a + 1),
        lambda x, a, b: ((x - a + 1) / (b - a + 1), (b - x) / (b - a + 1)),
        [(1, -2, 4), (0, 0, 1e12)], whole=(0, 1, 2)),
    "Categorical logits": Row(
        lambda *t: jd.Categorical(logits=ops.stack(t, axis=-1)),
        lambda *t: finite(special.softmax(t)),
        lambda x, *t: mp.exp(t[int(x)]) / mp.fsum(map(mp.exp, t)),
        lambda x, *t: summed(lambda k: mp.exp(t[k]) / mp.fsum(map(mp.exp, t)), x, 0, 2),
        [(1, 0.1, 0.5, -0.3), (0, -900, 0, 900), (1, 2, 2, 2)], whole=(0,)),
    "OrderedLogistic": ordinal(jd.OrderedLogistic, sigmoid, special.expit),
    "OrderedProbit": ordinal(jd.OrderedProbit, mp.ncdf, special.ndtr),
    "Truncated Normal": Row(
        lambda a, b, m, s: jd.Truncated(jd.Normal(m, s), a, b),
        lambda a, b, m, s: stats.truncnorm((a - m) / s, (b - m) / s, m, s),
        *truncated(mp.npdf, normal_tails),
        [(0.3, -1, 2, 1, 1.5), (40.01, 40, 41, 0, 1), (0.9999, -1, 1, 1.1, 0.005)]),
    "Truncated Poisson": Row(
        lambda a, b, r: jd.Truncated(jd.Poisson(r), a + 1, b),
        lambda a, b, r: renormalised(stats.poisson(r), a + 1, b),
        *truncated(poisson, lambda x, r: gamma_tails(x + 1, r)[::-1]),
        [(2, 0, 6, 3.5), (301, 299, 400, 2), (2, 0, 4, 900)], whole=(0, 1, 2)),
    "ZeroInflated Poisson": Row(
        lambda r, z: jd.ZeroInflated(jd.Poisson(r), z), lambda r, z: inflated(stats.poisson(r), z),
        lambda x, r, z: (1 - z) * poisson(x, r) + z * (x == 0),
        lambda x, r, z: (z + (1 - z) * gamma_tails(x + 1, r)[1],
                         (1 - z) * gamma_tails(x + 1, r)[0]),
        [(2, 3.5, 0.3), (0, 3.5, 0.3), (0, 2000, 1e-9), (500, 1, 0.5)], whole=(0,)),
    "Mixture of Normals": Row(
        lambda w, m, s: jd.Mixture(ops.stack([w, 1 - w], -1), [jd.Normal(m, s), jd.Normal()]),
        None, lambda x, w, m, s: w * mp.npdf(x, m, s) + (1 - w) * mp.npdf(x),
        lambda x, w, m, s: (w * mp.ncdf(x, m, s) + (1 - w) * mp.ncdf(x),
                            w * mp.ncdf(-x, -m, s) + (1 - w) * mp.ncdf(-x)),
        [(0.3, 0.4, 2, 0.5), (-60, 0.4, 2, 0.5), (70, 1e-20, 2, 3), (1, 0.5, 0, 1)]),
}
# fmt: on
