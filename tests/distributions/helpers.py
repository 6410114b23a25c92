import jax
import numpy as np
from scipy import stats


def traced(function, *args):
    """Call in float64 with every argument traced, asking XLA for its quickest compilation."""
    options = {"xla_backend_optimization_level": 0}
    if jax.__version_info__ < (0, 11):
        options["xla_cpu_use_fusion_emitters"] = False
    with jax.enable_x64(True):
        args = jax.tree.map(lambda leaf: np.asarray(leaf, float), args)
        return jax.tree.map(np.asarray, jax.jit(function, compiler_options=options)(*args))


def value_and_gradient(function, *args):
    """The elementwise values of a function, and the reverse-mode gradient of their sum."""
    value, pull_back = jax.vjp(function, *args)
    return value, pull_back(np.ones(value.shape))


def central_difference(function, x, step=1e-6):
    x = np.asarray(x, float)
    moves = step * np.eye(x.size).reshape(-1, *x.shape)
    return np.reshape([function(x + h) - function(x - h) for h in moves], x.shape) / (2 * step)


def assert_mean(draws, expected):
    """Within 4.5 standard errors, since the suite makes a few hundred such comparisons."""
    error = draws.std(axis=0) / np.sqrt(len(draws))
    np.testing.assert_array_less(abs(draws.mean(axis=0) - expected), 4.5 * error + 1e-12)


def assert_moments(dist, draws):
    assert_mean(draws, dist.mean)
    assert_mean((draws - dist.mean) ** 2, dist.variance)


def assert_follows(draws, cdf):
    """Kolmogorov-Smirnov. Spreading each step of the CDF at random makes it exact for counts."""
    levels = cdf(draws)
    if draws.dtype.kind == "i":
        levels -= np.random.default_rng(1).random(draws.shape) * (levels - cdf(draws - 1))
    assert stats.kstest(levels, "uniform").pvalue > 1e-4
