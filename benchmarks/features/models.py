"""One regression with an intercept for each group, in the language of each library."""

import numpy as np

FORMULA = "y ~ x0 + x1 + x2 + (1 | g)"
STAN = """
data { int N; int G; matrix[N, 3] X; array[N] int g; vector[N] y; }
parameters { real mu; real<lower=0> tau; vector[G] a; vector[3] b; real<lower=0> sigma; }
model {
  mu ~ normal(0, 5); tau ~ lognormal(0, 0.3); a ~ normal(mu, tau); b ~ normal(0, 5);
  sigma ~ normal(0, 2); y ~ normal_id_glm(X, a[g], b, sigma);
}
"""


def data(rows, seed=0, groups=None):
    """Twenty rows to a group, unless the number of groups is given."""
    rng, groups = np.random.default_rng(seed), groups or rows // 20
    X, g = rng.normal(size=(rows, 3)), rng.permutation(rows) % groups
    y = rng.normal(1, 1, groups)[g] + X @ [0.5, -1, 0.2] + rng.normal(size=rows)
    return {"X": X, "g": g, "y": y}


def table(rows, seed=0, groups=None):
    import pandas as pd

    X, g, y = data(rows, seed, groups).values()
    return pd.DataFrame({"y": y, "g": [f"g{k}" for k in g]} | {f"x{k}": X[:, k] for k in range(3)})


def in_jigo(X, g, y, derived=False):
    import jax.numpy as jnp

    import jigo as jg

    @jg.model
    def regression(X, g, y):
        codes = jg.group("g", g)
        mu, tau = jg.param("mu", jg.Normal(0, 5)), jg.param("tau", jg.LogNormal(0, 0.3))
        a, b = jg.param("a", jg.Normal(mu, tau), dims="g"), jg.param("b", jg.Normal(0, 5), 3)
        sigma, mean = jg.param("sigma", jg.HalfNormal(2)), a[codes] + X @ b
        if derived:
            jg.deterministic("median", jnp.exp(mean))
        jg.observe("y", jg.Normal(mean, sigma), y)

    return regression(X, g, y)


def in_numpyro(X, g, y, groups, unseen=0, derived=False):
    import jax.numpy as jnp
    import numpyro
    from numpyro import distributions as d

    mu, tau = numpyro.sample("mu", d.Normal(0, 5)), numpyro.sample("tau", d.LogNormal(0, 0.3))
    a = numpyro.sample("a", d.Normal(mu, tau).expand([groups]))
    if unseen:
        a = jnp.concatenate([a, numpyro.sample("unseen", d.Normal(mu, tau).expand([unseen]))])
    b = numpyro.sample("b", d.Normal(0, 5).expand([3]))
    sigma, mean = numpyro.sample("sigma", d.HalfNormal(2)), a[g] + X @ b
    if derived:
        numpyro.deterministic("median", jnp.exp(mean))
    numpyro.sample("y", d.Normal(mean, sigma), obs=y)


def in_pymc(X, g, y, derived=False):
    import pymc as pm

    with pm.Model() as model:
        mu, tau = pm.Normal("mu", 0, 5), pm.LogNormal("tau", 0, 0.3)
        a, b = pm.Normal("a", mu, tau, shape=int(g.max()) + 1), pm.Normal("b", 0, 5, shape=3)
        sigma, mean = pm.HalfNormal("sigma", 2), a[g] + X @ b
        if derived:
            pm.Deterministic("median", pm.math.exp(mean))
        pm.Normal("y", mean, sigma, observed=y)
    return model


def in_stanli(X, g, y):
    import stanli

    given = {"N": len(y), "G": int(g.max()) + 1, "X": X, "g": g + 1, "y": y}
    return stanli.Model(stan_code=STAN, data=given, fast_math=True)


def double_precision():
    """Set JAX to the precision that jigo works in, without starting its backend."""
    import jax

    jax.config.update("jax_enable_x64", True)
