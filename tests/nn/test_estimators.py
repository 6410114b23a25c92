import pickle
import warnings

import equinox as eqx
import jax
import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats
from sklearn.utils.estimator_checks import parametrize_with_checks

from jigo import ConvergenceWarning, ModelError
from jigo.nn import BayesianClassifier, BayesianRegressor, calibration, plot_reliability
from jigo.run.state import Run

METHODS = ["ensemble", "dropout", "variational", "laplace", "nuts"]
QUICK = {"network": (), "members": 2, "epochs": 60, "learning_rate": 0.1}


@pytest.fixture(scope="module", autouse=True)
def quick_compilation():
    """These networks are tiny and of many shapes, so compiling costs more than running."""
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", before)


def noise_sd(x):
    return 0.25 + 0.08 * x


def wave(rows, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-2, 2, rows)
    return x[:, None], np.sin(2 * x) + noise_sd(x) * rng.normal(size=rows)


def fitted(estimator, X, y):
    with warnings.catch_warnings():
        # Such short chains may not mix.
        warnings.simplefilter("ignore", ConvergenceWarning)
        return estimator.fit(X, y)


@pytest.fixture(scope="module", params=METHODS)
def regressor(request):
    layers = (5,) if request.param == "nuts" else (24,)
    net = BayesianRegressor(request.param, network=layers, draws=60, epochs=200, learning_rate=0.03)
    return fitted(net, *wave(400))


@pytest.fixture(scope="module")
def linear():
    X, y = wave(400)
    return BayesianRegressor(**QUICK).fit(pd.DataFrame(X, columns=["dose"]), y)


@parametrize_with_checks([BayesianRegressor(**QUICK), BayesianClassifier(**QUICK)])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_epistemic_uncertainty_grows_away_from_the_data(regressor):
    inside = regressor.uncertainty(np.linspace(-1.5, 1.5, 20)[:, None]).epistemic
    outside = regressor.uncertainty([[-8], [8]]).epistemic
    assert outside.min() > 3 * inside.mean()


@pytest.mark.parametrize("method", ["ensemble", "laplace"])
def test_epistemic_uncertainty_shrinks_with_more_data(method):
    grid = np.linspace(-2, 2, 40)[:, None]
    fits = (BayesianRegressor(method).fit(*wave(rows)) for rows in (30, 1000))
    few, many = (fit.uncertainty(grid).epistemic.mean() for fit in fits)
    assert many < few / 2


def test_aleatoric_uncertainty_follows_the_true_noise(regressor):
    x = np.linspace(-1.5, 1.5, 7)
    found = np.sqrt(regressor.uncertainty(x[:, None]).aleatoric)
    # Forty held-out rows set the level with a standard error of 11%.
    assert abs(np.log(found / noise_sd(x)).mean()) < 3 * 0.11
    assert found[-1] > 1.5 * found[0]


def test_new_rows_score_nearly_as_well_as_under_the_truth(regressor):
    X, y = wave(2000, seed=1)
    truth = stats.norm.logpdf(y, np.sin(2 * X[:, 0]), noise_sd(X[:, 0])).mean()
    assert truth - 0.15 < calibration(regressor, X, y)["log_likelihood"] < truth + 0.01


def test_a_fit_is_numpy_and_predicts_the_same_after_pickling(regressor):
    assert not any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(vars(regressor)))
    X, _ = wave(300)
    copy = pickle.loads(pickle.dumps(regressor))
    np.testing.assert_allclose(copy.predict(X[280:]), regressor.predict(X)[280:], atol=1e-6)


def test_density_sd_interval_and_cdf_describe_one_distribution(linear):
    y = np.linspace(-40, 40, 8001)
    X = pd.DataFrame({"dose": np.full(len(y), 0.5)})
    density = np.exp(linear.log_predictive(X, y))
    mean, sd = linear.predict(X[:1], return_std=True)
    assert integrate.trapezoid(density, y) == pytest.approx(1, abs=1e-4)
    assert integrate.trapezoid(density * (y - mean) ** 2, y) == pytest.approx(sd[0] ** 2, rel=1e-2)
    cumulative = integrate.cumulative_trapezoid(density, y, initial=0)
    np.testing.assert_allclose(linear.cdf(X, y), cumulative, atol=1e-4)
    ends = np.concatenate(linear.interval(X[:1], 0.9))
    np.testing.assert_allclose(linear.cdf(X[:2], ends), [0.05, 0.95])
    np.testing.assert_allclose(linear.uncertainty(X[:1]).total, sd**2)
    assert plot_reliability(linear, X, y).axes[0].get_xlabel() == "level of the interval"


def test_units_do_not_matter():
    X, y = wave(400)
    plain = BayesianRegressor(**QUICK).fit(X, y).log_predictive(X, y)
    X, y = 1e9 + 1e3 * X, 1e-6 * y - 1
    scaled = BayesianRegressor(**QUICK).fit(X, y).log_predictive(X, y)
    np.testing.assert_allclose(scaled + np.log(1e-6), plain, atol=1e-2)


@pytest.mark.parametrize("method", METHODS)
def test_class_probabilities_approach_the_true_ones(method):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 2))
    truth = special.softmax(X @ [[2, -2, 0], [0, 0, 2]], axis=1)
    y = np.array(["a", "b", "c"])[rng.multinomial(1, truth).argmax(axis=1)]
    layers = () if method == "nuts" else (16,)
    net = fitted(BayesianClassifier(method, network=layers, epochs=100, draws=60), X, y)
    found = net.predict_proba(X)
    assert special.rel_entr(truth, found).sum(axis=1).mean() < 0.06
    parts = net.uncertainty(X)
    np.testing.assert_allclose(parts.total, stats.entropy(found, axis=1), atol=1e-9)
    np.testing.assert_allclose(net.log_predictive(X, y), np.log(found[y[:, None] == net.classes_]))
    # Far along the border of two classes, the networks disagree.
    assert net.uncertainty([[0, -30]]).epistemic[0] > 3 * parts.epistemic.mean()


class Own(eqx.Module):
    first: eqx.nn.Linear
    dropout: eqx.nn.Dropout
    last: eqx.nn.Linear

    def __init__(self, rate=0.05, outputs="scalar"):
        self.first = eqx.nn.Linear(1, 24, key=jax.random.key(0))
        self.dropout = eqx.nn.Dropout(rate)
        self.last = eqx.nn.Linear(24, outputs, key=jax.random.key(1))

    def __call__(self, x, *, key):
        return self.last(self.dropout(jax.nn.tanh(self.first(x)), key=key))


@pytest.mark.parametrize("method", METHODS[:-1])
def test_a_users_module_with_one_output(method):
    net = BayesianRegressor(method, network=Own(), members=2, epochs=100, learning_rate=0.05)
    assert net.fit(*wave(400)).score(*wave(200, seed=1)) > 0.75
    assert net.uncertainty([[0.5]]).epistemic[0] > 0


def test_a_given_dropout_rate_is_the_only_one_tried():
    net = BayesianRegressor("dropout", network=(24,), dropout_rate=0.4, epochs=5).fit(*wave(400))
    assert net.details_["tried_rates"] == (0.4,)
    assert net.draws_.shared.rate == pytest.approx(0.4)


def test_one_logit_is_that_of_the_second_class():
    X, _ = wave(100)
    net = BayesianClassifier(network=Own(), members=2, epochs=50).fit(X, X[:, 0] > 0)
    assert net.predict([[-1], [1]]).tolist() == [False, True]
    with pytest.raises(ModelError, match="y is 7 at row 1, but the classes"):
        net.log_predictive([[0], [0]], [1, 7])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "swag"}, "method='swag' is not valid. Choose from"),
        ({"network": (8, 0)}, r"network\[1\]=0"),
        ({"network": "wide"}, "sizes of the hidden layers"),
        ({"method": "dropout", "dropout_rate": 1}, "dropout_rate=1 is not valid"),
        ({"dropout_rate": 0.1}, 'is for method="dropout"'),
        ({"method": "dropout", "network": Own(), "dropout_rate": 0.1}, "keeps its own rates"),
        ({"members": 1}, "members=1"),
        ({"epochs": 0}, "epochs=0"),
        ({"batch_size": 0}, "batch_size=0"),
        ({"learning_rate": -1}, "learning_rate=-1"),
        ({"method": "dropout", "network": ()}, "active dropout"),
        ({"method": "dropout", "network": Own(rate=0.0)}, "active dropout"),
        ({"network": Own(outputs=3)}, "3 outputs"),
        ({"network": eqx.nn.Linear(5, 1, key=jax.random.key(0))}, r"fails on one row.*\(1,\)"),
        ({"network": eqx.nn.Sequential([eqx.nn.BatchNorm(1, "rows", mode="ema")])}, "no state"),
        ({**QUICK, "learning_rate": 1e30}, "diverged"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(ModelError, match=message):
        BayesianRegressor(**settings).fit(*wave(400))


def test_bad_data(linear):
    with pytest.raises(ModelError, match="X is NaN at row 1, column 'dose'"):
        linear.predict(pd.DataFrame({"dose": [0, np.nan]}))
    with pytest.raises(ModelError, match="not finite at row 1"):
        linear.predict(pd.DataFrame({"dose": [0, 1e200]}))
    with pytest.raises(ModelError, match="y is inf at row 2"):
        BayesianRegressor().fit([[0], [1], [2]], [0, 1, np.inf])
    with pytest.raises(ModelError, match="y is None at row 1"):
        BayesianClassifier().fit([[0], [1], [2]], ["a", None, "b"])
    with pytest.raises(ModelError, match="one class"):
        BayesianClassifier().fit([[0], [1]], ["a", "a"])


def test_nuts_leaves_the_warning_filters_alone_and_passes_ctrl_c_on(monkeypatch):
    filters, advance = warnings.filters, Run.advance

    def interrupted(run, *args):
        # Other threads share the filters, so they must not change even for a while.
        assert warnings.filters is filters
        advance(run, *args)
        run.set_draws(2 * run.draws)
        raise KeyboardInterrupt

    monkeypatch.setattr(Run, "advance", interrupted)
    with pytest.raises(KeyboardInterrupt):
        BayesianRegressor("nuts", network=(), draws=16).fit(*wave(20))
