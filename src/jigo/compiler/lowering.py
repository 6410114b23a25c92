"""Lowering a jaxpr to tensors, with one rule for each primitive.

A rule names the parameters that it understands. Anything else raises `Unsupported`, so a new
release of JAX may cost speed but not correctness.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import numpy as np
from jax.extend import core

from jigo.compiler import integers
from jigo.compiler.algebra import is_relaxed, relaxed_rounding
from jigo.compiler.expressions import TOP, Scope
from jigo.compiler.jaxprs import bind, interpret, types_of, unwrap_jaxpr
from jigo.compiler.primitives import CALLS
from jigo.compiler.tensors import Known, Shape, Tensor, build
from jigo.runtime import require_xla, xla_pool


class Unsupported(Exception):
    """The program uses something that has no native form. The message names it."""


@dataclass(frozen=True)
class Context:
    """What a rule may need to know besides its operands."""

    equation: core.JaxprEqn
    scope: Scope

    @property
    def shape(self) -> Shape:
        return self.shapes[0]

    @property
    def shapes(self) -> list[Shape]:
        return [aval.shape for aval in types_of(self.equation.outvars)]

    @property
    def dtype(self) -> np.dtype:
        return types_of(self.equation.outvars)[0].dtype

    @property
    def kind(self) -> str:
        """NumPy's letter for the type of the result: "f", "i" or "b"."""
        return self.dtype.kind

    @property
    def avals(self) -> list[Any]:
        return types_of(self.equation.invars)

    def inline(self, function: Callable[..., Any], *operands: Tensor) -> list[Tensor]:
        """Lower `function`, which defines this primitive in terms of simpler ones."""
        return lower(jax.make_jaxpr(function)(*self.avals), operands, self.scope)


@dataclass(frozen=True)
class _Rule:
    function: Callable[..., Any]
    parameters: frozenset[str]
    #: Whether the rule can work out a result from known operands by itself.
    folds: bool


_RULES: dict[str, _Rule] = {}
F = TypeVar("F", bound=Callable[..., Any])

#: Parameters that cannot change a float64 result on one processor.
_HINTS = {"sharding", "out_sharding", "precision", "accuracy", "weak_type", "indices_are_sorted"}
_TYPES = [np.dtype(name) for name in ("float64", "int64", "int32", "bool")]


def rule(*names: str, folds: bool = True) -> Callable[[F], F]:
    """Register `function(context, *operands, **parameters)` for the primitives called `names`."""

    def register(function: F) -> F:
        signature = inspect.signature(function).parameters.values()
        parameters = frozenset(p.name for p in signature if p.kind is p.KEYWORD_ONLY)
        _RULES.update(dict.fromkeys(names, _Rule(function, parameters, folds)))
        return function

    return register


def has_rule(equation: core.JaxprEqn) -> bool:
    """Whether its primitive has a native form, at least for some parameters and types."""
    return equation.primitive.name in _RULES or equation.primitive.name in CALLS


def lower(program: Any, arguments: Sequence[Tensor], scope: Scope = TOP) -> list[Tensor]:
    """The outputs of a jaxpr, given its arguments."""
    return lower_with(program, arguments, functools.partial(lower_equation, scope=scope))


def lower_with(
    program: Any,
    arguments: Sequence[Tensor],
    apply: Callable[..., Sequence[Tensor]],
    outermost: bool = False,
) -> list[Tensor]:
    """The outputs of a jaxpr, where `apply(equation, operands)` gives those of each equation.

    The backward pass of the `outermost` jaxpr has its rounding relaxed. A derivative further in
    is a part of the function's own value.
    """
    jaxpr = unwrap_jaxpr(program)[0]
    equations = _live(jaxpr)
    backward = _backward_pass(equations, jaxpr.outvars) if outermost else set()

    def rounded(equation: core.JaxprEqn, operands: list[Tensor]) -> Sequence[Tensor]:
        with relaxed_rounding(is_relaxed() or id(equation) in backward):
            return apply(equation, operands)

    return interpret(program, arguments, rounded, Known, equations)


def _live(jaxpr: core.Jaxpr) -> list[core.JaxprEqn]:
    """Dead code elimination: the equations that the outputs need, and those with effects."""
    needed = {atom for atom in jaxpr.outvars if isinstance(atom, core.Var)}
    kept = []
    for equation in reversed(jaxpr.eqns):
        if equation.effects or not needed.isdisjoint(equation.outvars):
            kept.append(equation)
            needed.update(atom for atom in equation.invars if isinstance(atom, core.Var))
    return kept[::-1]


def _backward_pass(equations: Sequence[core.JaxprEqn], outputs: Sequence[Any]) -> set[int]:
    """The ids of the equations that reverse-mode differentiation added. JAX marks most of them."""
    found, forward = set(), set(map(id, outputs))
    for equation in reversed(equations):
        name = equation.primitive.name
        transposed = str(equation.source_info.name_stack).startswith("transpose(")
        # Derivatives need y ** -2 or 0.5 / sqrt(y), which JAX computes on the way forward.
        residual = name in ("integer_pow", "div", "mul") and id(equation.outvars[0]) not in forward
        # A checkpoint repeats the forward pass, which must take the same branches again.
        if residual or (transposed and name not in ("checkpoint", "remat2")):
            found.add(id(equation))
        else:
            forward.update(map(id, equation.invars))
    return found


def lower_equation(
    equation: core.JaxprEqn, operands: Sequence[Tensor], scope: Scope = TOP
) -> list[Tensor]:
    name = equation.primitive.name
    if CALLS.get(name) in equation.params:
        return lower(equation.params[CALLS[name]], operands, scope)
    try:
        found = _RULES.get(name)
        if found and (found.folds or not all(operand.known for operand in operands)):
            return _apply_rule(found, Context(equation, scope), operands)
        raise Unsupported(f"the primitive `{name}` has no native form")
    except Unsupported:
        if equation.effects or not all(operand.known for operand in operands):
            raise
    values = [x.array(t.dtype) for x, t in zip(operands, types_of(equation.invars), strict=True)]
    require_xla()
    with xla_pool, jax.ensure_compile_time_eval():
        return [Known(output) for output in jax.block_until_ready(bind(equation, values))]


def _apply_rule(found: _Rule, context: Context, operands: Sequence[Tensor]) -> list[Tensor]:
    equation, name = context.equation, context.equation.primitive.name
    if equation.effects:
        raise Unsupported(f"`{name}` has side effects, which have no native form")
    for atom in (*equation.invars, *equation.outvars):
        dtype = getattr(atom.aval, "dtype", None)
        if not isinstance(dtype, np.dtype) or dtype not in _TYPES:
            raise Unsupported(f"`{name}` works on {dtype}, which has no native form")
    if any(map(_exceeds_doubles, operands)):
        raise Unsupported(f"`{name}` works on integers above 2**53")
    # None is how JAX leaves an option unset.
    for key, value in equation.params.items():
        if key not in found.parameters and key not in _HINTS and value is not None:
            raise Unsupported(f"`{name}` has the unknown parameter `{key}`")
    if all(0 in shape for shape in context.shapes):
        return [build(shape, Known(0.0).at) for shape in context.shapes]
    parameters = {key: equation.params.get(key) for key in found.parameters}

    def results(operands: Sequence[Tensor]) -> list[Tensor]:
        result = found.function(context, *operands, **parameters)
        return [result] if isinstance(result, Tensor) else list(result)

    if name not in integers.GROWING or context.kind != "i":
        return results(operands)
    try:
        (result,) = results(integers.checked_operands(equation, operands))
        return [integers.checked_result(equation, result)]
    except OverflowError:
        raise Unsupported(f"`{name}` gives integers too large to be exact") from None


def _exceeds_doubles(operand: Tensor) -> bool:
    if not isinstance(operand, Known) or getattr(operand.source, "dtype", None) != np.int64:
        return False
    return bool(np.abs(operand.source).max(initial=0) > integers.EXACT_BELOW)
