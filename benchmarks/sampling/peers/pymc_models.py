"""The posteriors in PyMC. Each function has its problem's name, and runs inside a `pm.Model`.

The ODE is absent: PyMC's solver calls back into Python for every evaluation of the derivative.
"""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.transforms import Ordered

from .forms import answer_table


def _effect(name, loc, scale, size, centred):
    if centred:
        return pm.Normal(name, loc, scale, shape=size)
    return loc + scale * pm.Normal(f"{name}_raw", shape=size)


def _ordered_normal(name, loc, scale, initval, positive=False):
    transform = Ordered(positive=positive)
    return pm.Normal(name, loc, scale, shape=2, default_transform=transform, initval=initval)


def _hidden_markov(log_emission, transition):
    """The forward algorithm, scaled so that its loop holds no exponential or logarithm."""
    shift = pytensor.gradient.disconnected_grad(pt.maximum(*log_emission))
    first, second = (pt.exp(row - shift) for row in log_emission)

    def step(first, second, state, stay, arrive):
        one, two = state * first, (1 - state) * second
        return (one * stay + two * arrive) / (one + two)

    start = pt.as_tensor(np.float64(0.5))
    states = pytensor.scan(
        step,
        sequences=[first[:-1], second[:-1]],
        outputs_info=[start],
        non_sequences=[transition[0][0], transition[1][0]],
        return_updates=False,
    )
    states = pt.concatenate([[start], states])
    pm.Potential("y", pt.sum(pt.log(states * first + (1 - states) * second) + shift))


def linear(x, y):
    mean = pm.Normal("alpha", 0, 10) + pm.Normal("beta", 0, 10) * x
    pm.Normal("y", mean, pm.HalfNormal("sigma", 1), observed=y)


def logistic(X, y):
    beta = pm.Normal("beta", shape=X.shape[1])
    pm.Bernoulli("y", logit_p=pm.Normal("alpha", 0, 10) + X @ beta, observed=y)


def hierarchical(group, y, centred):
    mu, tau = pm.Normal("mu", 0, 10), pm.HalfNormal("tau", 5)
    theta = _effect("theta", mu, tau, int(group.max()) + 1, centred)
    pm.Normal("y", theta[group], pm.HalfNormal("sigma", 2), observed=y)


def eight_schools(sigma, y, centred):
    theta = _effect("theta", pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5), len(y), centred)
    pm.Normal("y", theta, sigma, observed=y)


def flat_regression(X, y):
    pm.Normal("y", X @ pm.Flat("beta", shape=X.shape[1]), pm.HalfFlat("sigma"), observed=y)


earn_height = logearn_interaction = mesquite = flat_regression


def kidiq(X, y):
    pm.Normal("y", X @ pm.Flat("beta", shape=X.shape[1]), pm.HalfCauchy("sigma", 2.5), observed=y)


def sblri(X, y):
    beta = pm.Normal("beta", 0, 10, shape=X.shape[1])
    pm.Normal("y", X @ beta, pm.HalfNormal("sigma", 10), observed=y)


def diamonds(X, y):
    b = pm.Normal("b", shape=X.shape[1])
    intercept = pm.StudentT("Intercept", nu=3, mu=8, sigma=10)
    pm.Normal("y", intercept + X @ b, pm.HalfStudentT("sigma", nu=3, sigma=10), observed=y)


def arK(X, y):
    mean = pm.Normal("alpha", 0, 10) + X @ pm.Normal("beta", 0, 10, shape=X.shape[1])
    pm.Normal("y", mean, pm.HalfCauchy("sigma", 2.5), observed=y)


def wells(X, y):
    pm.Bernoulli("y", logit_p=pm.Flat("alpha") + X @ pm.Flat("beta", shape=X.shape[1]), observed=y)


def mixture(y):
    mu = _ordered_normal("mu", 0, 2, [-1.0, 1.0])
    sigma, theta = pm.HalfNormal("sigma", 2, shape=2), pm.Beta("theta", 5, 5)
    first = pt.log(theta / sigma[0]) - 0.5 * ((y - mu[0]) / sigma[0]) ** 2
    second = pt.log((1 - theta) / sigma[1]) - 0.5 * ((y - mu[1]) / sigma[1]) ** 2
    pm.Potential("y", pt.sum(first + pt.softplus(second - first)))


def garch(sigma1, y):
    mu, alpha0, alpha1 = pm.Flat("mu"), pm.HalfFlat("alpha0"), pm.Uniform("alpha1", 0, 1)
    beta1 = pm.Uniform("beta1", 0, 1 - alpha1)
    pm.Potential("triangle", pt.log1p(-alpha1))
    first = pt.as_tensor(np.float64(sigma1**2))
    later = pytensor.scan(
        lambda shock, h, beta1: shock + beta1 * h,
        sequences=[alpha0 + alpha1 * (y[:-1] - mu) ** 2],
        outputs_info=[first],
        non_sequences=[beta1],
        return_updates=False,
    )
    pm.Normal("y", mu, pt.sqrt(pt.concatenate([[first], later])), observed=y)


def gp_regression(x, y):
    rho, alpha, sigma = pm.Gamma("rho", 25, 4), pm.HalfNormal("alpha", 2), pm.HalfNormal("sigma", 1)
    kernel = alpha**2 * pt.exp(-((x[:, None] - x) ** 2) / (2 * rho**2))
    pm.MvNormal("y", np.zeros(len(x)), kernel + sigma * np.eye(len(x)), observed=y)


def hmm_example(y):
    transition = [pm.Dirichlet(name, np.ones(2)) for name in ("theta1", "theta2")]
    mu = _ordered_normal("mu", [3.0, 10.0], 1, [3.0, 10.0], positive=True)
    _hidden_markov([-0.5 * (y - mu[k]) ** 2 for k in range(2)], transition)


def hmm_drive(alpha, tau, rho, u, v):
    transition = [pm.Dirichlet(f"theta{k + 1}", alpha[k]) for k in range(2)]
    phi, lam = (_ordered_normal(name, [0.0, 3.0], 1, [0.0, 3.0]) for name in ("phi", "lambda"))
    squares = [((u - phi[k]) / tau) ** 2 + ((v - lam[k]) / rho) ** 2 for k in range(2)]
    _hidden_markov([-0.5 * square for square in squares], transition)


def glmm_poisson(year, y, centred):
    alpha, beta = pm.Uniform("alpha", -20, 20), pm.Uniform("beta", -10, 10, shape=3)
    eps = _effect("eps", 0, pm.Uniform("sigma", 0, 5), len(y), centred)
    pm.Poisson("y", pt.exp(alpha + year[:, None] ** np.arange(1, 4) @ beta + eps), observed=y)


def _county_effect(name, county, centred):
    mu, sigma = pm.Normal(f"mu_{name}", 0, 10), pm.HalfNormal(f"sigma_{name}", 1)
    return _effect(name, mu, sigma, int(county.max()) + 1, centred)[county]


def radon_mn(county, floor, y, centred):
    alpha, beta = (_county_effect(name, county, centred) for name in ("alpha", "beta"))
    pm.Normal("y", alpha + beta * floor, pm.HalfNormal("sigma_y", 1), observed=y)


def radon_all(county, log_uppm, floor, y, centred):
    beta = pm.Normal("beta", 0, 10, shape=2)
    mean = _county_effect("alpha", county, centred) + beta[0] * log_uppm + beta[1] * floor
    pm.Normal("y", mean, pm.HalfNormal("sigma_y", 1), observed=y)


def irt(y, centred):
    items, persons = y.shape
    scales = {name: pm.HalfCauchy(f"sigma_{name}", 2) for name in ("theta", "a", "b")}
    theta = _effect("theta", 0, scales["theta"], persons, centred)
    b = _effect("b", pm.Normal("mu_b", 0, 5), scales["b"], items, centred)
    if centred:
        a = pm.LogNormal("a", 0, scales["a"], shape=items)
    else:
        a = pt.exp(_effect("a", 0, scales["a"], items, centred))
    pm.Bernoulli("y", logit_p=a[:, None] * (theta - b[:, None]), observed=y)


def sat(item, person, y, centred):
    y = answer_table(item, person, y)
    items, persons = y.shape
    theta = pm.Normal("theta", shape=persons)
    mu, tau = pm.Normal("mu", 0, [1.0, 5.0]), pm.Exponential("tau", 0.1, shape=2)
    r = pm.Uniform("r", -1, 1)
    pm.Potential("lkj", 3 * pt.log1p(-(r**2)))
    xi1 = _effect("xi1", mu[0], tau[0], items, centred)
    given_xi1 = mu[1] + r * tau[1] / tau[0] * (xi1 - mu[0])
    xi2 = _effect("xi2", given_xi1, tau[1] * pt.sqrt(1 - r**2), items, centred)
    pm.Bernoulli("y", logit_p=pt.exp(xi1)[:, None] * (theta - xi2[:, None]), observed=y)


def uk_drivers(x, w, y, centred):
    n, reach = len(y), 3 * y.std(ddof=1)
    sigma = pm.StudentT(
        "sigma", nu=4, shape=3, default_transform=Ordered(positive=True), initval=[0.5, 1.0, 1.5]
    )
    mu = pm.Uniform("mu", y.mean() - reach, y.mean() + reach, shape=n)
    pm.Potential("level", pm.logp(pm.Normal.dist(mu[:-1], sigma[1]), mu[1:]).sum())
    if centred:
        seasonal = pm.Flat("seasonal", shape=n)
        running = pt.concatenate([[0.0], seasonal.cumsum()])
        year_totals = running[12:] - running[:-12]
        pm.Potential("season", pm.logp(pm.Normal.dist(0, sigma[0]), year_totals).sum())
    else:
        start = pm.Flat("seasonal_start", shape=11)
        totals = _effect("seasonal", 0, sigma[0], n - 11, centred)
        changes = pt.concatenate([start, totals[:1] - start.sum(), pt.diff(totals)])
        seasonal = (np.tri(n // 12) @ changes.reshape((-1, 12))).ravel()
    pm.Normal(
        "y", mu + seasonal + pm.Flat("beta") * x + pm.Flat("lambda") * w, sigma[2], observed=y
    )


def ovarian(X, scale_icept, scale_global, nu_global, nu_local, slab_scale, slab_df, y):
    assert nu_global == nu_local == 1, "the half-Cauchy below is the faster half-t for 1 degree"
    beta0, z = pm.Normal("beta0", 0, scale_icept), pm.Normal("z", shape=X.shape[1])
    scale = pm.HalfCauchy("tau", 2 * scale_global) * pm.HalfCauchy("lambda", 1, shape=X.shape[1])
    slab = slab_scale**2 * pm.InverseGamma("caux", slab_df / 2, slab_df / 2)
    pm.Bernoulli("y", logit_p=beta0 + X @ (z * scale / pt.sqrt(1 + scale**2 / slab)), observed=y)


def bym2(node1, node2, exposure, scaling_factor, y):
    n = len(y)
    beta0, sigma, rho = pm.Normal("beta0"), pm.HalfNormal("sigma", 1), pm.Beta("rho", 0.5, 0.5)
    theta, phi = pm.Normal("theta", shape=n), pm.Flat("phi", shape=n)
    pm.Potential("neighbours", -0.5 * pt.sum((phi[node1] - phi[node2]) ** 2))
    pm.Potential("sum_to_zero", -0.5 * (phi.sum() / (0.001 * n)) ** 2)
    effect = pt.sqrt(1 - rho) * theta + pt.sqrt(rho / scaling_factor) * phi
    log_rate = np.log(exposure) + beta0 + sigma * effect
    pm.Potential("y", pt.sum(y * log_rate - pt.exp(log_rate)))
