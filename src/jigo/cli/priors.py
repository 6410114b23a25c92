"""Priors as they are typed, such as `x=Normal(0, 1)`. Nothing in them is run as Python."""

from __future__ import annotations

import ast
import inspect
import itertools
import math
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from jigo import distributions
from jigo.errors import ModelError
from jigo.wording import suggestion

Constructors = Mapping[str, Callable[..., Any]]
_LONGEST = 10_000
_FAMILIES: Constructors = {
    name: family
    for name, family in vars(distributions).items()
    if isinstance(family, type)
    and issubclass(family, distributions.Distribution)
    and family is not distributions.Distribution
}


def read_priors(options: Iterable[str]) -> dict[str, Any]:
    priors = {}
    for text in options:
        # A term may have = inside its brackets, as bs(x, df=4) has.
        depths = itertools.accumulate((c == "(") - (c == ")") for c in text)
        at = next((k for k, depth in enumerate(depths) if text[k] == "=" and not depth), 0)
        if not (term := text[:at].strip()):
            raise ModelError(
                f'--prior is {text!r:.100}, but it must be TERM=DIST, as in "x=Normal(0, 1)".'
            )
        if term in priors:
            raise ModelError(f"--prior is given twice for {term!r:.60}. Keep one.")
        priors[term] = read_call(text[at + 1 :], _FAMILIES)
    return priors


def read_call(text: str, constructors: Constructors) -> Any:
    """One of `constructors`, called with numbers, lists of them, or other such calls."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(text.strip(), mode="eval").body if len(text) <= _LONGEST else None
        if not isinstance(tree, ast.Call):
            raise SyntaxError
        return _value(tree, constructors)
    except ModelError as error:
        raise ModelError(f"In --prior {text!r:.100}: {error}") from None
    except (SyntaxError, ValueError, TypeError, OverflowError, RecursionError, MemoryError):
        raise ModelError(
            f"--prior has {text!r:.100}, which cannot be read. Give the name of a distribution "
            "and its numbers, as in Gamma(2, 0.5)."
        ) from None


def _value(node: ast.expr, constructors: Constructors) -> Any:
    match node:
        case ast.Constant(int(number) | float(number)):
            return number
        case ast.Name("inf"):
            return math.inf
        case ast.UnaryOp(ast.USub(), operand):
            return -_value(operand, constructors)
        case ast.List(items):
            return [_value(item, constructors) for item in items]
        case ast.Call(ast.Name(name) | ast.Attribute(ast.Name("jg"), name), given, keywords):
            if name not in constructors:
                raise ModelError(
                    f"There is no such prior as {name!r:.60}. {suggestion(name, constructors)}"
                )
            arguments = [_value(item, constructors) for item in given]
            named = {str(item.arg): _value(item.value, constructors) for item in keywords}
            signature = inspect.signature(constructors[name])
            try:
                signature.bind(*arguments, **named)
            except TypeError:
                raise ModelError(f"Write {name}({', '.join(signature.parameters)}).") from None
            return constructors[name](*arguments, **named)
    raise SyntaxError
