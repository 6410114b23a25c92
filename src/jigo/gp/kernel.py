"""The Kernel class, with sums and products."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np

from jigo.distributions import ops
from jigo.distributions.ops import Array
from jigo.distributions.parameters import show
from jigo.errors import ModelError
from jigo.gp.hyperparameters import PER_INPUT, Fixed, checked, hyperparameter
from jigo.gp.inputs import as_points
from jigo.runtime import float64


class Structure(NamedTuple):
    """A kernel without the values of its hyperparameters: a hashable pytree definition."""

    tree: Any
    shapes: tuple[tuple[int, ...], ...]

    @property
    def size(self) -> int:
        return sum(map(math.prod, self.shapes))

    def build(self, vector: Array) -> Kernel:
        """The kernel whose hyperparameters lie end to end in `vector`."""
        values, start = [], 0
        for shape in self.shapes:
            values.append(vector[start : start + shape[0]] if shape else vector[start])
            start += math.prod(shape)
        return jax.tree.unflatten(self.tree, values)


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(field,))
class _Declared:
    """Makes each subclass a frozen dataclass, and a JAX pytree of its hyperparameters."""

    def __init_subclass__(cls) -> None:
        fields = dataclasses.fields(dataclass(frozen=True, eq=False, repr=False)(cls))  # type: ignore[arg-type]
        children = [f.name for f in fields if "role" in f.metadata]
        settings = [f.name for f in fields if "role" not in f.metadata]

        def flatten(kernel: Any) -> tuple[list[Any], tuple[Any, ...]]:
            state = vars(kernel)
            return [state[name] for name in children], tuple(state[name] for name in settings)

        def unflatten(static: tuple[Any, ...], values: Any) -> Any:
            kernel = object.__new__(cls)
            vars(kernel).update(zip(children + settings, (*values, *static), strict=True))
            return kernel

        jax.tree_util.register_pytree_node(cls, flatten, unflatten)


class Kernel(_Declared):
    """A covariance function. A subclass declares its hyperparameters and one formula::

        class Cosine(Kernel):
            period: float = hyperparameter("period")
            variance: float = hyperparameter("variance")

            def evaluate(self, a, b):
                return self.variance * jnp.cos(2 * jnp.pi * jnp.sum((a - b) / self.period))

    Each hyperparameter is given in the data's units, as None (scaled to the data, then fitted), a
    number or array (the start of the fit), `Fixed`, `Bounded`, or a distribution (its prior).
    `columns` chooses the inputs that the kernel sees, by position or by a data frame's names.
    """

    columns: Any = field(default=None, kw_only=True)

    # NumPy and JAX must leave `array * kernel` to the kernel.
    __array_ufunc__ = None

    def evaluate(self, a: Array, b: Array) -> Array:
        """The covariance of the function at two points, each a vector of the chosen columns."""
        raise NotImplementedError(f"{type(self).__name__} must define evaluate(a, b).")

    def __call__(self, X: Any, other: Any = None) -> Array:
        """The covariance matrix of the rows of X, or between them and the rows of `other`."""
        points = as_points(X, "X")
        columns = points if other is None else as_points(other, "other", width=points.shape[1])
        kernel = with_values(self, X, points.shape[1])
        with float64():
            matrix = kernel.matrix(points, columns)
            if other is None and kernel.has_white:
                matrix += jnp.diag(kernel.whites(points))
        return matrix if isinstance(matrix, jax.core.Tracer) else np.array(matrix)

    def __add__(self, other: Any) -> Kernel:
        return Sum(self, other if isinstance(other, Kernel) else Constant(other))

    def __mul__(self, other: Any) -> Kernel:
        return Product(self, other) if isinstance(other, Kernel) else Product(Constant(other), self)

    def __radd__(self, other: Any) -> Kernel:
        # Python's `sum` starts from zero.
        return self if isinstance(other, int) and other == 0 else self + other

    __rmul__ = __mul__

    # What solvers and models call.

    def between(self, a: Array, b: Array) -> Array:
        """`evaluate` for two whole rows."""
        return jnp.reshape(self.evaluate(self.chosen(a), self.chosen(b)), ())

    def matrix(self, A: Array, B: Array) -> Array:
        """`between` for each row of A with each row of B."""
        return jax.vmap(jax.vmap(self.between, (None, 0)), (0, None))(A, B)

    def whites(self, X: Array) -> Array:
        """`white` for each row."""
        return jax.vmap(lambda row: jnp.asarray(self.white(row), float))(X)

    def white(self, a: Array) -> Any:
        """The white-noise variance at a row, which is independent even between equal rows."""
        return 0.0

    @property
    def has_white(self) -> bool:
        return any(type(part).white is not Kernel.white for part in self.parts)

    def chosen(self, X: Array) -> Array:
        """The columns that this kernel sees."""
        return X if self.columns is None else X[..., np.array(self.columns)]

    @property
    def parts(self) -> tuple[Kernel, ...]:
        """The kernels that this one adds and multiplies, from left to right."""
        return (self,)

    def map_parts(self, function: Callable[[Any], Kernel]) -> Kernel:
        return function(self)

    def declared(self) -> Iterator[tuple[str, str, Any]]:
        """The name, role and value of each hyperparameter of a part."""
        for entry in dataclasses.fields(self):
            if "role" in entry.metadata:
                yield entry.name, entry.metadata["role"], getattr(self, entry.name)

    def replace(self, **changes: Any) -> Self:
        """A copy with other values for some fields."""
        return dataclasses.replace(self, **changes)

    def flatten(self) -> tuple[Structure, Array]:
        """The structure, and the values of the hyperparameters end to end."""
        values, tree = jax.tree.flatten(self)
        structure = Structure(tree, tuple(np.shape(value) for value in values))
        return structure, ops.concatenate([np.zeros(0), *map(ops.ravel, values)])

    def for_columns(self, width: int, names: Any = None) -> Kernel:
        """This kernel with its columns as positions, checked against inputs of that width."""
        return self.map_parts(lambda part: _for_columns(part, width, names))

    def __post_init__(self) -> None:
        for name, role, value in self.declared():
            if role != "kernel":
                vars(self)[name] = checked(value, role, f"{type(self).__name__}: {name}")
        if self.columns is not None:
            vars(self)["columns"] = tuple(np.atleast_1d(np.array(self.columns, object)).tolist())

    def __repr__(self) -> str:
        names = [entry.name for entry in dataclasses.fields(self)]
        given = [name for name in (*names[1:], names[0]) if getattr(self, name) is not None]
        arguments = ", ".join(f"{name}={_brief(getattr(self, name))}" for name in given)
        return f"{type(self).__name__}({arguments})"


class Constant(Kernel):
    """k = variance: an unknown level, or a factor on another kernel."""

    variance: Any = hyperparameter("variance")

    def evaluate(self, a: Array, b: Array) -> Array:
        return self.variance


class Pair(Kernel):
    """Two kernels joined by an operator."""

    left: Kernel = field(metadata={"role": "kernel"})
    right: Kernel = field(metadata={"role": "kernel"})

    @property
    def parts(self) -> tuple[Kernel, ...]:
        return self.left.parts + self.right.parts

    def map_parts(self, function: Callable[[Any], Kernel]) -> Kernel:
        return type(self)(self.left.map_parts(function), self.right.map_parts(function))


class Sum(Pair):
    """`left + right`: the sum of two independent functions."""

    def evaluate(self, a: Array, b: Array) -> Array:
        return self.left.between(a, b) + self.right.between(a, b)

    def white(self, a: Array) -> Array:
        return self.left.white(a) + self.right.white(a)

    def __repr__(self) -> str:
        return f"{self.left} + {self.right}"


class Product(Pair):
    """`left * right`: two points covary only as far as both kernels say so."""

    def evaluate(self, a: Array, b: Array) -> Array:
        return self.left.between(a, b) * self.right.between(a, b)

    def white(self, a: Array) -> Array:
        left, right = self.left.white(a), self.right.white(a)
        return left * (self.right.between(a, a) + right) + self.left.between(a, a) * right

    def __repr__(self) -> str:
        factors = (self.left, self.right)
        return " * ".join(f"({k})" if isinstance(k, Sum) else repr(k) for k in factors)


def require_kernel(kernel: Any) -> Kernel:
    if not isinstance(kernel, Kernel):
        raise ModelError(
            f"kernel is {kernel!r:.80}, but it must be a kernel from jigo.gp, such as RBF()."
        )
    return kernel


def with_values(kernel: Any, X: Any, width: int) -> Kernel:
    """`kernel` with plain values throughout, for inputs like X where nothing is to be fitted."""
    # A model sees a data frame as an array with its columns in `by_name`.
    names = getattr(X, "by_name", None) or getattr(X, "columns", None)
    return require_kernel(kernel).for_columns(width, names).map_parts(_complete)


def _for_columns(part: Kernel, width: int, names: Any) -> Kernel:
    family, known = type(part).__name__, [] if names is None else list(names)
    if part.columns is not None:
        positions = [known.index(c) if c in known else c for c in part.columns]
        if not positions or not all(
            isinstance(c, int | np.integer) and not isinstance(c, bool) and 0 <= c < width
            for c in positions
        ):
            raise ModelError(
                f"{family}: columns is {list(part.columns)}, but X has the columns "
                f"{known or f'0 to {width - 1}'}. Choose among those."
            )
        part, width = part.replace(columns=positions), len(positions)
    for name, role, given in part.declared():
        value = given.value if isinstance(given, Fixed) else getattr(given, "start", given)
        shape: Any = getattr(value, "batch_shape", None) or getattr(value, "shape", ())
        if role in PER_INPUT and shape not in ((), (1,), (width,)):
            raise ModelError(
                f"{family}: {name} has {shape[0]} values, but the kernel sees {width} input(s). "
                "Give one value, or one for each input."
            )
    return part


def _complete(part: Kernel) -> Kernel:
    changes = {}
    for name, role, given in part.declared():
        if isinstance(given, Fixed):
            changes[name] = given.value
        elif given is None and role in ("variance", "slope"):
            changes[name] = 1.0
        elif given is None and role == "origin":
            changes[name] = 0.0
        elif not isinstance(given, float | np.ndarray | jax.Array):
            raise ModelError(
                f"{type(part).__name__}: {name} is {given!r}, but outside GPRegressor it needs a "
                "value. Give a number or, in a model, what jg.param returns."
            )
    return part.replace(**changes)


def _brief(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4g}"
    if isinstance(value, np.ndarray):
        return f"[{', '.join(map(_brief, value))}]"
    return repr(list(value)) if isinstance(value, tuple) else show(value)
