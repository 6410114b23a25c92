"""Traversing and interpreting jaxprs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import jax.numpy as jnp
import numpy as np
from jax.extend import core

T = TypeVar("T")


def unwrap_jaxpr(program: Any) -> tuple[core.Jaxpr, Sequence[Any]]:
    """The jaxpr and the constants of a jaxpr that may or may not be closed."""
    return getattr(program, "jaxpr", program), getattr(program, "consts", ())


def types_of(atoms: Sequence[Any]) -> list[Any]:
    """The shape and dtype of each of an equation's inputs or outputs."""
    return [atom.aval for atom in atoms]


def interpret(
    program: Any,
    arguments: Sequence[T],
    apply: Callable[[core.JaxprEqn, list[T]], Sequence[T]],
    constant: Callable[[Any], T],
    equations: Iterable[core.JaxprEqn] | None = None,
) -> list[T]:
    """The outputs of a jaxpr, in any domain of values.

    Args:
        apply: the outputs of one equation, from its operands.
        constant: the value of a constant or a literal.
        equations: those to run, by default all.
    """
    jaxpr, constants = unwrap_jaxpr(program)
    variables = [*jaxpr.constvars, *jaxpr.invars]
    values = dict(zip(variables, [*map(constant, constants), *arguments], strict=True))

    def value(atom: Any) -> T:
        is_literal = isinstance(atom, core.Literal)
        return constant(np.asarray(atom.val, atom.aval.dtype)) if is_literal else values[atom]

    for equation in jaxpr.eqns if equations is None else equations:
        outputs = apply(equation, list(map(value, equation.invars)))
        values.update(zip(equation.outvars, outputs, strict=True))
    return list(map(value, jaxpr.outvars))


def numbered(program: Any) -> list[Any]:
    """A jaxpr as [constants, (equation, operands) pairs, outputs], with its variables numbered."""
    jaxpr, constants = unwrap_jaxpr(program)
    made = [variable for equation in jaxpr.eqns for variable in equation.outvars]
    numbers = {variable: k for k, variable in enumerate([*jaxpr.constvars, *jaxpr.invars, *made])}

    def atoms(found: Sequence[Any]) -> list[Any]:
        return [np.asarray(x.val) if isinstance(x, core.Literal) else numbers[x] for x in found]

    steps = [(equation, atoms(equation.invars)) for equation in jaxpr.eqns]
    return [list(constants), steps, atoms(jaxpr.outvars)]


def nested(equations: Iterable[core.JaxprEqn]) -> Iterator[core.JaxprEqn]:
    """These equations, and all those inside them."""
    for equation in equations:
        yield equation
        for jaxpr in core.jaxprs_in_params(equation.params):
            yield from nested(jaxpr.eqns)


def bind(equation: core.JaxprEqn, operands: Sequence[Any]) -> list[Any]:
    """Have JAX apply the primitive of `equation` to other operands."""
    primitive = equation.primitive
    if primitive is core.primitives.custom_vjp_call_p:
        # A backward rule gets these as they are, and may index them by a tracer, as odeint's does.
        operands = [jnp.asarray(operand) for operand in operands]
    result = primitive.bind(*operands, **primitive.get_bind_params(equation.params))
    return list(result) if primitive.multiple_results else [result]


def scan_layout(parameters: Any) -> tuple[int, int]:
    """How many of a scan's operands are constants, and how many are carried."""
    if "num_consts" in parameters:
        return parameters["num_consts"], parameters["num_carry"]
    constants, carried, _ = parameters["ft_in"].unpack()
    return len(constants), len(carried)
