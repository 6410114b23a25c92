"""The methods of inference that have no benchmark of their own, from the data to the result.

The Markov chains are timed for each 1,000 of the least bulk ESS, with their warm-up.
"""

from functools import partial

import numpy as np

from . import inputs, models
from .inputs import DRAWS, ROWS
from .measure import Clock, Feature

FIRST, BOTH = (Clock.FIRST,), (Clock.FIRST, Clock.AGAIN)
#: The samplers get ten groups at every size.
GROUPS = 10


def with_jigo(name, rows, groups=None, **options):
    import jigo as jg

    data, kept = models.data(rows, groups=groups), []

    def fit():
        kept[:] = kept or [models.in_jigo(**data)]
        return getattr(jg, name)(kept[0], seed=0, **options)

    return fit


def stanli_optimize(rows):
    data = models.data(rows)
    return lambda: models.in_stanli(**data).optimize()


def pymc_optimize(rows):
    import pymc as pm

    data = models.data(rows)
    return lambda: pm.find_MAP(model=models.in_pymc(**data), progressbar=False)


def numpyro_laplace(rows):
    """Its compiled density under SciPy's L-BFGS, which is faster than its own autoguide."""
    import jax
    from jax.flatten_util import ravel_pytree
    from numpyro.infer.util import potential_energy
    from scipy.optimize import minimize

    models.double_precision()
    data = models.data(rows) | {"groups": rows // 20}

    def fit():
        zeros = {"a": np.zeros(rows // 20), "b": np.zeros(3), "mu": 0.0, "sigma": 0.0, "tau": 0.0}
        start, unravel = ravel_pytree(zeros)

        def energy(x):
            return potential_energy(models.in_numpyro, (), data, unravel(x))

        both = jax.jit(jax.value_and_grad(energy))
        mode = minimize(lambda x: jax.device_get(both(x)), start, jac=True, method="L-BFGS-B").x
        covariance = np.linalg.inv(jax.jit(jax.hessian(energy))(mode))
        return np.random.default_rng(0).multivariate_normal(
            mode, covariance, DRAWS, method="cholesky"
        )

    return fit


def pymc_smc(rows):
    import pymc as pm

    data = models.data(rows, groups=GROUPS)
    options = {"chains": 4, "cores": 2, "progressbar": False, "compute_convergence_checks": False}
    return lambda: pm.sample_smc(1000, model=models.in_pymc(**data), random_seed=0, **options)


def numpyro_hmc(rows):
    from jax.random import key
    from numpyro.infer import HMC, MCMC

    models.double_precision()
    data = models.data(rows, groups=GROUPS)
    # A quarter of an orbit gives nearly independent draws, once the metric is fitted.
    kernel = HMC(partial(models.in_numpyro, groups=GROUPS), trajectory_length=1.6)
    options = {"num_chains": 4, "chain_method": "vectorized", "progress_bar": False}
    run = MCMC(kernel, num_warmup=300, num_samples=1000, **options)

    def fit():
        run.run(key(0), **data)
        return {name: np.asarray(x) for name, x in run.get_samples(group_by_chain=True).items()}

    return fit


def conjugate_regression(X, g, y):
    import jax.numpy as jnp

    import jigo as jg

    mu, b = jg.param("mu", jg.Normal(0, 5)), jg.param("b", jg.Normal(0, 5), 3)
    between, within = (jg.param(name, jg.InverseGamma(2, 1)) for name in ("between", "within"))
    a = jg.param("a", jg.Normal(mu, jnp.sqrt(between)), GROUPS)
    jg.observe("y", jg.Normal(a[g] + X @ b, jnp.sqrt(within)), y)


def jigo_gibbs(rows):
    import jigo as jg

    model = jg.Model(conjugate_regression, **models.data(rows, groups=GROUPS))
    return partial(jg.sample, model, method="gibbs", seed=0)


def numpy_gibbs(rows):
    """The same model's conditionals, worked out by hand from sufficient statistics."""
    X, g, y = models.data(rows, groups=GROUPS).values()

    def chain(rng, gram, moment, total):
        mu, between, within, prior = 0.0, 1.0, 1.0, np.full(GROUPS + 3, 1 / 25)
        for _ in range(1100):
            prior[:GROUPS], shift = 1 / between, moment / within
            shift[:GROUPS] += mu / between
            root = np.linalg.inv(np.linalg.cholesky(gram / within + np.diag(prior)))
            effects = root.T @ (root @ shift + rng.normal(size=GROUPS + 3))
            a, precision = effects[:GROUPS], GROUPS / between + 1 / 25
            mu = rng.normal(a.sum() / between / precision, precision**-0.5)
            between = (1 + ((a - mu) ** 2).sum() / 2) / rng.gamma(2 + GROUPS / 2)
            squares = total - 2 * effects @ moment + effects @ gram @ effects
            within = (1 + squares / 2) / rng.gamma(2 + rows / 2)
            yield [*effects, mu, between, within]

    def fit():
        design, rng = np.column_stack([np.eye(GROUPS)[g], X]), np.random.default_rng(0)
        statistics = design.T @ design, design.T @ y, y @ y
        return {"all": np.array([list(chain(rng, *statistics))[100:] for _ in range(4)])}

    return fit


def thousands_of_ess(draws):
    from arviz_stats.base import array_stats

    sizes = (array_stats.ess(x, chain_axis=0, draw_axis=1) for x in draws.values())
    return min(map(np.min, sizes)) / 1000


def checkpointed(rows):
    path = inputs.FOLDER / "checkpoint.nc"
    fit = with_jigo("sample", rows, checkpoint=path)

    def anew():
        path.unlink(missing_ok=True)
        return fit()

    return anew


def saved_afterwards(rows):
    fit = with_jigo("sample", rows)
    return lambda: fit().save(inputs.FOLDER / "fit.nc")


def feature(name, clocks, sides, **options):
    return Feature(name, "rows", ROWS, clocks, sides, **options)


FEATURES = [
    feature("optimize", FIRST, {"jigo": partial(with_jigo, "optimize"), "stanli": stanli_optimize}),
    feature(
        "optimize, among models in Python",
        FIRST,
        {"jigo": partial(with_jigo, "optimize"), "PyMC": pymc_optimize},
    ),
    feature("laplace", FIRST, {"jigo": partial(with_jigo, "laplace"), "NumPyro": numpyro_laplace}),
    feature("smc", FIRST, {"jigo": partial(with_jigo, "smc", groups=GROUPS), "PyMC": pymc_smc}),
    feature(
        "HMC, per 1,000 ESS",
        FIRST,
        {"jigo": partial(with_jigo, "sample", groups=GROUPS, method="hmc"), "NumPyro": numpyro_hmc},
        worth=thousands_of_ess,
    ),
    feature(
        "Gibbs, per 1,000 ESS",
        BOTH,
        {"jigo": jigo_gibbs, "NumPy by hand": numpy_gibbs},
        worth=thousands_of_ess,
    ),
    feature(
        "sample with a checkpoint",
        (Clock.AGAIN,),
        {"jigo": checkpointed, "jigo's sample, then save": saved_afterwards},
    ),
]
