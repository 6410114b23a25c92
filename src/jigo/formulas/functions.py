"""Every function that a formula may call, and the options that each one takes."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from formulaic.transforms import TRANSFORMS

_MOST_KNOTS = 100


class Option(NamedTuple):
    expected: str
    is_valid: Callable[[Any], bool]


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and math.isfinite(value)


def _whole(least: int, most: int) -> Option:
    words = f"a whole number from {least} to {most}"
    return Option(words, lambda value: type(value) is int and least <= value <= most)


_FLAG = Option("True or False", lambda value: type(value) is bool)
_NUMBER = Option("a number", _is_number)
_KNOTS = Option(
    f"a list of at most {_MOST_KNOTS} increasing numbers",
    lambda value: (
        type(value) is tuple
        and len(value) <= _MOST_KNOTS
        and all(map(_is_number, value))
        and list(value) == sorted(set(value))
    ),
)
_LABEL = Option("a number or text in quotes", lambda value: type(value) is not tuple)
_LABELS = Option(
    "a list of different labels", lambda value: type(value) is tuple and len({*value}) == len(value)
)
_SPLINE = {
    "df": _whole(1, _MOST_KNOTS),
    "knots": _KNOTS,
    "lower_bound": _NUMBER,
    "upper_bound": _NUMBER,
}


@dataclass(frozen=True)
class FormulaFunction:
    apply: Callable[..., Any]
    #: How many columns it takes. Its options follow them, by position or by name.
    arity: int = 1
    options: Mapping[str, Option] = field(default_factory=dict)
    #: Whether it is a stateful transform, which keeps its fitted values in `_state`.
    stateful: bool = False
    #: Whether it gives several columns, or otherwise cannot be passed to another function.
    outermost: bool = False
    #: Whether it gives a basis that lacks the constant, so that a model must supply the level.
    basis: bool = False
    #: Whether an interaction with it needs that level even where the model has an intercept.
    centred: bool = False
    #: Defaults for its options, from the sorted distinct training values.
    defaults: Callable[[np.ndarray], dict[str, Any]] = lambda _: {}


def _unchanged(x: np.ndarray) -> np.ndarray:
    return x


def _period(x: np.ndarray) -> dict[str, Any]:
    """Whole numbers such as months end one step before the cycle starts again."""
    return {} if (x % 1).any() else {"upper_bound": x[-1] + np.diff(x).min()}


def _cubic(name: str) -> FormulaFunction:
    # Without the constraint, the columns would add up to the intercept.
    apply = functools.partial(TRANSFORMS[name], constraints="center", extrapolation="extend")
    return FormulaFunction(
        apply, 1, _SPLINE, stateful=True, outermost=True, basis=True, centred=True
    )


_ELEMENTWISE = "abs", "ceil", "cos", "exp", "floor", "log", "log10", "log1p", "log2", "sin", "sqrt"

FUNCTIONS: Mapping[str, FormulaFunction] = {
    **{name: FormulaFunction(getattr(np, name)) for name in _ELEMENTWISE},
    "logit": FormulaFunction(lambda p: np.log(p) - np.log1p(-p)),
    "minimum": FormulaFunction(np.minimum, 2),
    "maximum": FormulaFunction(np.maximum, 2),
    "I": FormulaFunction(_unchanged),
    "center": FormulaFunction(TRANSFORMS["center"], stateful=True),
    "scale": FormulaFunction(TRANSFORMS["scale"], stateful=True),
    "poly": FormulaFunction(
        TRANSFORMS["poly"],
        1,
        {"degree": _whole(1, 20), "raw": _FLAG},
        stateful=True,
        outermost=True,
        basis=True,
    ),
    "bs": FormulaFunction(
        functools.partial(TRANSFORMS["bs"], extrapolation="na"),
        1,
        {**_SPLINE, "degree": _whole(1, 5)},
        stateful=True,
        outermost=True,
        basis=True,
    ),
    "cr": _cubic("cr"),
    "cc": replace(_cubic("cc"), defaults=_period),
    "C": FormulaFunction(_unchanged, 1, {"ref": _LABEL, "levels": _LABELS}, outermost=True),
    "offset": FormulaFunction(_unchanged, outermost=True),
    "trials": FormulaFunction(_unchanged, outermost=True),
}

#: By the names of their nodes in Python's syntax tree.
ARITHMETIC: Mapping[str, Any] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mult": np.multiply,
    "Div": np.divide,
    "Pow": np.power,
    "USub": np.negative,
    "UAdd": np.positive,
    "Eq": np.equal,
    "NotEq": np.not_equal,
    "Lt": np.less,
    "LtE": np.less_equal,
    "Gt": np.greater,
    "GtE": np.greater_equal,
}

#: What to write in place of the functions of other formula languages.
EQUIVALENTS = {
    **dict.fromkeys(("cbind", "p", "prop"), "successes | trials(n) ~ x"),
    **dict.fromkeys(("factor", "as.factor", "relevel", "Treatment"), "C(x, ref='a')"),
    **dict.fromkeys(("ns", "s"), "cr(x, df=5)"),
}
