"""The posteriors in NumPyro. Each function has its problem's name."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro import factor, sample
from numpyro.distributions import constraints

from .forms import answer_table


def _flat(name, support=constraints.real, shape=()):
    return sample(name, dist.ImproperUniform(support, (), shape))


def _ordered(name, prior, size, support=constraints.ordered_vector):
    value = _flat(name, support, (size,))
    factor(f"{name}_prior", prior.log_prob(value).sum())
    return value


def _effect(name, loc, scale, size, centred):
    if centred:
        return sample(name, dist.Normal(loc, scale).expand([size]))
    return loc + scale * sample(f"{name}_raw", dist.Normal().expand([size]))


def _hidden_markov(log_emission, transition):
    """The forward algorithm, scaled so that its loop holds no exponential or logarithm."""
    shift = jax.lax.stop_gradient(jnp.maximum(*log_emission))
    first, second = (jnp.exp(row - shift) for row in log_emission)
    stay, arrive = transition[0][0], transition[1][0]

    def step(state, emission):
        one, two = state * emission[0], (1 - state) * emission[1]
        return (one * stay + two * arrive) / (one + two), state

    _, states = jax.lax.scan(step, 0.5, (first, second))
    factor("y", jnp.sum(jnp.log(states * first + (1 - states) * second) + shift))


def linear(x, y):
    mean = sample("alpha", dist.Normal(0, 10)) + sample("beta", dist.Normal(0, 10)) * x
    sample("y", dist.Normal(mean, sample("sigma", dist.HalfNormal(1))), obs=y)


def logistic(X, y):
    beta = sample("beta", dist.Normal().expand([X.shape[1]]))
    sample("y", dist.Bernoulli(logits=sample("alpha", dist.Normal(0, 10)) + X @ beta), obs=y)


def hierarchical(group, y, centred):
    mu, tau = sample("mu", dist.Normal(0, 10)), sample("tau", dist.HalfNormal(5))
    theta = _effect("theta", mu, tau, group.max() + 1, centred)
    sample("y", dist.Normal(theta[group], sample("sigma", dist.HalfNormal(2))), obs=y)


def eight_schools(sigma, y, centred):
    mu, tau = sample("mu", dist.Normal(0, 5)), sample("tau", dist.HalfCauchy(5))
    sample("y", dist.Normal(_effect("theta", mu, tau, len(y), centred), sigma), obs=y)


def flat_regression(X, y):
    beta = _flat("beta", shape=X.shape[1:])
    sample("y", dist.Normal(X @ beta, _flat("sigma", constraints.positive)), obs=y)


earn_height = logearn_interaction = mesquite = flat_regression


def kidiq(X, y):
    beta = _flat("beta", shape=X.shape[1:])
    sample("y", dist.Normal(X @ beta, sample("sigma", dist.HalfCauchy(2.5))), obs=y)


def sblri(X, y):
    beta = sample("beta", dist.Normal(0, 10).expand([X.shape[1]]))
    sample("y", dist.Normal(X @ beta, sample("sigma", dist.HalfNormal(10))), obs=y)


def diamonds(X, y):
    b = sample("b", dist.Normal().expand([X.shape[1]]))
    intercept = sample("Intercept", dist.StudentT(3, 8, 10))
    sigma = sample("sigma", dist.FoldedDistribution(dist.StudentT(3, 0, 10)))
    sample("y", dist.Normal(intercept + X @ b, sigma), obs=y)


def arK(X, y):
    alpha = sample("alpha", dist.Normal(0, 10))
    beta = sample("beta", dist.Normal(0, 10).expand([X.shape[1]]))
    sample("y", dist.Normal(alpha + X @ beta, sample("sigma", dist.HalfCauchy(2.5))), obs=y)


def wells(X, y):
    sample("y", dist.Bernoulli(logits=_flat("alpha") + X @ _flat("beta", shape=X.shape[1:])), obs=y)


def mixture(y):
    mu = _ordered("mu", dist.Normal(0, 2), 2)
    sigma = sample("sigma", dist.HalfNormal(2).expand([2]))
    theta = sample("theta", dist.Beta(5, 5))
    first = jnp.log(theta) + dist.Normal(mu[0], sigma[0]).log_prob(y)
    second = jnp.log1p(-theta) + dist.Normal(mu[1], sigma[1]).log_prob(y)
    factor("y", jnp.logaddexp(first, second).sum())


def garch(sigma1, y):
    mu, alpha0 = _flat("mu"), _flat("alpha0", constraints.positive)
    alpha1 = sample("alpha1", dist.Uniform(0, 1))
    beta1 = sample("beta1", dist.Uniform(0, 1 - alpha1))
    factor("triangle", jnp.log1p(-alpha1))
    shocks = alpha0 + alpha1 * (y - mu) ** 2
    _, variances = jax.lax.scan(lambda h, shock: (shock + beta1 * h, h), sigma1**2, shocks)
    sample("y", dist.Normal(mu, jnp.sqrt(variances)), obs=y)


def gp_regression(x, y):
    rho = sample("rho", dist.Gamma(25, 4))
    alpha, sigma = sample("alpha", dist.HalfNormal(2)), sample("sigma", dist.HalfNormal(1))
    covariance = alpha**2 * jnp.exp(-((x[:, None] - x) ** 2) / (2 * rho**2))
    covariance += sigma * np.eye(len(x))
    sample("y", dist.MultivariateNormal(np.zeros(len(x)), covariance), obs=y)


def hmm_example(y):
    transition = [sample(name, dist.Dirichlet(np.ones(2))) for name in ("theta1", "theta2")]
    prior = dist.Normal(np.array([3.0, 10.0]))
    mu = _ordered("mu", prior, 2, constraints.positive_ordered_vector)
    _hidden_markov([-0.5 * (y - mu[k]) ** 2 for k in range(2)], transition)


def hmm_drive(alpha, tau, rho, u, v):
    transition = [sample(f"theta{k + 1}", dist.Dirichlet(alpha[k])) for k in range(2)]
    phi, lam = (_ordered(name, dist.Normal(np.array([0.0, 3.0])), 2) for name in ("phi", "lambda"))
    squares = [((u - phi[k]) / tau) ** 2 + ((v - lam[k]) / rho) ** 2 for k in range(2)]
    _hidden_markov([-0.5 * square for square in squares], transition)


def glmm_poisson(year, y, centred):
    alpha = sample("alpha", dist.Uniform(-20, 20))
    beta = sample("beta", dist.Uniform(-10, 10).expand([3]))
    eps = _effect("eps", 0, sample("sigma", dist.Uniform(0, 5)), len(y), centred)
    log_rate = alpha + year[:, None] ** np.arange(1, 4) @ beta + eps
    factor("y", jnp.sum(y * log_rate - jnp.exp(log_rate)))


def _county_effect(name, county, centred):
    mu = sample(f"mu_{name}", dist.Normal(0, 10))
    sigma = sample(f"sigma_{name}", dist.HalfNormal(1))
    return _effect(name, mu, sigma, county.max() + 1, centred)[county]


def radon_mn(county, floor, y, centred):
    alpha, beta = (_county_effect(name, county, centred) for name in ("alpha", "beta"))
    sample("y", dist.Normal(alpha + beta * floor, sample("sigma_y", dist.HalfNormal(1))), obs=y)


def radon_all(county, log_uppm, floor, y, centred):
    beta = sample("beta", dist.Normal(0, 10).expand([2]))
    mean = _county_effect("alpha", county, centred) + beta[0] * log_uppm + beta[1] * floor
    sample("y", dist.Normal(mean, sample("sigma_y", dist.HalfNormal(1))), obs=y)


def irt(y, centred):
    items, persons = y.shape
    scales = {name: sample(f"sigma_{name}", dist.HalfCauchy(2)) for name in ("theta", "a", "b")}
    theta = _effect("theta", 0, scales["theta"], persons, centred)
    b = _effect("b", sample("mu_b", dist.Normal(0, 5)), scales["b"], items, centred)
    if centred:
        a = sample("a", dist.LogNormal(0, scales["a"]).expand([items]))
    else:
        a = jnp.exp(_effect("a", 0, scales["a"], items, centred))
    sample("y", dist.Bernoulli(logits=a[:, None] * (theta - b[:, None])), obs=y)


def sat(item, person, y, centred):
    y = answer_table(item, person, y)
    items, persons = y.shape
    theta = sample("theta", dist.Normal().expand([persons]))
    mu = sample("mu", dist.Normal(0, np.array([1.0, 5.0])))
    tau = sample("tau", dist.Exponential(0.1).expand([2]))
    r = sample("r", dist.Uniform(-1, 1))
    factor("lkj", 3 * jnp.log1p(-(r**2)))
    xi1 = _effect("xi1", mu[0], tau[0], items, centred)
    given_xi1 = mu[1] + r * tau[1] / tau[0] * (xi1 - mu[0])
    xi2 = _effect("xi2", given_xi1, tau[1] * jnp.sqrt(1 - r**2), items, centred)
    sample("y", dist.Bernoulli(logits=jnp.exp(xi1)[:, None] * (theta - xi2[:, None])), obs=y)


def uk_drivers(x, w, y, centred):
    n, reach = len(y), 3 * y.std(ddof=1)
    sigma = _ordered("sigma", dist.StudentT(4), 3, constraints.positive_ordered_vector)
    mu = sample("mu", dist.Uniform(y.mean() - reach, y.mean() + reach).expand([n]))
    factor("level", dist.Normal(mu[:-1], sigma[1]).log_prob(mu[1:]).sum())
    if centred:
        seasonal = _flat("seasonal", shape=(n,))
        year_totals = sum(seasonal[month : n - 11 + month] for month in range(12))
        factor("season", dist.Normal(0, sigma[0]).log_prob(year_totals).sum())
    else:
        start = _flat("seasonal_start", shape=(11,))
        totals = _effect("seasonal", 0, sigma[0], n - 11, centred)
        changes = jnp.concatenate([start, totals[:1] - start.sum(), jnp.diff(totals)])
        seasonal = (np.tri(n // 12) @ changes.reshape(-1, 12)).ravel()
    mean = mu + seasonal + _flat("beta") * x + _flat("lambda") * w
    sample("y", dist.Normal(mean, sigma[2]), obs=y)


def ovarian(X, scale_icept, scale_global, nu_global, nu_local, slab_scale, slab_df, y):
    assert nu_global == nu_local == 1, "the half-Cauchy below is the faster half-t for 1 degree"
    beta0 = sample("beta0", dist.Normal(0, scale_icept))
    z = sample("z", dist.Normal().expand([X.shape[1]]))
    lam = sample("lambda", dist.HalfCauchy(1).expand([X.shape[1]]))
    scale = sample("tau", dist.HalfCauchy(2 * scale_global)) * lam
    slab = slab_scale**2 * sample("caux", dist.InverseGamma(slab_df / 2, slab_df / 2))
    beta = z * scale * jax.lax.rsqrt(1 + scale**2 / slab)
    sample("y", dist.Bernoulli(logits=beta0 + X @ beta), obs=y)


def bym2(node1, node2, exposure, scaling_factor, y):
    n = len(y)
    beta0, sigma = sample("beta0", dist.Normal()), sample("sigma", dist.HalfNormal(1))
    rho = sample("rho", dist.Beta(0.5, 0.5))
    theta, phi = sample("theta", dist.Normal().expand([n])), _flat("phi", shape=(n,))
    factor("neighbours", -0.5 * jnp.sum((phi[node1] - phi[node2]) ** 2))
    factor("sum_to_zero", dist.Normal(0, 0.001 * n).log_prob(phi.sum()))
    effect = jnp.sqrt(1 - rho) * theta + jnp.sqrt(rho / scaling_factor) * phi
    log_rate = np.log(exposure) + beta0 + sigma * effect
    factor("y", jnp.sum(y * log_rate - jnp.exp(log_rate)))


def lotka_volterra(ts, y_init, y):
    import diffrax

    theta = _flat("theta", constraints.positive, (4,))
    prior = dist.Normal(np.array([1, 0.05, 1, 0.05]), np.array([0.5, 0.05, 0.5, 0.05]))
    factor("theta_prior", prior.log_prob(theta).sum())
    z_init = sample("z_init", dist.LogNormal(np.log(10), 1).expand([2]))
    sigma = sample("sigma", dist.LogNormal(-1, 1).expand([2]))

    def growth(t, z, theta):
        return z * jnp.stack([theta[0] - theta[1] * z[1], theta[3] * z[0] - theta[2]])

    solution = diffrax.diffeqsolve(
        diffrax.ODETerm(growth),
        diffrax.Dopri5(),
        t0=0.0,
        t1=ts[-1],
        dt0=None,
        y0=z_init,
        args=theta,
        saveat=diffrax.SaveAt(ts=ts),
        stepsize_controller=diffrax.PIDController(rtol=1e-5, atol=1e-3),
        adjoint=diffrax.ForwardMode(),
        max_steps=500,
        throw=False,
    )
    sample("y_init", dist.LogNormal(jnp.log(z_init), sigma), obs=y_init)
    sample("y", dist.LogNormal(jnp.log(solution.ys), sigma), obs=y)
