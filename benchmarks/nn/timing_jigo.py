"""jigo's side of each task, through its public interface."""

import itertools

import equinox as eqx
import jax

from jigo.nn import VAE, BayesianRegressor, mc_dropout

from . import timing_problems as problems
from .timing_problems import SAMPLES, timed


def _module(inputs, hidden, rate):
    sizes = list(itertools.pairwise((inputs, *hidden, 2)))
    layers = []
    for size, key in zip(sizes, jax.random.split(jax.random.key(0), len(sizes)), strict=True):
        linear = eqx.nn.Linear(*size, key=key)
        layers += [linear, eqx.nn.Lambda(jax.nn.silu), eqx.nn.Dropout(rate)]
    return eqx.nn.Sequential(layers[:-2])


def _on_splits(name, splits, new_estimator):
    fits = []

    def run(X, y, X_test):
        seconds, net = timed(lambda: new_estimator(X.shape[1]).fit(X, y))
        fits.append(net)
        return seconds, *net.predict(X_test, return_std=True)

    found = problems.on_splits(name, splits, run)
    details = fits[0].details_
    training = {"epochs": len(details["loss"]), "batch_size": details["batch_size"]}
    training["learning_rate"] = fits[0].learning_rate
    return found | {"training": training, "rates": details.get("tried_rates")}


def regression(name, splits, method, layers, **settings):
    settings |= {"network": layers, "draws": SAMPLES}
    return _on_splits(name, splits, lambda _: BayesianRegressor(method, progress=False, **settings))


def own_module(name, splits, layers, rate):
    def new_estimator(inputs):
        network = _module(inputs, layers, rate)
        return BayesianRegressor("dropout", network=network, draws=SAMPLES, progress=False)

    return _on_splits(name, splits, new_estimator)


def vae(name):
    train, test = problems.images(name)
    seconds, net = timed(VAE(patience=None, progress=False).fit, train)
    training = {"batch_size": net.batch_size, "learning_rate": net.learning_rate}
    return {
        "seconds": seconds,
        "elbo": net.elbo(test, samples=4).total.mean(),
        "training": training | {"epochs": len(net.loss_)},
        "model": {"hidden": net.hidden, "latent": net.latent, "warmup": net.warmup},
    }


def prediction(rows, hidden, rate):
    X, layers = problems.prediction_problem(rows, hidden)

    def arrays(net):
        return [array for layer in net.layers[::3] for array in (layer.weight, layer.bias)]

    net = _module(X.shape[1], hidden, rate)
    net = eqx.tree_at(arrays, net, jax.device_put(jax.tree.leaves(layers)))
    return problems.time_prediction(lambda: mc_dropout(net, X, SAMPLES, seed=0))
