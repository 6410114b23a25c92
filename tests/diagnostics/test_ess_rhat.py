import numpy as np
import pytest
import scipy.signal
import scipy.stats
from arviz_stats.base import array_stats

from jigo.diagnostics import ess_rhat
from jigo.diagnostics import kernels as kernels
from jigo.diagnostics.ess_rhat import MIN_DRAWS, diagnose, ess_mean, mcse
from jigo.errors import ModelError


def autoregressive(shape, correlation, seed=0):
    noise = np.random.default_rng(seed).normal(size=shape)
    noise[:, 1:] *= np.sqrt(1 - correlation**2)
    return scipy.signal.lfilter([1], [1, -correlation], noise, axis=1)


def assorted(chains, length):
    """One quantity for each way in which draws can be awkward."""
    shape, rng = (chains, length), np.random.default_rng(1)
    normal, chain = rng.normal(size=shape), np.arange(chains)[:, None]
    accepted = np.maximum.accumulate(np.arange(length) * (rng.random(shape) < 0.3), axis=1)
    quantities = [
        *(autoregressive(shape, correlation) for correlation in (-0.9, -0.3, 0, 0.5, 0.9, 0.999)),
        rng.standard_cauchy(shape),
        rng.poisson(3, shape),
        rng.random(shape) < 0.4,
        np.round(normal),  # Holds zeros of both signs.
        np.take_along_axis(normal, accepted, axis=1),
        normal + 3 * chain,
        normal * (1 + 3 * chain),
        normal + np.linspace(0, 9, length),
    ]
    return np.stack(quantities, axis=-1)


def everything(draws, **options):
    """Rows of R-hat, bulk ESS, tail ESS, ESS of the mean, and MCSE of the mean and the sd."""
    return np.array(
        [*diagnose(draws, **options), ess_mean(draws, **options), *mcse(draws, **options)]
    )


def split(x):
    half = x.shape[1] // 2
    return np.concatenate([x[:, :half], x[:, -half:]])


def normal_scores(x):
    rank = scipy.stats.rankdata(x).reshape(x.shape)
    return scipy.stats.norm.ppf((rank - 3 / 8) / (x.size + 1 / 4))


def plain_r_hat(x):
    length, within = x.shape[1], x.var(axis=1, ddof=1).mean()
    return np.sqrt((length - 1) / length + x.mean(axis=1).var(ddof=1) / within)


def plain_ess(x):
    if x.min() == x.max():
        return x.size
    length, centred = x.shape[1], x - x.mean(axis=1, keepdims=True)
    covariance = sum(np.correlate(row, row, "full")[length - 1 :] for row in centred) / x.size
    within = covariance[0] * length / (length - 1)
    correlation = 1 - (within - covariance) / (covariance[0] + x.mean(axis=1).var(ddof=1))
    correlation[0] = 1
    pairs = correlation[: (length - 1) // 2 * 2].reshape(-1, 2).sum(axis=1)
    stop = np.append(pairs[:-1] > 0, False).argmin()
    last = correlation[2 * stop] if pairs[stop] >= 0 else max(correlation[2 * stop], 0)
    time = 2 * np.minimum.accumulate(pairs[:stop]).sum() - 1 + last
    return x.size / max(time, 1 / np.log10(x.size))


def plain(x):
    """The slow, obvious twin of `everything`, for one quantity."""
    halves, squares = split(x), (x - x.mean()) ** 2
    bulk, folded = normal_scores(halves), normal_scores(abs(halves - np.median(halves)))
    with np.errstate(invalid="ignore"):
        r_hat = np.fmax(plain_r_hat(bulk), plain_r_hat(folded))
    return [
        r_hat,
        plain_ess(bulk),
        min(plain_ess(halves <= quantile) for quantile in np.quantile(x, [0.05, 0.95])),
        plain_ess(halves),
        x.std(ddof=1) / np.sqrt(plain_ess(halves)),
        np.sqrt(squares.var() / plain_ess(split(squares))) / (2 * x.std()),
    ]


@pytest.mark.parametrize(
    "shape", [(4, 1000), (3, 1027), (1, 1001), (2, 128), (4, 256), (1, 21), (7, 33), (5, MIN_DRAWS)]
)
def test_agrees_with_the_plain_twin(shape):
    draws = assorted(*shape)
    expected = np.transpose([plain(x) for x in np.moveaxis(draws, -1, 0)])
    np.testing.assert_allclose(everything(draws), expected, rtol=1e-9, atol=1e-15)


@pytest.mark.parametrize("shape", [(4, 1000), (3, 333)])
def test_agrees_with_arviz(shape):
    draws, axes = assorted(*shape), {"chain_axis": 0, "draw_axis": 1}
    expected = [
        array_stats.rhat(draws, **axes),
        array_stats.ess(draws, method="bulk", **axes),
        array_stats.ess(draws, method="tail", prob=(0.05, 0.95), **axes),
        array_stats.ess(draws, method="mean", **axes),
        array_stats.mcse(draws, method="mean", **axes),
    ]
    # The MCSE of the sd is left out: arviz-stats 0.8 gives it the ESS of the mean.
    np.testing.assert_allclose(everything(draws)[:5], expected, rtol=1e-9)


@pytest.mark.parametrize("outlier", [1.0, 1e6])
def test_draws_that_differ_in_their_last_bits_are_ranked_exactly(outlier):
    steps = np.random.default_rng(0).integers(0, 6000, (4, 1000))
    draws = 1 + steps * 2.0**-52
    draws[0, 0] = outlier
    for x in (draws, -draws):
        np.testing.assert_allclose(np.ravel(diagnose(x[..., None])), plain(x)[:3], rtol=1e-9)


@pytest.mark.parametrize("correlation", [-0.5, 0, 0.8])
def test_ess_of_an_autoregression_is_known(correlation):
    sizes = ess_mean(autoregressive((4, 5000, 20), correlation))
    exact = 20000 * (1 - correlation) / (1 + correlation)
    # Stopping at the first negative pair biases the estimate down by a percent or two.
    assert abs(sizes.mean() - exact) < 4 * scipy.stats.sem(sizes) + 0.02 * exact


def test_one_chain_is_enough():
    found = diagnose(autoregressive((1, 1000, 50), 0))
    assert (found.r_hat < 1.02).all()
    assert abs(np.median(found.ess_bulk) - 1000) < found.ess_bulk.std()


def test_tail_ess_is_finite_when_a_chain_misses_the_tail():
    draws = autoregressive((4, 1000, 1), 0)
    draws[0] = abs(draws[0] + 1.3) - 1.3
    assert draws[0].min() > np.quantile(draws, 0.05)
    assert 0 < diagnose(draws).ess_tail[0] < 4000


def test_mcse_of_the_sd_does_not_assume_normality():
    _, errors = mcse(np.random.default_rng(0).exponential(size=(4, 1000, 100)))
    assert abs(errors.mean() - np.sqrt(2 / 4000)) < 4 * scipy.stats.sem(errors)


@pytest.mark.parametrize("value", [0.0, 0.1, -1e300])
def test_a_constant_is_undefined(value):
    assert np.isnan(everything(np.full((4, 1000, 1), value))).all()


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("draw", [0, 50, 100])
def test_a_non_finite_draw_spoils_only_its_own_quantity(value, draw):
    draws = autoregressive((2, 101, 3), 0.3)
    expected = everything(draws)
    draws[1, draw, 1], expected[:, 1] = value, np.nan
    np.testing.assert_array_equal(everything(draws), expected)


@pytest.mark.parametrize(
    "shape", [(4, 0, 2), (0, 50, 2), (4, 1, 2), (4, MIN_DRAWS - 1, 2), (4, 50, 0)]
)
def test_too_few_draws_are_undefined(shape):
    found = everything(np.random.default_rng(0).normal(size=shape))
    np.testing.assert_array_equal(found, np.full((6, shape[2]), np.nan))


@pytest.mark.parametrize("levels", [[-1, 1], [0.1, 0.2, 0.3, 0.7], [0, 0, 0, 1]])
def test_chains_stuck_apart_have_not_converged(levels):
    found = diagnose(np.broadcast_to(np.reshape(levels, (-1, 1, 1)), (len(levels), 1000, 1)))
    assert found.r_hat[0] > 1e6
    assert max(found.ess_bulk[0], found.ess_tail[0]) < 2 * len(levels)


def test_only_slow_chains_need_the_fft(monkeypatch):
    calls = []

    def counted(series):
        calls.append(series.shape)
        return kernels.ess_by_fft(series)

    monkeypatch.setattr(ess_rhat, "ess_by_fft", counted)
    diagnose(autoregressive((4, 1000, 5), 0.7))
    assert not calls
    drifting = np.linspace(0, 1, 200_000).reshape(1, -1, 1)
    assert diagnose(drifting).ess_bulk[0] < 3
    assert calls == [(2, 100_000)] * 3


@pytest.mark.parametrize("scale", [2.0**-900, 2.0**900])
def test_units_do_not_matter(scale):
    draws = autoregressive((4, 100, 2), 0.5)
    expected = everything(draws) * np.array([1, 1, 1, 1, scale, scale])[:, None]
    np.testing.assert_allclose(everything(draws * scale), expected, rtol=1e-12)


def test_blocks_and_threads_change_nothing():
    draws = autoregressive((4, 1001, 40), 0.5)
    alone = np.hstack([everything(draws[..., [k]]) for k in range(40)])
    np.testing.assert_array_equal(everything(draws), alone)
    np.testing.assert_array_equal(everything(draws, threads=3), alone)


def test_any_layout_and_type_runs_the_same_compiled_code():
    draws = np.random.default_rng(0).poisson(5, (4, 100, 3)).astype(float)
    expected, frozen = everything(draws), draws.copy()
    frozen.flags.writeable = False
    strided = np.repeat(draws, 2, axis=1)[:, ::2]
    converted = [draws.astype(kind) for kind in ("f4", "i2", ">f8")]
    for same in (frozen, strided, np.asfortranarray(draws), draws.tolist(), *converted):
        np.testing.assert_array_equal(everything(same), expected)
    np.testing.assert_array_equal(draws, strided)
    for kernel in (kernels.split_chains, kernels.diagnose_sorted, kernels.ess_of_each):
        assert len(kernel.signatures) == 1


@pytest.mark.parametrize("draws", [np.zeros((4, 100)), np.zeros((4, 100, 1), complex)])
def test_other_shapes_and_types_are_refused(draws):
    with pytest.raises(ModelError, match=r"real numbers of shape \(chain, draw, quantity\)"):
        diagnose(draws)
