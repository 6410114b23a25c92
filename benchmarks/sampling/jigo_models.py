"""The posteriors as jigo models, written the obvious way: centred, with no tuning by hand.

Each is called as `MODELS[name](**PROBLEMS[name].data())`.
"""

import jax
import jax.numpy as jnp
import numpy as np

import jigo as jg


@jg.model
def linear(x, y):
    alpha = jg.param("alpha", jg.Normal(0, 10))
    beta = jg.param("beta", jg.Normal(0, 10))
    sigma = jg.param("sigma", jg.HalfNormal(1))
    jg.observe("y", jg.Normal(alpha + beta * x, sigma), y)


@jg.model
def logistic(X, y):
    alpha = jg.param("alpha", jg.Normal(0, 10))
    beta = jg.param("beta", jg.Normal(0, 1), shape=X.shape[1])
    jg.observe("y", jg.Bernoulli(logits=alpha + X @ beta), y)


@jg.model
def hierarchical(group, y):
    group = jg.group("group", group)
    mu = jg.param("mu", jg.Normal(0, 10))
    tau = jg.param("tau", jg.HalfNormal(5))
    theta = jg.param("theta", jg.Normal(mu, tau), dims="group")
    sigma = jg.param("sigma", jg.HalfNormal(2))
    jg.observe("y", jg.Normal(theta[group], sigma), y)


@jg.model
def eight_schools(sigma, y):
    mu = jg.param("mu", jg.Normal(0, 5))
    tau = jg.param("tau", jg.HalfCauchy(5))
    theta = jg.param("theta", jg.Normal(mu, tau), shape=len(sigma))
    jg.observe("y", jg.Normal(theta, sigma), y)


@jg.model
def eight_schools_noncentered(sigma, y):
    mu = jg.param("mu", jg.Normal(0, 5))
    tau = jg.param("tau", jg.HalfCauchy(5))
    theta_trans = jg.param("theta_trans", jg.Normal(0, 1), shape=len(sigma))
    theta = jg.deterministic("theta", mu + tau * theta_trans)
    jg.observe("y", jg.Normal(theta, sigma), y)


@jg.model
def flat_regression(X, y):
    beta = jg.param("beta", jg.Flat(), shape=X.shape[1])
    sigma = jg.param("sigma", jg.Flat(low=0))
    jg.observe("y", jg.Normal(X @ beta, sigma), y)


@jg.model
def kidiq(X, y):
    beta = jg.param("beta", jg.Flat(), shape=X.shape[1])
    sigma = jg.param("sigma", jg.HalfCauchy(2.5))
    jg.observe("y", jg.Normal(X @ beta, sigma), y)


@jg.model
def sblri(X, y):
    beta = jg.param("beta", jg.Normal(0, 10), shape=X.shape[1])
    sigma = jg.param("sigma", jg.HalfNormal(10))
    jg.observe("y", jg.Normal(X @ beta, sigma), y)


@jg.model
def diamonds(X, y):
    b = jg.param("b", jg.Normal(0, 1), shape=X.shape[1])
    intercept = jg.param("Intercept", jg.StudentT(3, 8, 10))
    sigma = jg.param("sigma", jg.HalfStudentT(3, 10))
    jg.observe("y", jg.Normal(intercept + X @ b, sigma), y)


@jg.model
def autoregression(X, y):
    alpha = jg.param("alpha", jg.Normal(0, 10))
    beta = jg.param("beta", jg.Normal(0, 10), shape=X.shape[1])
    sigma = jg.param("sigma", jg.HalfCauchy(2.5))
    jg.observe("y", jg.Normal(alpha + X @ beta, sigma), y)


@jg.model
def wells(X, y):
    alpha = jg.param("alpha", jg.Flat())
    beta = jg.param("beta", jg.Flat(), shape=X.shape[1])
    jg.observe("y", jg.Bernoulli(logits=alpha + X @ beta), y)


@jg.model
def mixture(y):
    mu = jg.param("mu", jg.Ordered(jg.Normal(0, 2)), shape=2)
    sigma = jg.param("sigma", jg.HalfNormal(2), shape=2)
    theta = jg.param("theta", jg.Beta(5, 5))
    jg.observe("y", jg.Mixture(jnp.stack([theta, 1 - theta]), jg.Normal(mu, sigma)), y)


@jg.model
def garch(sigma1, y):
    mu = jg.param("mu", jg.Flat())
    alpha0 = jg.param("alpha0", jg.Flat(low=0))
    alpha1 = jg.param("alpha1", jg.Flat(low=0, high=1))
    beta1 = jg.param("beta1", jg.Flat(low=0, high=1 - alpha1))

    def step(variance, value):
        return alpha0 + alpha1 * (value - mu) ** 2 + beta1 * variance, variance

    _, variances = jax.lax.scan(step, sigma1**2, y)
    jg.observe("y", jg.Normal(mu, jnp.sqrt(variances)), y)


@jg.model
def gp_regression(x, y):
    rho = jg.param("rho", jg.Gamma(25, 4))
    alpha = jg.param("alpha", jg.HalfNormal(2))
    sigma = jg.param("sigma", jg.HalfNormal(1))
    kernel = alpha**2 * jnp.exp(-((x[:, None] - x) ** 2) / (2 * rho**2))
    jg.observe("y", jg.MultivariateNormal(jnp.zeros(len(x)), kernel + sigma * jnp.eye(len(x))), y)


@jg.model
def hmm_example(y):
    theta1 = jg.param("theta1", jg.Dirichlet(np.ones(2)))
    theta2 = jg.param("theta2", jg.Dirichlet(np.ones(2)))
    mu = jg.param("mu", jg.Ordered(jg.Truncated(jg.Normal(np.array([3.0, 10.0]), 1), low=0)))
    transition = jnp.stack([theta1, theta2])
    jg.observe("y", jg.HiddenMarkov(np.full(2, 0.5), transition, jg.Normal(mu, 1)), y)


@jg.model
def hmm_drive(alpha, tau, rho, u, v):
    theta1 = jg.param("theta1", jg.Dirichlet(alpha[0]))
    theta2 = jg.param("theta2", jg.Dirichlet(alpha[1]))
    phi = jg.param("phi", jg.Ordered(jg.Normal(np.array([0.0, 3.0]), 1)))
    lam = jg.param("lambda", jg.Ordered(jg.Normal(np.array([0.0, 3.0]), 1)))
    transition = jnp.stack([theta1, theta2])
    emission = jg.MultivariateNormal(jnp.stack([phi, lam], axis=-1), np.diag([tau**2, rho**2]))
    jg.observe("y", jg.HiddenMarkov(np.full(2, 0.5), transition, emission), np.column_stack([u, v]))


@jg.model
def glmm_poisson(year, y):
    alpha = jg.param("alpha", jg.Uniform(-20, 20))
    beta = jg.param("beta", jg.Uniform(-10, 10), shape=3)
    sigma = jg.param("sigma", jg.Uniform(0, 5))
    eps = jg.param("eps", jg.Normal(0, sigma), shape=len(year))
    trend = alpha + beta[0] * year + beta[1] * year**2 + beta[2] * year**3
    jg.observe("y", jg.Poisson(jnp.exp(trend + eps)), y)


@jg.model
def radon_mn(county, floor, y):
    county = jg.group("county", county)
    mu_alpha = jg.param("mu_alpha", jg.Normal(0, 10))
    mu_beta = jg.param("mu_beta", jg.Normal(0, 10))
    sigma_alpha = jg.param("sigma_alpha", jg.HalfNormal(1))
    sigma_beta = jg.param("sigma_beta", jg.HalfNormal(1))
    sigma_y = jg.param("sigma_y", jg.HalfNormal(1))
    alpha = jg.param("alpha", jg.Normal(mu_alpha, sigma_alpha), dims="county")
    beta = jg.param("beta", jg.Normal(mu_beta, sigma_beta), dims="county")
    jg.observe("y", jg.Normal(alpha[county] + beta[county] * floor, sigma_y), y)


@jg.model
def radon_all(county, log_uppm, floor, y):
    county = jg.group("county", county)
    mu_alpha = jg.param("mu_alpha", jg.Normal(0, 10))
    sigma_alpha = jg.param("sigma_alpha", jg.HalfNormal(1))
    sigma_y = jg.param("sigma_y", jg.HalfNormal(1))
    alpha = jg.param("alpha", jg.Normal(mu_alpha, sigma_alpha), dims="county")
    beta = jg.param("beta", jg.Normal(0, 10), shape=2)
    jg.observe("y", jg.Normal(alpha[county] + beta[0] * log_uppm + beta[1] * floor, sigma_y), y)


@jg.model
def irt(y):
    items, persons = y.shape
    sigma_theta = jg.param("sigma_theta", jg.HalfCauchy(2))
    sigma_a = jg.param("sigma_a", jg.HalfCauchy(2))
    sigma_b = jg.param("sigma_b", jg.HalfCauchy(2))
    mu_b = jg.param("mu_b", jg.Normal(0, 5))
    theta = jg.param("theta", jg.Normal(0, sigma_theta), shape=persons)
    a = jg.param("a", jg.LogNormal(0, sigma_a), shape=items)
    b = jg.param("b", jg.Normal(mu_b, sigma_b), shape=items)
    jg.observe("y", jg.Bernoulli(logits=a[:, None] * (theta - b[:, None])), y)


@jg.model
def sat(item, person, y):
    theta = jg.param("theta", jg.Normal(0, 1), shape=int(person.max()) + 1)
    mu = jg.param("mu", jg.Normal(0, np.array([1.0, 5.0])))
    tau = jg.param("tau", jg.Exponential(0.1), shape=2)
    L_Omega = jg.param("L_Omega", jg.LKJCholesky(2, 4))
    jg.deterministic("r", L_Omega[1, 0])
    population = jg.MultivariateNormal(mu, scale_tril=tau[:, None] * L_Omega)
    xi = jg.param("xi", population, shape=(int(item.max()) + 1, 2))
    alpha, beta = jnp.exp(xi[:, 0]), xi[:, 1]
    jg.observe("y", jg.Bernoulli(logits=alpha[item] * (theta[person] - beta[item])), y)


@jg.model
def uk_drivers(x, w, y):
    n, reach = len(y), 3 * y.std(ddof=1)
    sigma = jg.param("sigma", jg.Ordered(jg.HalfStudentT(4, 1)), shape=3)
    beta = jg.param("beta", jg.Flat())
    lam = jg.param("lambda", jg.Flat())
    mu = jg.param("mu", jg.Flat(low=y.mean() - reach, high=y.mean() + reach), shape=n)
    seasonal = jg.param("seasonal", jg.Flat(), shape=n)
    jg.factor("level", jg.Normal(mu[:-1], sigma[1]).log_prob(mu[1:]).sum())
    year_totals = sum(seasonal[month : n - 11 + month] for month in range(12))
    jg.factor("season", jg.Normal(0, sigma[0]).log_prob(year_totals).sum())
    jg.observe("y", jg.Normal(mu + seasonal + beta * x + lam * w, sigma[2]), y)


@jg.model
def ovarian(X, scale_icept, scale_global, nu_global, nu_local, slab_scale, slab_df, y):
    beta0 = jg.param("beta0", jg.Normal(0, scale_icept))
    z = jg.param("z", jg.Normal(0, 1), shape=X.shape[1])
    lam = jg.param("lambda", jg.HalfStudentT(nu_local, 1), shape=X.shape[1])
    tau = jg.param("tau", jg.HalfStudentT(nu_global, 2 * scale_global))
    caux = jg.param("caux", jg.InverseGamma(slab_df / 2, slab_df / 2))
    scale = tau * lam / jnp.sqrt(1 + (tau * lam) ** 2 / (slab_scale**2 * caux))
    beta = jg.deterministic("beta", z * scale)
    jg.observe("y", jg.Bernoulli(logits=beta0 + X @ beta), y)


@jg.model
def bym2(node1, node2, exposure, scaling_factor, y):
    n = len(exposure)
    beta0 = jg.param("beta0", jg.Normal(0, 1))
    sigma = jg.param("sigma", jg.HalfNormal(1))
    rho = jg.param("rho", jg.Beta(0.5, 0.5))
    theta = jg.param("theta", jg.Normal(0, 1), shape=n)
    phi = jg.param("phi", jg.Flat(), shape=n)
    jg.factor("neighbours", -0.5 * jnp.sum((phi[node1] - phi[node2]) ** 2))
    jg.factor("sum_to_zero", jg.Normal(0, 0.001 * n).log_prob(phi.sum()))
    effect = jnp.sqrt(1 - rho) * theta + jnp.sqrt(rho / scaling_factor) * phi
    jg.observe("y", jg.Poisson(exposure * jnp.exp(beta0 + sigma * effect)), y)


@jg.model
def lotka_volterra(ts, y_init, y):
    import diffrax

    prior = jg.Normal(np.array([1, 0.05, 1, 0.05]), np.array([0.5, 0.05, 0.5, 0.05]))
    theta = jg.param("theta", jg.Truncated(prior, low=0))
    z_init = jg.param("z_init", jg.LogNormal(np.log(10), 1), shape=2)
    sigma = jg.param("sigma", jg.LogNormal(-1, 1), shape=2)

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
        max_steps=500,
        throw=False,
    )
    jg.observe("y_init", jg.LogNormal(jnp.log(z_init), sigma), y_init)
    jg.observe("y", jg.LogNormal(jnp.log(solution.ys), sigma), y)


MODELS = {
    "linear": linear,
    "logistic": logistic,
    "hierarchical": hierarchical,
    "eight_schools": eight_schools,
    "eight_schools_noncentered": eight_schools_noncentered,
    "earn_height": flat_regression,
    "logearn_interaction": flat_regression,
    "kidiq": kidiq,
    "mesquite": flat_regression,
    "sblri": sblri,
    "diamonds": diamonds,
    "arK": autoregression,
    "wells": wells,
    "mixture": mixture,
    "garch": garch,
    "gp_regression": gp_regression,
    "hmm_example": hmm_example,
    "hmm_drive": hmm_drive,
    "glmm_poisson": glmm_poisson,
    "radon_mn": radon_mn,
    "radon_all": radon_all,
    "irt": irt,
    "sat": sat,
    "uk_drivers": uk_drivers,
    "ovarian": ovarian,
    "bym2": bym2,
    "lotka_volterra": lotka_volterra,
}
