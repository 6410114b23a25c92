"""jigo's side of each task, through its public interface."""

import itertools

import equinox as eqx
import jax

from benchmarks.gp.data import scores
from jigo.nn import VAE, BayesianRegressor, mc_dropout

from . import timing_problems as problems
from .timing_problems import SAMPLES, TRAINING, timed


def _network(inputs):
    sizes = list(itertools.pairwise((inputs, *problems.DROPOUT_LAYERS, 2)))
    layers = []
    for size, key in zip(sizes, jax.random.split(jax.random.key(0), len(sizes)), strict=True):
        linear = eqx.nn.Linear(*size, key=key)
        layers += [linear, eqx.nn.Lambda(jax.nn.silu), eqx.nn.Dropout(problems.GIVEN_RATE)]
    return eqx.nn.Sequential(layers[:-2])


def _regression(name, method, network):
    X, y, X_test, y_test = problems.split(name)

    def fit():
        settings = {"network": network(X.shape[1]), "draws": SAMPLES, **TRAINING[name]}
        return BayesianRegressor(method, progress=False, **settings).fit(X, y)

    seconds, fitted = timed(fit)
    return {"seconds": seconds, **scores(y_test, *fitted.predict(X_test, return_std=True))}


def dropout(name, search):
    return _regression(name, "dropout", (lambda _: problems.DROPOUT_LAYERS) if search else _network)


def variational(name):
    return _regression(name, "variational", lambda _: problems.VARIATIONAL_LAYERS)


def vae():
    train, test = problems.mnist()
    seconds, fitted = timed(VAE(progress=False, **TRAINING["mnist"]).fit, train)
    return {"seconds": seconds, "elbo": fitted.elbo(test, samples=4).total.mean()}


def prediction():
    X, layers = problems.prediction_problem()

    def arrays(net):
        return [array for layer in net.layers[::3] for array in (layer.weight, layer.bias)]

    net = eqx.tree_at(arrays, _network(X.shape[1]), jax.device_put(jax.tree.leaves(layers)))
    return problems.time_prediction(lambda: mc_dropout(net, X, SAMPLES, seed=0))
