"""Calibration scores and reliability diagrams, for any estimator with `cdf` or `predict_proba`."""

from typing import Any, NamedTuple

import numpy as np

from jigo.errors import ModelError
from jigo.runtime import require_count


class Reliability(NamedTuple):
    """Stated probabilities, how often each came true, and the number of rows behind each."""

    stated: np.ndarray
    observed: np.ndarray
    rows: np.ndarray


def reliability(estimator: Any, X: Any, y: Any, bins: int = 10) -> Reliability:
    """Coverage against the level of central intervals, or accuracy against confidence."""
    require_count("bins", bins)
    if hasattr(estimator, "cdf"):
        levels, needed = (np.arange(bins) + 0.5) / bins, _levels_needed(estimator, X, y)
        covered = (needed[:, None] <= levels).mean(axis=0)
        return Reliability(levels, covered, np.full(bins, len(needed)))
    probabilities, truth = _classes(estimator, X, y)
    confidence = probabilities.max(axis=1)
    correct = truth[np.arange(len(truth)), probabilities.argmax(axis=1)]
    place = np.minimum((confidence * bins).astype(int), bins - 1)
    rows = np.bincount(place)
    stated, observed = (np.bincount(place, v)[rows > 0] for v in (confidence, correct))
    rows = rows[rows > 0]
    return Reliability(stated / rows, observed / rows, rows)


def calibration(estimator: Any, X: Any, y: Any, bins: int = 10) -> dict[str, float]:
    """Scores on rows that the estimator was not fitted to.

    Every estimator gets "log_likelihood", the mean per row, and "calibration_error", the mean gap
    between the stated and observed probabilities of `reliability`. A regressor adds "rmse" and the
    "coverage" of its 95% intervals. A classifier adds "accuracy" and "brier".
    """
    stated, observed, rows = reliability(estimator, X, y, bins)
    scores = {"calibration_error": np.average(np.abs(stated - observed), weights=rows)}
    if hasattr(estimator, "cdf"):
        scores["rmse"] = np.sqrt(np.mean((np.ravel(y) - estimator.predict(X)) ** 2))
        scores["coverage"] = np.mean(_levels_needed(estimator, X, y) <= 0.95)
        scores["log_likelihood"] = estimator.log_predictive(X, y).mean()
    else:
        probabilities, truth = _classes(estimator, X, y)
        scores["accuracy"] = np.average(observed, weights=rows)
        scores["brier"] = np.sum((probabilities - truth) ** 2, axis=1).mean()
        with np.errstate(divide="ignore"):
            scores["log_likelihood"] = np.log(probabilities[truth]).mean()
    return {name: float(value) for name, value in scores.items()}


def plot_reliability(estimator: Any, X: Any, y: Any, bins: int = 10, ax: Any = None) -> Any:
    """Draw `reliability` and return the figure. A point below the diagonal is overconfident.

    The grey bars hold 95% of what a perfectly calibrated estimator would show on so few rows.
    """
    from scipy.stats import binom

    from jigo.plots import theme

    stated, observed, rows = reliability(estimator, X, y, bins)
    axes = ax or theme.style(theme.figure(3.6, 3.6).subplots())
    low, high = np.array(binom.interval(0.95, rows, np.minimum(stated, 1))) / rows
    axes.vlines(stated, low, high, color=theme.FAINT, linewidth=7, label="95% by chance")
    axes.plot([0, 1], [0, 1], color=theme.MUTED, linewidth=0.8, linestyle="--", label="calibrated")
    axes.plot(stated, observed, "o-", color=theme.BLUE, markersize=4, lw=1.2, label="observed")
    intervals = hasattr(estimator, "cdf")
    axes.set_xlabel("level of the interval" if intervals else "confidence in the predicted class")
    axes.set_ylabel("share of rows inside" if intervals else "share of rows right")
    axes.set(xlim=(-0.03, 1.03), ylim=(-0.03, 1.03), aspect="equal")
    axes.legend(frameon=False, fontsize=theme.FONT_SIZE - 1, loc="upper left")
    return axes.figure


def _levels_needed(estimator: Any, X: Any, y: Any) -> np.ndarray:
    """The level of the narrowest central interval that holds each y."""
    return np.abs(2 * estimator.cdf(X, y) - 1)


def _classes(estimator: Any, X: Any, y: Any) -> tuple[np.ndarray, np.ndarray]:
    """The predicted probabilities, and a mask of the same shape that marks the true labels."""
    if not hasattr(estimator, "predict_proba"):
        raise ModelError(
            f"{type(estimator).__name__} has neither cdf nor predict_proba, so it states no "
            "probabilities to check. Pass a BayesianRegressor, a GPRegressor or a classifier."
        )
    probabilities, labels = estimator.predict_proba(X), np.ravel(y)
    if len(labels) != len(probabilities):
        raise ModelError(
            f"X has {len(probabilities)} rows but y has {len(labels)}. Give a label for each row."
        )
    return probabilities, true_classes(estimator.classes_, labels)


def true_classes(classes: np.ndarray, y: np.ndarray) -> np.ndarray:
    """A mask of shape (rows, classes) that marks each row's label."""
    labels = y.astype(object)
    truth = labels[:, None] == classes.astype(object)
    if not truth.any(axis=1).all():
        row = truth.any(axis=1).argmin()
        raise ModelError(
            f"y is {labels[row]!r} at row {row}, but the classes in training were "
            f"{classes.tolist()}. Drop that row, or fit with examples of its class."
        )
    return truth
