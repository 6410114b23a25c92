"""Bayesian networks as scikit-learn estimators."""

import itertools
import numbers
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import equinox as eqx
import jax
import numpy as np
from scipy import special
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from jigo.data import atomic, read_inputs, read_outcomes, varies
from jigo.errors import ModelError
from jigo.nn.bnn import predictive, records
from jigo.nn.bnn.domain import TrainingDomain
from jigo.nn.bnn.likelihoods import CategoricalLikelihood, GaussianLikelihood, Likelihood
from jigo.nn.bnn.methods import METHODS, MethodResult, TrainingProblem
from jigo.nn.bnn.networks import adapt_module, random_mlp, reinitialised
from jigo.nn.bnn.predictive import NoiseCalibration, Uncertainty
from jigo.nn.scores import true_classes
from jigo.nn.stored_modules import unpack_module
from jigo.runtime import (
    find_device,
    generator,
    require_choice,
    require_count,
    require_memory,
    require_probability,
)
from jigo.storage import Record, StorableEstimator, Tree


@dataclass(eq=False, repr=False)
class _BayesianNetwork(StorableEstimator):
    _CATALOGUE = records.CATALOGUE

    method: str = "ensemble"
    _: KW_ONLY
    network: Any = None
    members: int = 8
    draws: int = 200
    dropout_rate: float | None = None
    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float = 0.01
    progress: bool | None = None
    random_state: Any = 0
    device: Any = None

    def _likelihood(self) -> Likelihood:
        raise NotImplementedError

    def _to_record(self) -> Record:
        record = super()._to_record() | records.to_record(self.draws_, self.n_features_in_)
        return record if self.domain_ is None else record | {"domain": self.domain_._asdict()}

    @classmethod
    def _unpack(cls, setting: str, tree: Tree, model: Any) -> Any:
        module = model.network if isinstance(model, cls) else model
        return unpack_module(cls._CATALOGUE, tree, module, "network")

    def _restore(self, record: Record, model: Any) -> None:
        self.domain_ = TrainingDomain(**record["domain"]) if "domain" in record else None
        network = self._unpack("network", record["network"], model)
        self.draws_ = records.from_record(record, network, self._likelihood(), self.n_features_in_)

    def _fit(self, X: np.ndarray, y: np.ndarray) -> MethodResult:
        require_choice("method", self.method, METHODS)
        require_count("members", self.members, 2)
        require_count("draws", self.draws, 2)
        require_count("batch_size", 1 if self.batch_size is None else self.batch_size)
        rate = self.dropout_rate
        require_probability("dropout_rate", 0.1 if rate is None else rate, 0.1)
        if rate is not None and (self.method != "dropout" or isinstance(self.network, eqx.Module)):
            raise ModelError(
                'dropout_rate is for method="dropout" with the sizes of the layers as network. '
                "Leave it out. Your own module keeps its own rates."
            )
        rng = generator(self.random_state, "random_state")
        likelihood, (centre, scale) = self._likelihood(), _centre_and_scale(X)
        problem = TrainingProblem(
            ((X - centre) / scale).astype(np.float32),
            y,
            likelihood,
            self._network_maker(likelihood, rng),
            rng,
            self.members,
            self.draws,
            rate,
            self.epochs,
            self.batch_size,
            self.learning_rate,
            self.progress,
        )
        with jax.default_device(find_device(self.device)):
            fit = METHODS[self.method][0](problem)
        self.X_centre_, self.X_scale_, self.details_ = centre, scale, fit.details
        self.draws_ = jax.tree.map(lambda a: np.asarray(a) if eqx.is_array(a) else a, fit.draws)
        self.domain_ = TrainingDomain.of(problem.X, rng)
        return fit

    def _network_maker(self, likelihood: Likelihood, rng: np.random.Generator) -> Callable[[], Any]:
        given = METHODS[self.method][1] if self.network is None else self.network
        given = [given] if isinstance(given, numbers.Integral) else given
        if isinstance(given, tuple | list):
            for position, size in enumerate(given):
                require_count(f"network[{position}]", size)
            sizes = [self.n_features_in_, *map(int, given), likelihood.outputs]
            weights = sum((a + 1) * b for a, b in itertools.pairwise(sizes))
            # In float32. Training holds a gradient and Adam's two moments beside each weight.
            copies = {"ensemble": 4 * self.members, "dropout": 4}.get(self.method, self.draws)
            require_memory(
                int(copies) * weights // 2,
                f"{copies:,} copies of {weights:,} weights",
                "Make the layers narrower, or lower members or draws.",
            )
            return lambda: random_mlp(sizes, rng)
        classes = isinstance(likelihood, CategoricalLikelihood)
        network = adapt_module(given, self.n_features_in_, likelihood.outputs, classes)
        return lambda: reinitialised(network, rng) if self.method == "ensemble" else network

    def _outputs(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        """The draws' outputs, and each row's variance from its distance to the training data."""
        check_is_fitted(self, "draws_")
        with np.errstate(over="ignore"), jax.default_device(find_device(self.device)):
            scaled = (read_inputs(self, X, reset=False) - self.X_centre_) / self.X_scale_
            count, width = self.draws_.count, len(getattr(self, "classes_", ())) or 2
            what = f"The outputs of {count:,} networks for {len(scaled):,} rows"
            require_memory(
                2 * count * len(scaled) * width, what, "Pass some of the rows at a time."
            )
            outputs = self.draws_(scaled)
        if not np.isfinite(outputs).all():
            row = np.isfinite(outputs).all(axis=(0, 2)).argmin()
            raise ModelError(
                f"The network's output is not finite at row {row} of X, which lies "
                f"{np.abs(scaled[row]).max():.3g} standard deviations from the training data. "
                "Check that row's units, and look for a code that stands for a missing value."
            )
        if self.domain_ is None:
            return outputs, np.zeros(len(scaled))
        return outputs, self.domain_.variance(scaled)


class BayesianRegressor(RegressorMixin, _BayesianNetwork):
    """A network for the mean and the noise of y, with uncertainty. Nothing needs scaling first.

    A prediction is a Student t whose variance is the spread of the networks' means plus the
    noise. The size of the noise and the weight of the tails are set on held-out training rows.

    Args:
        method: "ensemble", "dropout", "variational", "laplace" or "nuts".
        network: the sizes of the hidden layers, or an Equinox module that maps one standardised
            row to a mean, or to a mean and a noise level. The default depends on the method.
        members: how many networks an ensemble has.
        draws: how many functions the other methods keep.
        dropout_rate: for "dropout". By default four are trained, and held-out rows choose one.
        epochs, batch_size: by default they follow from the number of rows.
        learning_rate: the peak of Adam's schedule.
        progress: whether a long fit shows a bar. By default it does on a terminal or in a notebook.
        device: "cpu" or "gpu", for training and prediction. By default it is as JAX finds it.

    Attributes:
        calibration_: the corrections of the noise and the spread, and the degrees of freedom.
        domain_: the region of the training inputs, beyond which the uncertainty grows.
        details_: the loss in each epoch, and what the method chose, such as "dropout_rate".
    """

    _FITTED = "X_centre", "X_scale", "details", "y_centre", "y_scale"

    @atomic
    def fit(self, X: Any, y: Any) -> Self:
        X = read_inputs(self, X, reset=True)
        y = read_outcomes(self, y, len(X))
        centre, scale = map(float, _centre_and_scale(y))
        y = (y - centre) / scale
        fit = self._fit(X, y)
        self.y_centre_, self.y_scale_, self.calibration_ = centre, scale, NoiseCalibration()
        if fit.held_out_outputs is not None:
            held_out = fit.held_out_outputs, y[fit.held_out]
            self.calibration_ = predictive.calibrate_noise(*held_out, fit.perturbed)
        return self

    def predict(self, X: Any, return_std: bool = False, *, noise: bool = True) -> Any:
        """The mean at each row, with a new observation's sd or, without `noise`, the function's."""
        mean, variance = self._moments(X)
        if not return_std:
            return mean
        return mean, np.sqrt(variance.total if noise else variance.epistemic)

    def uncertainty(self, X: Any) -> Uncertainty:
        """The epistemic and aleatoric variances at each row, in the squared units of y."""
        return self._moments(X)[1]

    def interval(self, X: Any, prob: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """The ends of the central interval that holds a new observation with this probability."""
        require_probability("prob", prob)
        mean, sd = self.predict(X, return_std=True)
        half_width = sd * self.calibration_.half_width(prob)
        return mean - half_width, mean + half_width

    def cdf(self, X: Any, y: Any) -> np.ndarray:
        """The predicted probability of an outcome below each y. Uniform if well calibrated."""
        mean, sd = self.predict(X, return_std=True)
        df = self.calibration_.df
        residual = read_outcomes(self, y, len(mean)) - mean
        return special.stdtr(df, residual / (sd * np.sqrt(1 - 2 / df)))

    def log_predictive(self, X: Any, y: Any) -> np.ndarray:
        """The log density of each new observation, in the units of y."""
        mean, variance = self._moments(X)
        residual = read_outcomes(self, y, len(mean)) - mean
        return predictive.log_student(residual, variance.total, self.calibration_.df)

    def _likelihood(self) -> Likelihood:
        return GaussianLikelihood()

    def _to_record(self) -> Record:
        return super()._to_record() | {"calibration": self.calibration_._asdict()}

    def _restore(self, record: Record, model: Any) -> None:
        super()._restore(record, model)
        self.calibration_ = NoiseCalibration(**record["calibration"])

    def _moments(self, X: Any) -> tuple[np.ndarray, Uncertainty]:
        outputs, remote = self._outputs(X)
        mean, (epistemic, aleatoric) = self.calibration_.moments(outputs)
        variances = epistemic + remote, aleatoric
        scale = self.y_scale_
        return self.y_centre_ + scale * mean, Uncertainty(*(scale**2 * v for v in variances))


class BayesianClassifier(ClassifierMixin, _BayesianNetwork):
    """A network for the probabilities of two or more classes, with uncertainty.

    The arguments are those of `BayesianRegressor`. Your own module gives a logit for each class
    or, with two classes, that of the second alone.

    Attributes:
        classes_: the labels, in the order of the columns of `predict_proba`.
        temperature_: the divisor of the logits, set on held-out training rows.
        domain_: the region of the training inputs, beyond which the uncertainty grows.
        details_: the loss in each epoch, and what the method chose.
    """

    _FITTED = "X_centre", "X_scale", "details", "classes", "temperature"

    @atomic
    def fit(self, X: Any, y: Any) -> Self:
        X = read_inputs(self, X, reset=True)
        y = read_outcomes(self, y, len(X), labels=True)
        check_classification_targets(y)
        classes, codes = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise ModelError(f"y has one class, {classes.tolist()[0]!r}. Give rows of two or more.")
        self.classes_, self.temperature_ = classes, 1.0
        fit = self._fit(X, codes.astype(np.int32))
        if fit.held_out_outputs is not None:
            held_out = fit.held_out_outputs, codes[fit.held_out]
            self.temperature_ = predictive.calibrate_temperature(*held_out)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The most probable label of each row."""
        best = self.predict_log_proba(X).argmax(axis=1)
        return self.classes_[best]

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probabilities, averaged over the networks: (rows, classes)."""
        return np.exp(self.predict_log_proba(X))

    def predict_log_proba(self, X: Any) -> np.ndarray:
        outputs, remote = self._outputs(X)
        return predictive.log_probabilities(outputs, self.temperature_, remote)

    def uncertainty(self, X: Any) -> Uncertainty:
        """The epistemic and aleatoric parts of each prediction's entropy, in nats."""
        outputs, remote = self._outputs(X)
        return predictive.entropies(outputs, self.temperature_, remote)

    def log_predictive(self, X: Any, y: Any) -> np.ndarray:
        """The log probability of each row's label."""
        found = self.predict_log_proba(X)
        return found[true_classes(self.classes_, read_outcomes(self, y, len(found), labels=True))]

    def _likelihood(self) -> Likelihood:
        return CategoricalLikelihood(len(self.classes_))


def _centre_and_scale(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return values.mean(axis=0), np.where(varies(values), values.std(axis=0), 1.0)
