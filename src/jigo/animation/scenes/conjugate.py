"""The base of the scenes of conjugate updating."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from jigo.animation.scenes.base import Scene
from jigo.data import as_numbers, by_name
from jigo.errors import ModelError
from jigo.plots import theme
from jigo.plots.theme import Style

PRIOR: Style = {"color": theme.MUTED, "linestyle": (0, (4, 2)), "linewidth": 1.1}
TRUTH: Style = {"color": theme.VERMILION, "linewidth": 1.3}
# The probability that a view may leave out on each side.
_TAIL = 0.002
_CHARACTERS_PER_INCH = 15.5


@dataclass(frozen=True)
class UpdateHistory:
    """The prior and then one posterior for each frame, with the options of `animate`."""

    states: Any
    prob: float
    truth: Any
    label: str | None
    names: Sequence[Any] | None

    @cached_property
    def marginals(self) -> dict[str, Any]:
        return self.states.marginals

    @property
    def percent(self) -> str:
        return f"{100 * self.prob:g}%"

    def truths(self, shape: tuple[int, ...], keys: Sequence[Any] = ()) -> np.ndarray | None:
        """The true values with that shape. A mapping or a Series may name them by `keys`."""
        truth, parameter = self.truth, next(iter(self.marginals))
        if truth is None:
            return None
        if isinstance(truth, Mapping) and not any(key in truth for key in keys):
            truth = truth.get(parameter)
        if keys:
            truth = by_name("truth", truth, keys)
        values = as_numbers(truth, "truth").astype(float)
        if values.size != math.prod(shape) or not np.isfinite(values).all():
            raise ModelError(
                f"truth is {self.truth!r}; expected {math.prod(shape)} finite number(s), the true "
                f"{', '.join(map(str, keys)) or parameter}."
            )
        family = self.marginals[parameter].dist
        if np.any((values < family.a) | (values > family.b)):
            raise ModelError(
                f"truth is {self.truth!r}; expected a {parameter} from {family.a:g} to "
                f"{family.b:g}."
            )
        return values.reshape(shape)

    def named(self, defaults: Sequence[Any]) -> list[str]:
        names = list(defaults if self.names is None else self.names)
        if len(names) != len(defaults):
            raise ModelError(f"names is {names}; expected {len(defaults)}, in place of {defaults}.")
        # A bare number under an axis would read as one of its ticks.
        return [f"category {name}" if type(name) is int else str(name) for name in names]


class ConjugateScene(Scene):
    """Captions each frame with N, the hyperparameters and the credible intervals."""

    truth: np.ndarray | None

    def __init__(self, history: UpdateHistory, captioned: int = 1) -> None:
        """The captions give the intervals of the first `captioned` parameters."""
        self.history, states = history, history.states
        self._room = int(_CHARACTERS_PER_INCH * self.size[0])
        intervals = states.interval(history.prob)
        intervals = list(intervals.values()) if isinstance(intervals, dict) else [intervals]
        self.intervals = intervals[0]
        pairs = [np.reshape(pair, (2, len(states), -1)) for pair in intervals[:captioned]]
        ends = np.concatenate(pairs, axis=-1)
        self.captions = [self._captions(i, *ends[:, i]) for i in range(1, len(states))]

    @property
    def note(self) -> str:  # type: ignore[override]
        """The prior and the truth in numbers, because a zoomed view may show neither."""
        truth = "" if self.truth is None else f"      true value:  {_numbers(self.truth.squeeze())}"
        truth = _shorten(truth, self._room // 2)
        return _shorten(f"prior:  {self._hyperparameters(0)}", self._room + 10 - len(truth)) + truth

    def _hyperparameters(self, index: int) -> str:
        # A matrix goes last, where the line may be cut.
        named = sorted(
            self.history.states.hyperparameters.items(), key=lambda item: item[1].ndim > 2
        )
        return ",  ".join(f"{name} = {_numbers(x[index])}" for name, x in named)

    def _captions(self, index: int, low: np.ndarray, high: np.ndarray) -> tuple[str, str, str]:
        n, room = self.history.states.n, self._room
        seen = np.ravel(n[index] - n[0])
        counts = ", ".join(f"{n:,.0f}" for n in (seen if np.ptp(seen) else seen[:1]))
        ranges = ",  ".join(map(_range, low[:room], high[:room]))
        return (
            _shorten(f"N = {counts}", room // 2),
            _shorten(self._hyperparameters(index), room),
            _shorten(f"{self.history.percent} interval{'s' * (len(low) > 1)}:  {ranges}", room),
        )


def extent(marginal: Any) -> tuple[np.ndarray, np.ndarray]:
    """The range that a view should show of each element of `marginal`."""
    low, high = marginal.ppf(_TAIL), marginal.isf(_TAIL)
    if marginal.dist.name == "t":
        # The far quantiles of a heavy tail would leave the peak a hairline.
        _, loc, scale = marginal.args
        low, high = np.maximum(low, loc - 6 * scale), np.minimum(high, loc + 6 * scale)
    # A posterior may be narrower than floating point can tell apart.
    spare = np.maximum(1e-12 * np.abs(high) + 1e-100 - (high - low), 0)
    return np.maximum(low - spare, marginal.support()[0]), high + spare


def include_truth(
    low: np.ndarray, high: np.ndarray, truth: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Widen each range to the true value, unless that would cost more than its own width."""
    if truth is None:
        return low, high
    width = high - low
    near = (low - width < truth) & (truth < high + width)
    truth = np.where(near, truth, low)
    return np.minimum(low, truth), np.maximum(high, truth)


def _numbers(x: np.ndarray) -> str:
    if np.ndim(x):
        return f"({', '.join(map(_numbers, x))})"
    return f"{x:.1f}".removesuffix(".0") if 100 <= abs(x) < 1e13 else f"{x:z.4g}"


def _range(low: float, high: float) -> str:
    """Both ends, with two digits of their difference."""
    if not (1e-7 < high - low < 1e13):
        digits = 3 + math.log10(max(abs(high) / (high - low), 1)) if 0 < high - low < 1 else 3
        return f"{low:.{int(digits)}g} to {high:.{int(digits)}g}"
    decimals = max(0, 1 - math.floor(math.log10(high - low)))
    return f"{low:z.{decimals}f} to {high:z.{decimals}f}"


def _shorten(line: str, room: int) -> str:
    """Cut `line` between two values, never inside one."""
    return line if len(line) <= room else line[: room - 2].rpartition(", ")[0] + ", …"
