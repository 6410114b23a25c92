"""The inference methods of a Bayesian network, each from standardised data to posterior draws."""

import math
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np

from jigo.errors import ConvergenceWarning, ModelError
from jigo.modelling import model, observe
from jigo.nn.bnn import draws
from jigo.nn.bnn.draws import NetworkDraws
from jigo.nn.bnn.laplace import linearised
from jigo.nn.bnn.likelihoods import CategoricalLikelihood, Likelihood
from jigo.nn.bnn.mean_field import MeanField
from jigo.nn.bnn.networks import MLP, member, stacked
from jigo.nn.bnn.predictive import calibrate_spread
from jigo.nn.bnn.priors import module_param, weight_names
from jigo.nn.training.loop import Trained, train

_DROPOUT_RATES = (0.005, 0.02, 0.08, 0.25)
#: The share of the steps over which the KL term's weight rises to 1.
_KL_WARM_UP = 0.5
_CHAINS = 4
_DECAY = 0.02
#: The default number of steps for up to 1,000 rows.
_STEPS = 3000


class TrainingProblem(NamedTuple):
    """The standardised data, and the estimator's settings."""

    X: np.ndarray
    y: np.ndarray
    likelihood: Likelihood
    new_network: Callable[[], Any]
    rng: np.random.Generator
    members: int
    draws: int
    dropout_rate: float | None
    epochs: int | None
    batch_size: int | None
    learning_rate: float
    progress: bool | None


class MethodResult(NamedTuple):
    draws: NetworkDraws
    #: Some rows, and draws (draws, rows, outputs) at them from networks that never saw them.
    held_out: np.ndarray
    held_out_outputs: np.ndarray | None
    #: What the method chose or found.
    details: dict[str, Any]
    #: Whether the draws are perturbations of one network, of a size that training did not learn.
    perturbed: bool = False


def ensemble(problem: TrainingProblem) -> MethodResult:
    """A deep ensemble. Each pair of members holds out different rows.

    A pair gives its held-out rows both a mean and a variance, which calibration needs.
    """
    pairs = np.arange(problem.members) // 2
    rows, held_out = _split(problem, pairs)
    networks = stacked([problem.new_network() for _ in pairs])
    trained = _train(problem, networks, rows, held_out, weight_decay=_DECAY)
    found = draws.of_members(trained.model)
    if not held_out.size:
        return MethodResult(found, held_out[0], None, _history(trained))
    whole = range(0, problem.members - 1, 2)
    outputs = [found(problem.X[held_out[first]])[first : first + 2] for first in whole]
    return MethodResult(
        found, held_out[whole].ravel(), np.concatenate(outputs, axis=1), _history(trained)
    )


def dropout(problem: TrainingProblem) -> MethodResult:
    """Monte Carlo dropout. Without a given rate, the best of several on held-out rows is used."""
    network = problem.new_network()
    candidates = [network]
    rates = _DROPOUT_RATES if problem.dropout_rate is None else (problem.dropout_rate,)
    if isinstance(network, MLP):
        candidates = [MLP(network.layers, np.array(rate, np.float32)) for rate in rates]
    passes = draws.of_noise(candidates[-1], problem.draws, np.random.default_rng(0))
    if not np.ptp(passes(np.ones_like(problem.X[:1])), axis=0).any():
        raise ModelError(
            'method="dropout" needs a network with active dropout, but every pass of this one '
            "gives the same output. Give it a hidden layer or, in your own module, an "
            "eqx.nn.Dropout with p above 0 that gets the `key` argument of __call__."
        )
    rows, held_out = _split(problem, np.zeros(len(candidates), int))
    trained = _train(problem, stacked(candidates), rows, held_out)
    best = np.nan_to_num(trained.held_out_loss, nan=np.inf).min(axis=1).argmin()
    network = member(trained.model, best)
    details = {name: v[best] if np.ndim(v) else v for name, v in _history(trained).items()}
    if isinstance(network, MLP):
        details |= {"dropout_rate": rates[best], "tried_rates": rates}
    return _single(
        problem, draws.of_noise(network, problem.draws, problem.rng), held_out[0], details
    )


def variational(problem: TrainingProblem) -> MethodResult:
    """Mean-field variational inference. It needs no early stopping, so held-out rows calibrate."""
    (rows,), (held_out,) = _split(problem, np.zeros(1, int))
    loss = _PerRow(problem.likelihood, "nll", noisy=True)
    trained = _train(problem, MeanField(problem.new_network()), rows, None, loss=loss, penalty=_kl)
    found = draws.of_noise(trained.model, problem.draws, problem.rng)
    details = {"loss": trained.loss, "batch_size": trained.batch_size}
    return _single(problem, found, held_out, details)._replace(perturbed=False)


def laplace(problem: TrainingProblem) -> MethodResult:
    """The linearised Laplace approximation. For classes, it is tempered on held-out rows.

    A confident softmax has almost no curvature, so the approximation is nearly as wide as the
    prior, and its draws would misclassify even the training rows.
    """
    (rows,), (held_out,) = _split(problem, np.zeros(1, int))
    loss = _PerRow(problem.likelihood, "loss", noisy=False)
    trained = _train(problem, problem.new_network(), rows, held_out, loss=loss, weight_decay=_DECAY)
    found, precision = linearised(
        trained.model, problem.likelihood, problem.X[rows], problem.draws, problem.rng
    )
    details = _history(trained) | {"prior_precision": precision}
    if isinstance(problem.likelihood, CategoricalLikelihood) and held_out.size:
        spread = calibrate_spread(found(problem.X[held_out]), problem.y[held_out])
        found = NetworkDraws(found.evaluate, found.shared, spread * found.varying)
        details["spread"] = spread
    return _single(problem, found, held_out, details)


def nuts(problem: TrainingProblem) -> MethodResult:
    """NUTS over the weights. No rows are held out, so nothing is recalibrated."""
    from jigo.diagnostics import diagnose
    from jigo.inference import sample_unwarned

    network = problem.new_network()

    def weights(X: Any, y: Any) -> None:
        outputs = jax.vmap(module_param("network", network))(X)
        observe("y", problem.likelihood.distribution(outputs), y)

    # Swapping hidden units changes the weights but not the function, so chains never agree on
    # weights. The functions are checked below.
    posterior = sample_unwarned(
        model(weights)(problem.X, problem.y),
        max(math.ceil(problem.draws / _CHAINS), 4),
        problem.progress,
        chains=_CHAINS,
        seed=int(problem.rng.integers(2**31)),
        max_depth=8,
    )
    arrays, skeleton = eqx.partition(network, eqx.is_inexact_array)
    found = [np.float32(np.concatenate(posterior[n])) for n in weight_names("network", network)]
    arrays = jax.tree.unflatten(jax.tree.structure(arrays), found)
    functions = draws.of_members(eqx.combine(arrays, skeleton))

    outputs = functions(problem.X[:256])
    # A difference, because logits are only known up to a constant.
    traced = outputs[..., 0] - outputs[..., 1] * (problem.y.dtype.kind == "i")
    typical = float(np.median(diagnose(traced.reshape(_CHAINS, -1, traced.shape[1])).r_hat))
    diverging = float(posterior.stats["diverging"].mean())
    if typical > 1.1 or diverging > 0.1:
        warnings.warn(
            f"NUTS has not explored the network's posterior: the predictions' median R-hat is "
            f"{typical:.2f} and {diverging:.0%} of the draws diverged. Treat the result as an "
            'ensemble of chains, or use more draws, a smaller network or method="ensemble".',
            ConvergenceWarning,
            stacklevel=5,
        )
    return MethodResult(
        functions, np.zeros(0, int), None, {"r_hat": typical, "diverging": diverging}
    )


#: Each method, with its default hidden layers.
METHODS: dict[str, tuple[Callable[[TrainingProblem], MethodResult], tuple[int, ...]]] = {
    "ensemble": (ensemble, (64, 64, 64)),
    "dropout": (dropout, (64, 64, 64)),
    "variational": (variational, (32, 32)),
    "laplace": (laplace, (32, 32)),
    "nuts": (nuts, (12,)),
}


class _PerRow(eqx.Module):
    """One of a likelihood's functions as a loss. Equal ones share a compilation."""

    likelihood: Likelihood
    name: str
    noisy: bool

    def __call__(self, network: Any, batch: Any, key: jax.Array, fraction: Any) -> jax.Array:
        X, y = batch
        keys = jax.random.split(key, len(X)) if self.noisy else None
        return getattr(self.likelihood, self.name)(jax.vmap(network)(X, keys), y)


def _kl(network: MeanField, fraction: jax.Array) -> jax.Array:
    return (fraction / _KL_WARM_UP).clip(max=1) * network.kl()


def _split(problem: TrainingProblem, folds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each fold number, the rows to train on and the rows to hold out."""
    count = len(problem.y)
    # A tenth; up to a fifth where that is too few to judge by; no more than is needed.
    size = min(max(count // 10, min(count // 5, 20)), 2000)
    order = problem.rng.permutation(count)
    rolled = np.stack([np.roll(order, -fold * size) for fold in folds])
    return rolled[:, size:], rolled[:, :size]


def _train(
    problem: TrainingProblem, network: Any, rows: Any, held_out: Any, **options: Any
) -> Trained:
    """By default the batch and the number of steps both grow as the root of the rows."""
    growth = math.sqrt(max(rows.shape[-1] / 1000, 1))
    batch_size = min(round(64 * growth), 256) if problem.batch_size is None else problem.batch_size
    epochs = math.ceil(_STEPS * growth / math.ceil(rows.shape[-1] / batch_size))
    options.setdefault("loss", _PerRow(problem.likelihood, "loss", noisy=True))
    return train(
        network,
        data=(problem.X, problem.y),
        epochs=min(epochs, 1000) if problem.epochs is None else problem.epochs,
        batch_size=batch_size,
        learning_rate=problem.learning_rate,
        rows=rows,
        held_out=held_out,
        score=_PerRow(problem.likelihood, "score", noisy=False),
        seed=problem.rng,
        progress=problem.progress,
        **options,
    )


def _single(
    problem: TrainingProblem, found: NetworkDraws, held_out: np.ndarray, details: Any
) -> MethodResult:
    outputs = found(problem.X[held_out]) if held_out.size else None
    return MethodResult(found, held_out, outputs, details, perturbed=True)


def _history(trained: Trained) -> dict[str, Any]:
    return {name: value for name, value in trained._asdict().items() if name != "model"}
