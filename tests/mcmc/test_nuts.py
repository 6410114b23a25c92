"""NUTS against posteriors that are known exactly."""

import _thread
import signal
import threading

import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.ode import odeint
from scipy import integrate, stats

import jigo as jg
from jigo.mcmc import HamiltonianChain, HamiltonianSettings
from jigo.methods.hamiltonian import check_trajectories
from tests.monte_carlo import assert_mean, assert_moments


def prior_of(distribution, shape=None):
    return jg.model(lambda: jg.param("x", distribution, shape))()


def test_a_million_draws_of_a_correlated_normal_show_no_bias():
    mean, sd = np.array([0.0, 3.0]), np.array([1.0, 2.0])
    covariance = np.outer(sd, sd) * [[1, 0.75], [0.75, 1]]
    x = jg.sample(prior_of(jg.MultivariateNormal(mean, covariance)), 250_000, seed=0)["x"]
    assert_moments(x, mean, sd)
    assert_mean(np.prod((x - mean) / sd, axis=-1), 0.75)


def test_a_million_pooled_draws_of_independent_normals_show_no_bias():
    x = jg.sample(prior_of(jg.Normal(2, np.sqrt(3)), 10), 25_000, seed=0)["x"]
    assert_mean(x.mean(-1), 2)
    assert_mean(((x - 2) ** 2).mean(-1), 3)


def test_a_million_draws_of_a_skewed_density_show_no_bias():
    x = jg.sample(prior_of(jg.Gamma(2, 1)), 250_000, seed=0)["x"]
    levels = np.array([0.001, 0.05, 0.5, 0.95, 0.999])
    assert_mean(x[..., None] < stats.gamma.ppf(levels, 2), levels)


@pytest.mark.filterwarnings("ignore::jigo.ConvergenceWarning")
def test_no_step_size_misses_the_turn_of_an_isotropic_normal():
    model = prior_of(jg.Normal(0, 1), 200)
    for seed in range(20):
        assert jg.sample(model, 200, chains=1, seed=seed).stats["n_steps"].max() < 64


def test_a_density_that_is_nan_outside_its_support():
    model = jg.from_log_density(lambda x: jnp.sum(jnp.log(x) - x), [1.0])
    with pytest.warns(jg.ConvergenceWarning, match="diverged.* along x"):
        post = jg.sample(model, 10_000, seed=0)
    assert post["x"].min() > 0
    assert post.stats["diverging"].any()
    assert_moments(post["x"], 2, np.sqrt(2))


@pytest.mark.filterwarnings("ignore::jigo.ConvergenceWarning")
@pytest.mark.parametrize(("method", "size"), [("nuts", 10), ("hmc", 2)])
def test_neals_funnel_has_the_right_tail(method, size):
    def funnel(x):
        return -(x[0] ** 2) / 18 - (size - 1) * x[0] / 2 - x[1:] @ x[1:] * jnp.exp(-x[0]) / 2

    post = jg.sample(jg.from_log_density(funnel, np.zeros(size)), 25_000, method=method, seed=0)
    levels = np.array([-7, -5, 0])
    assert_mean(post["x"][..., :1] < levels, stats.norm.cdf(levels, 0, 3))
    assert post.stats["diverging"].mean() < 1e-4
    assert f"{post.stats['n_refined'].sum():,} steps refined" in post.explain()


@pytest.mark.filterwarnings("ignore::jigo.ConvergenceWarning")
def test_the_tails_of_a_centred_scale_match_quadrature():
    y, error = np.array([4.0, -1.0, 0.5, 2.5]), 1.5

    @jg.model
    def centred():
        tau = jg.param("tau", jg.HalfNormal(3))
        jg.observe("y", jg.Normal(jg.param("theta", jg.Normal(0, tau), shape=4), error), y)

    def mass(upper):
        def density(tau):
            return stats.norm.pdf(tau, 0, 3) * stats.norm.pdf(y, 0, np.hypot(tau, error)).prod()

        return integrate.quad(density, 0, upper, epsabs=0)[0]

    tau, levels = jg.sample(centred(), 25_000, rewrite=False, seed=0)["tau"], [0.05, 0.2, 1, 6]
    assert_mean(tau[..., None] < levels, [mass(x) / mass(40) for x in levels])


def test_a_gaussian_is_hardly_ever_refined():
    post = jg.sample(prior_of(jg.Normal(0, 1), 20), seed=0)
    assert post.stats["n_refined"].sum() < 1e-3 * post.stats["n_steps"].sum()


@pytest.mark.parametrize(
    "beyond",
    [lambda x: -jnp.inf, lambda x: -1e10, lambda x: -1e14 * x**2],
    ids=["inf", "jump", "steep"],
)
def test_a_wall_is_reported_without_trying_every_level(beyond):
    model = jg.from_log_density(lambda x: jnp.where(x > 0, -(x**2) / 2, beyond(x)).sum(), [1.0])
    with pytest.warns(jg.ConvergenceWarning, match="diverged"):
        post = jg.sample(model, 999, seed=0)
    assert post.stats["n_steps"].mean() < 60
    assert_mean(post["x"], np.sqrt(2 / np.pi))


@pytest.mark.parametrize(("rescued", "reported"), [(0, 10), (5, 0)])
def test_irreversible_steps_are_divergences_if_they_prevail(rescued, reported):
    blocked = np.arange(100)[None] < 10
    records = {"culprit": blocked - 1, "blocked": blocked, "rescued": rescued * blocked}
    density, settings = prior_of(jg.Normal(0, 1)).density(), HamiltonianSettings(300, 0.8, 10)
    shown, messages = check_trajectories(density, settings, records | {"tree_depth": 1 * blocked})
    assert shown["diverging"].sum() == reported
    assert bool(messages) == bool(reported)


def test_every_draw_of_a_correlation_matrix_is_one():
    factor = jg.sample(prior_of(jg.LKJCholesky(10, 1.0)), seed=0)["x"]
    matrices = factor @ factor.mT
    assert np.linalg.eigvalsh(matrices).min() > 0
    assert_moments(matrices[(..., *np.tril_indices(10, -1))], 0, 11**-0.5, limit=4.5)


@jg.model
def regression(x, y=None):
    intercept, slope = jg.param("intercept", jg.Normal(0, 2)), jg.param("slope", jg.Normal(0, 1))
    sigma = jg.param("sigma", jg.LogNormal(0, 0.5))
    jg.observe("y", jg.Normal(intercept + slope * x, sigma), y)


@jg.model
def counts(x, y=None):
    mu, tau = jg.param("mu", jg.Normal(1, 1)), jg.param("tau", jg.HalfNormal(0.7))
    effects = jg.param("effects", jg.Normal(mu, tau), shape=len(x))
    jg.observe("y", jg.Poisson(jnp.exp(effects + x)), y)


@pytest.mark.filterwarnings("ignore::jigo.ConvergenceWarning")
@pytest.mark.parametrize("model", [regression, counts])
def test_simulation_based_calibration(model):
    """The rank of the true value among posterior draws is uniform (Talts et al. 2018)."""
    x, runs = np.linspace(-1, 2, 6), 150
    worlds, ranks = model(x).simulate(runs, seed=0), []
    for run in range(runs):
        post = jg.sample(model(x, worlds["y"][run]), 990, chains=1, seed=run)
        ranks.append(np.hstack([(post[name][0, ::10] < worlds[name][run]).sum(0) for name in post]))
    for column in np.transpose(ranks):
        assert stats.chisquare(np.bincount(column // 10, minlength=10)).pvalue > 1e-3


@pytest.fixture(scope="module")
def small():
    return counts(np.zeros(6), [3, 0, 7, 2, 12, 4])


def test_one_seed_gives_the_same_draws_on_any_number_of_cores(small):
    first, *others = (jg.sample(small, seed=5, cores=cores)["effects"] for cores in (1, 2, 7))
    for other in others:
        np.testing.assert_array_equal(first, other)
    assert not np.array_equal(first[0], first[1])
    assert not np.array_equal(first, jg.sample(small, seed=6)["effects"])


def test_slicing_a_run_does_not_change_it(small, monkeypatch):
    whole = jg.sample(small, seed=5)["tau"]
    monkeypatch.setattr("jigo.mcmc.chains._SLICE_SECONDS", 1e-7)
    np.testing.assert_array_equal(jg.sample(small, seed=5)["tau"], whole)


def test_lp_is_the_log_density_of_the_draw(small):
    post = jg.sample(small, seed=0)
    for chain, draw in [(0, 0), (3, 999)]:
        expected = small.log_density({name: post[name][chain, draw] for name in post})
        assert post.stats["lp"][chain, draw] == pytest.approx(expected, rel=1e-10)


def test_xla_runs_under_the_same_sampler():
    model = jg.model(lambda: jg.factor("f", -0.5 * jnp.sort(jg.param("x", jg.Flat(), 2)) ** 2))()
    post = jg.sample(model, seed=0)
    assert post.backend == "xla"
    assert "`sort`" in model.explain()
    assert_moments(post["x"], 0, 1)


def test_ctrl_c_returns_the_draws_so_far(small, monkeypatch, request):
    # A process that was started in the background ignores the signal.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, handler))
    advance, pressed = HamiltonianChain.advance, threading.Lock()

    def advance_and_interrupt(chain):
        advance(chain)
        if chain.state["kept"] > 100_000 and pressed.acquire(blocking=False):
            _thread.interrupt_main()

    monkeypatch.setattr(HamiltonianChain, "advance", advance_and_interrupt)
    with pytest.warns(jg.ConvergenceWarning, match="interrupted"):
        post = jg.sample(small, 2_000_000, chains=2, seed=0)
    assert 0 < post.draws < 2_000_000
    monkeypatch.undo()
    unbroken = jg.sample(small, post.draws, chains=post.chains, seed=0)
    np.testing.assert_array_equal(post["tau"], unbroken["tau"])


def test_fits_on_several_threads_do_not_disturb_one_another(small):
    expected, found = jg.sample(small, seed=1)["tau"], []
    threads = [
        threading.Thread(target=lambda: found.append(jg.sample(small, seed=1)["tau"]))
        for _ in range(4)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    np.testing.assert_array_equal(found, [expected] * 4)


def test_chains_in_different_modes_give_one_warning_that_names_the_variable():
    modes = jg.Mixture([0.5, 0.5], jg.Normal([-1, 1], 0.02))
    model = jg.Model(lambda: jg.factor("f", modes.log_prob(jg.param("x", jg.Flat()))))
    with pytest.warns(jg.ConvergenceWarning, match="chains disagree on x") as caught:
        post = jg.sample(model, chains=12, seed=0)
    assert len(caught) == 1
    assert "label" not in post.doubts[0]
    assert "thinned" not in post.explain()


@pytest.mark.parametrize("scalars", [False, True])
def test_chains_that_differ_by_the_labels_of_a_mixture_are_told_so(scalars):
    rng = np.random.default_rng(0)
    y = np.r_[rng.normal(-3, 1, 40), rng.normal(3, 1, 80)]

    @jg.model
    def mixture():
        if scalars:
            w = jg.param("w", jg.Beta(2, 2))
            weights, means = (
                jnp.stack([w, 1 - w]),
                jnp.stack([jg.param(n, jg.Normal(0, 5)) for n in "ab"]),
            )
        else:
            weights = jg.param("w", jg.Dirichlet([2.0, 2.0]))
            means = jg.param("means", jg.Normal(0, 5), shape=2)
        jg.observe("y", jg.Mixture(weights, jg.Normal(means, 1)), y)

    with pytest.warns(jg.ConvergenceWarning, match="only by the labels.*jg.Ordered"):
        post = jg.sample(mixture(), 300, chains=12, seed=0)
    assert len(post.doubts) == 1


def test_an_improper_posterior_is_not_passed_in_silence():
    with pytest.warns(jg.ConvergenceWarning, match="x"):
        jg.sample(prior_of(jg.Flat()), 100, seed=0)


def test_the_progress_bar_shows_only_when_wanted(small, monkeypatch, capsys):
    jg.sample(small, seed=0, progress=True)
    assert "Sampling" not in capsys.readouterr().err
    monkeypatch.setattr("jigo.runtime.progress._DELAY_SECONDS", 0)
    jg.sample(small, seed=0)
    assert "Sampling" not in capsys.readouterr().err
    jg.sample(small, seed=0, progress=True, cores=1)
    assert "Sampling" in capsys.readouterr().err


@pytest.mark.parametrize(
    "setting",
    [
        {"draws": 0},
        {"chains": 1.5},
        {"seed": -1},
        {"target_accept": 80},
        {"max_depth": 99},
        {"method": "nutz"},
        {"backend": "gpu"},
    ],
    ids=str,
)
def test_bad_settings_are_named(small, setting):
    ((name, value),) = setting.items()
    with pytest.raises(jg.ModelError, match=f"{name}={value!r}"):
        jg.sample(small, **setting)


def test_a_run_too_large_for_memory_is_refused(small):
    with pytest.raises(jg.ModelError, match="GB"):
        jg.sample(small, 10**13)


def test_odeint_takes_its_times_as_a_numpy_array():
    times = np.linspace(0, 2, 5)

    @jg.model
    def decay():
        rate = jg.param("rate", jg.Normal(1, 0.5))
        path = odeint(lambda y, t, rate: -rate * y, 1.0, times, rate)
        jg.observe("y", jg.Normal(path, 0.001), np.exp(-0.7 * times))

    assert jg.sample(decay(), seed=0)["rate"].mean() == pytest.approx(0.7, abs=1e-3)
