"""One small result of each kind, and the script that made the files in `files/` and `files-2/`.

`python -m tests.storage.kinds` writes those of `NEWEST` that are missing, each with what the
result predicted before it was saved. Never make one again: it stands for the files that users have.
"""

import json
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

import jigo as jg
from jigo import conjugate, gp, mixture, nn
from jigo.modelling import fingerprint

FILES, FILES_2 = Path(__file__).parent / "files", Path(__file__).parent / "files-2"
NEWEST = "nuts", "formula", "beta", "mixture_full", "gp_exact", "net_ensemble"
x = np.linspace(-2, 2, 24)
X = np.column_stack([x, np.cos(7 * x)])
y = np.sin(2 * x) + 0.3 * np.cos(11 * x)
COUNTS = np.round(4 * X**2)
TABLE = pd.DataFrame({"town": ["東京", "Ely", "Oz"] * 8, "x": x, "y": y})
NEW = X[::8] * 0.9


@jg.model
def towns(town, x, y=None):
    town = jg.group("town", town)
    a = jg.param("a", jg.Normal(0, 1), dims="town")
    b = jg.param("b", jg.Normal(0, 1))
    sigma = jg.param("sigma", jg.HalfNormal(1))
    mean = jg.deterministic("mean", a[town] + b * x)
    jg.observe("y", jg.Normal(mean, sigma), y)


class Cosine(gp.Kernel):
    period: float = gp.hyperparameter("period")
    variance: float = gp.hyperparameter("variance")

    def evaluate(self, a, b):
        return self.variance * jnp.cos(2 * jnp.pi * jnp.sum((a - b) / self.period))


def module(inputs=2, outputs=1, width=3, activation=jnp.tanh, seed=0):
    return eqx.nn.MLP(inputs, outputs, width, 1, activation, key=jax.random.key(seed))


class Kind(NamedTuple):
    make: Callable[[], Any]
    predict: Callable[[Any], list]
    model: Callable[[], Any] = lambda: None


def posterior(method, *results):
    def predict(post):
        means = post.predict(TABLE[:2].drop(columns="y"))["mean"].mean(axis=(0, 1))
        return [means, *(getattr(post, name) for name in results)]

    def make():
        return method(towns(TABLE.town, TABLE.x, TABLE.y), draws=20, chains=2, seed=0)

    return Kind(make, predict, lambda: towns)


def state(prior, *data):
    return Kind(
        lambda: prior.update(*data),
        lambda s: [s.log_evidence, *s.update(*data).hyperparameters.values()],
    )


def clusters(estimator, data):
    return Kind(lambda: estimator.fit(data), lambda m: [m.log_joint(data[:3]), m.weights_])


def process(kernel, solver, columns=2, **options):
    return Kind(
        lambda: gp.GPRegressor(kernel, solver=solver, restarts=0).fit(X[:, :columns], y),
        lambda m: [*m.predict(NEW[:, :columns], return_std=True), m.log_marginal_likelihood_],
        **options,
    )


def regressor(method, network=lambda: (4, 3), **options):
    def make():
        return nn.BayesianRegressor(method, network=network(), members=2, draws=6, epochs=9).fit(
            X, y
        )

    return Kind(make, lambda net: [net.log_predictive(NEW, y[:3]), net.predict(NEW)], **options)


def autoencoder(make, **options):
    return Kind(
        make, lambda vae: [vae.transform(NEW**2 / 4), vae.reconstruct(NEW**2 / 4)], **options
    )


EVERY_KERNEL = (
    gp.RBF(gp.Bounded(0.1, 9), jg.LogNormal(0, 1)) * gp.Periodic(gp.Fixed(3.0), columns=0)
    + gp.RationalQuadratic() * gp.Constant(0.5)
    + gp.Linear()
    + gp.Matern(nu=0.5)
    + gp.White(gp.Fixed(0.01))
)
KINDS = {
    "nuts": posterior(jg.sample),
    "laplace": posterior(jg.laplace, "log_evidence", "pareto_k"),
    "variational": posterior(jg.variational, "elbo_error", "pareto_k"),
    "smc": posterior(jg.smc, "log_evidence", "log_evidence_error", "temperatures"),
    "formula": Kind(
        lambda: jg.sample(jg.formula("y ~ scale(x) + (1 | town)", TABLE), 20, chains=2, seed=0),
        posterior(None).predict,
    ),
    "beta": state(conjugate.BetaBernoulli(1, 2), X > 0),
    "poisson": state(conjugate.GammaPoisson(2, 1), COUNTS[:, 0]),
    "exponential": state(conjugate.GammaExponential(2, 1), x**2),
    "dirichlet": state(conjugate.DirichletCategorical(1, ["Oz", "Ely", "東京"]), TABLE.town[1:]),
    "normal": state(conjugate.NormalKnownVariance(0, 4, 1), y),
    "normal_gamma": state(conjugate.NormalGamma(0, 1, 2, 3), y),
    "wishart": state(conjugate.NormalWishart([0, 0], 1, 4, 1), X),
    "linear": state(conjugate.LinearRegression([0, 0, 0], 1, 2, 1, intercept=True), X, y),
    "mixture_full": clusters(mixture.GaussianMixture(2, random_state=0), X),
    "mixture_gibbs": clusters(
        mixture.GaussianMixture(2, covariance_type="diag", method="gibbs", n_draws=5), X
    ),
    "mixture_poisson": clusters(mixture.PoissonMixture(2, random_state=0), COUNTS),
    "lda": Kind(
        lambda: mixture.LDA(2, random_state=0).fit(COUNTS), lambda m: [m.transform(NEW**2)]
    ),
    "gp_exact": process(EVERY_KERNEL, "exact"),
    "gp_state_space": process(gp.Matern(nu=1.5), "state_space", columns=1),
    "gp_vecchia": process(gp.RBF(), gp.Vecchia(5, 7)),
    "gp_sgpr": process(gp.RBF(), gp.SGPR(6)),
    "gp_own": process(Cosine(3.0) + gp.RBF(), "exact", columns=1, model=Cosine),
    "net_ensemble": regressor("ensemble"),
    "net_dropout": regressor("dropout"),
    "net_variational": regressor("variational"),
    "net_laplace": regressor("laplace"),
    "net_own": regressor("ensemble", module, model=lambda: module(seed=1)),
    "net_classifier": Kind(
        lambda: nn.BayesianClassifier("laplace", network=3, draws=6, epochs=9).fit(X, TABLE.town),
        lambda net: [net.predict_proba(NEW), net.log_predictive(NEW, TABLE.town[:3])],
    ),
    "vae": autoencoder(lambda: nn.VAE(1, (3,), epochs=3).fit(X**2 / 4)),
    "vae_own": autoencoder(
        lambda: nn.VAE(1, (3,), likelihood="gaussian", decoder=module(1, 2), epochs=3).fit(X),
        model=lambda: module(1, 2, seed=1),
    ),
}


def predictions(name, result):
    return np.concatenate([np.ravel(part) for part in KINDS[name].predict(result)]).tolist()


def expected(folder=FILES):
    return json.loads((folder / "expected.json").read_text())


if __name__ == "__main__":
    warnings.simplefilter("ignore", jg.ConvergenceWarning)
    # The files stand for those of another release, though the version number may stay the same.
    fingerprint.releases = lambda: "an earlier release"
    for name in NEWEST:
        if not (path := FILES_2 / f"{name}.nc").exists():
            result = KINDS[name].make()
            found = expected(FILES_2) | {name: predictions(name, result)}
            result.save(path)
            lines = [f"{json.dumps(key)}: {json.dumps(found[key])}" for key in sorted(found)]
            (FILES_2 / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
