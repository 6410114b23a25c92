"""The base class of distributions."""

import functools
import inspect
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, Self, TypeVar

import jax
import numpy as np

from jigo.data import as_floats
from jigo.distributions import ops
from jigo.distributions.count_draws import as_counts
from jigo.distributions.entropy import entropy_of
from jigo.distributions.inversion import solve_quantile
from jigo.distributions.ops import Array, Shape
from jigo.distributions.parameters import REQUIRED, Field, check_axes, check_values, show
from jigo.distributions.special import saturate_tails
from jigo.distributions.supports import Support, real, unit_interval
from jigo.distributions.traits import TRAITS, ConjugatePrior, Grouping, LinkFunction
from jigo.errors import ModelError
from jigo.runtime import BLOCK, float64, generator, ranges, require_count, stacked, streams

Memo = TypeVar("Memo")
_ZERO = np.float64(0)


class Distribution:
    """An immutable batch of distributions, and a JAX pytree whose leaves are its parameters.

    A family declares its parameters, its ``support`` and ``log_density``::

        class Rayleigh(Distribution):
            scale = parameter(supports.positive)
            support = supports.positive

            def log_density(self, x):
                return jnp.log(x / self.scale**2) - 0.5 * (x / self.scale) ** 2

    ``draw`` adds simulation, ``moments`` adds ``mean`` and ``variance``, and ``log_tails`` adds the
    CDF, quantiles, truncation and censoring. Traits such as ``is_location_scale`` let a model be
    rewritten for speed. They are claims about one density, so a subclass of a family that has a
    ``log_density`` inherits none of them.
    """

    # `vars` holds the fields alone, so memoised values stay out of copies, files and hashes.
    __slots__ = ("__dict__", "__weakref__", "_cache")
    _cache: dict[Any, Any]

    #: Names of parameters of which exactly one must be given.
    one_of: ClassVar[tuple[str, ...]] = ()
    _fields: ClassVar[dict[str, Field]] = {}

    # Traits.

    #: Whether a value is ``loc + scale * z`` on the real line, where z depends on neither.
    is_location_scale: ClassVar[bool] = False
    #: Whether the log density is quadratic in the value.
    is_gaussian: ClassVar[bool] = False
    #: A parameter that may also be given as its logarithm or its logit.
    link: ClassVar[LinkFunction | None] = None
    #: The conjugate prior of each parameter that has one.
    conjugate_priors: ClassVar[Mapping[str, ConjugatePrior]] = {}
    #: Parameters that are data, may differ within a group, and go to ``sufficient_statistics``.
    summed_parameters: ClassVar[tuple[str, ...]] = ()
    #: Whether ``log_density`` reads nothing but its arguments, and is as fast if they are traced.
    shares_compiled_code: ClassVar[bool] = False
    #: Whether known values need no JAX, as when every method is written with ``ops``.
    runs_in_numpy: ClassVar[bool] = False
    #: Whether its code is jigo's, so that a model's fingerprint needs only its name.
    is_builtin: ClassVar[bool] = False

    @property
    def conjugate_family(self) -> str | None:
        """Its family as a prior: "Normal", "Beta", "Dirichlet", "Gamma" or "InverseGamma"."""
        return None

    @staticmethod
    def sufficient_statistics(y: np.ndarray, groups: Grouping) -> tuple[np.ndarray, ...] | None:
        """Arrays with an element for each group, which are all that its density needs of y."""
        return None

    def group_log_density(self, *args: Any, **kwargs: Any) -> Array:
        """The summed log density of each group, from its ``sufficient_statistics``.

        A discrete family may leave out a term that depends on no parameter.
        """
        raise self._lacks("density of a group", "group_log_density(*statistics)")

    # Members that a family defines.

    @property
    def support(self) -> Any:
        """The set of possible values."""
        raise NotImplementedError(f"{type(self).__name__} must declare its support.")

    @property
    def event_shape(self) -> Shape:
        """The shape of one value."""
        return ()

    @property
    def proper(self) -> bool:
        """Whether the density has a finite integral."""
        return all(inner.proper for inner in self._nested())

    @property
    def has_point_mass(self) -> bool:
        """Whether a continuous distribution also gives some single value a probability."""
        return any(inner.has_point_mass for inner in self._nested())

    def is_point_mass(self, x: Array) -> Array | np.bool_:
        """Whether ``log_density`` is a log probability at x, though the support is continuous."""
        if self.has_point_mass:
            raise self._lacks("stated place for its point mass", "is_point_mass(x)")
        return np.False_

    def log_density(self, x: Array) -> Array:
        """The log density with every constant, for float x that is known to be in the support."""
        raise NotImplementedError(f"{type(self).__name__} must define log_density.")

    def draw(self, rng: np.random.Generator, shape: Shape) -> np.ndarray:
        """Draws of shape ``shape + event_shape``, where ``batch_shape`` broadcasts to ``shape``."""
        if type(self).log_tails is Distribution.log_tails:
            raise self._lacks("random draws", "draw(rng, shape)")
        log_cdf = -rng.standard_exponential(shape)
        with float64():
            x = np.asarray(self.invert_tails(log_cdf, np.log(-np.expm1(log_cdf))))
        return as_counts(x) if self.support.discrete else x

    def moments(self) -> tuple[Any, Any]:
        """The mean and the variance of each element."""
        raise self._lacks("mean or variance", "moments()")

    def log_tails(self, x: Array) -> tuple[Array, Array]:
        """log P(X ≤ x) and log P(X > x), for x in the support with neither certain."""
        raise self._lacks("distribution function", "log_tails(x)")

    def invert_tails(self, log_cdf: Array, log_sf: Array) -> Array:
        """The inverse of ``log_tails``. Both tails are given, so that neither loses digits."""
        return solve_quantile(self, log_cdf, log_sf)

    def unconstrained(self, u: Array) -> tuple[Array, Array]:
        """The constrained value x(u), and the log density of u with its Jacobian, as a scalar."""
        if self.has_point_mass:
            raise ModelError(
                f"{type(self).__name__} has a point mass, which a gradient cannot explore. Use it "
                "for observed values; to bound a parameter, use jg.Truncated."
            )
        x, log_jacobian = self.support.constrain(u)
        return x, ops.sum(self.log_density(x)) + log_jacobian

    def sized(self, shape: Shape) -> Self:
        """This distribution for values of a full shape, from which some families take a length."""
        return self

    def check(self) -> None:
        """Raise ModelError for arguments that no constraint covers. Runs on construction."""

    # The public interface.

    def log_prob(self, x: Any) -> Array:
        """The log density or log probability of x, and -inf outside the support."""
        x = self._argument(x, "x")
        dist = self.sized(x.shape)
        dist._check_value_shape(x)
        return dist._map(_log_prob, x)

    def prob(self, x: Any) -> Array:
        """The density or probability of x."""
        return ops.exp(self.log_prob(x))

    def cdf(self, x: Any) -> Array:
        """P(X ≤ x)."""
        return ops.exp(self.log_cdf(x))

    def log_cdf(self, x: Any) -> Array:
        """log P(X ≤ x)."""
        return self._tail(_log_cdf, x)

    def log_sf(self, x: Any) -> Array:
        """log P(X > x)."""
        return self._tail(_log_sf, x)

    def quantile(self, p: Any) -> Array:
        """The least x with P(X ≤ x) ≥ p."""
        p = self._argument(p, "p")
        self._check_univariate(p)
        if not ops.traced(p) and not ops.always((p >= 0) & (p <= 1)):
            check_values(p, unit_interval, f"{type(self).__name__}: p")
        return self._map(_quantile, p)

    def sample(self, shape: int | Shape = (), seed: Any = None) -> Array:
        """Independent draws of shape ``shape + batch_shape + event_shape``."""
        if self.is_traced:
            raise ModelError(
                f"{type(self).__name__}.sample needs known parameters, but these are being traced. "
                "Inside a model, declare a random variable with jg.param."
            )
        shape = tuple(shape) if np.iterable(shape) else (shape,)
        for length in shape:
            require_count("shape", length, 0)
        rng, batch = generator(seed), self.batch_shape
        if batch or self.event_shape or math.prod(shape) <= 4 * BLOCK:
            return np.asarray((self.memoised(_in_numpy) or self).draw(rng, shape + batch))[()]
        blocks = ranges(math.prod(shape), BLOCK)
        stream = streams(rng, blocks)
        draws = stacked(blocks, (), lambda at: self.draw(stream(at), (at.stop - at.start,)))
        return draws.reshape(shape)

    @property
    def mean(self) -> Array:
        """The mean: inf where it diverges, and NaN where it is undefined."""
        return self._run(lambda dist: dist._batched(dist.moments()[0]))

    @property
    def variance(self) -> Array:
        """The variance of each element."""
        return self._run(lambda dist: dist._batched(dist.moments()[1]))

    @property
    def std(self) -> Array:
        """The standard deviation of each element."""
        return ops.sqrt(self.variance)

    def entropy(self) -> Array:
        """-E[log p], in nats: in closed form, or else by summation or quadrature."""
        return self._run(entropy_of)

    # The interface for models and combinators.

    @property
    def batch_shape(self) -> Shape:
        """The shape of the array of independent distributions."""
        return self.memoised(_batch_shape)

    @property
    def is_traced(self) -> bool:
        """Whether any parameter belongs to JAX."""
        return self.memoised(_is_traced)

    def memoised(self, function: Callable[[Any], Memo]) -> Memo:
        """``function(self)``, computed once. It must not hold a traced value."""
        try:
            return self._cache[function]
        except AttributeError:
            object.__setattr__(self, "_cache", {})
        except KeyError:
            pass
        return self._cache.setdefault(function, function(self))

    def check_known(self) -> None:
        """Raise ModelError if a parameter that is not traced breaks its constraint."""
        for inner in self._nested():
            inner.check_known()
        for name, value, support in self._constraints():
            if not ops.traced(value) and support.fixed:
                check_values(value, support, f"{type(self).__name__}: {name.lstrip('_')}")

    def valid(self) -> Array | bool:
        """Whether the traced parameters meet their constraints. Known ones were checked already."""
        tests = [inner.valid() for inner in self._nested()]
        for _, value, support in self._constraints():
            if ops.traced(value) or not support.fixed:
                tests.append(support.admits(value))
        result: Array | bool = True
        for test in tests:
            if test is not True:
                result = ops.all(test) if result is True else result & ops.all(test)
        return result

    def safe_log_density(self, x: Array) -> Array:
        """``log_density`` for any x: -inf, with a zero gradient, outside the support."""
        support = self.support
        inside = support.contains(x)
        if ops.always(inside):
            return self.log_density(x)
        mask = ops.reshape(inside, np.shape(inside) + (1,) * support.event_ndim)
        x = ops.where(mask, x, support.interior(self.event_shape))
        return ops.where(inside, self.log_density(x), -np.inf)

    def safe_log_tails(self, x: Array) -> tuple[Array, Array]:
        """``log_tails`` for any x, infinities included."""
        support = self.support
        low, high = support.limits()
        if support.discrete:
            x = ops.floor(x)
        below = (x < low) | (x == -np.inf) if support.discrete else x <= low
        above = x >= high
        if ops.never(below | above):
            return self.log_tails(x)
        tails = self.log_tails(ops.where(below | above, support.interior(), x))
        return saturate_tails(below, above, *tails)

    def map_batch(self, function: Callable[[Any, int], Any]) -> Self:
        """A copy with ``function(leaf, trailing)`` for each leaf, unchecked.

        The last ``trailing`` axes of the leaf are not batch axes of this distribution.
        """

        def convert(value: Any, axes: int) -> Any:
            if isinstance(value, tuple):
                return tuple(inner.map_batch(function) for inner in value)
            if isinstance(value, Distribution):
                return value.map_batch(lambda leaf, trailing: function(leaf, trailing + axes))
            return function(value, axes)

        return self.replace(**{name: convert(x, field.axes) for name, field, x in self._children()})

    def aligned(self, ndim: int) -> Self:
        """The same distribution, with each leaf padded on the left to ``ndim`` batch axes."""
        return self.map_batch(lambda leaf, trailing: ops.pad_left(leaf, ndim + trailing))

    def replace(self, **changes: Any) -> Self:
        """A copy with other values for some fields, neither converted nor checked."""
        copy = object.__new__(type(self))
        vars(copy).update(vars(self), **changes)
        return copy

    # Construction.

    def __init_subclass__(cls) -> None:
        declared = {name: field for name, field in vars(cls).items() if isinstance(field, Field)}
        cls._fields = {**cls._fields, **declared}
        cls._declare_traits()
        for name, field in declared.items():
            if field.synonym:
                setattr(cls, field.synonym, property(lambda self, name=name: getattr(self, name)))  # type: ignore[misc]
        # None keeps a class with its own `__init__` from inheriting its parent's signature.
        generated = cls.__init__ is Distribution.__init__
        cls.__signature__ = cls._signature() if generated else None  # type: ignore[attr-defined]
        children = [name for name, field in cls._fields.items() if field.kind != "setting"]
        settings = [name for name, field in cls._fields.items() if field.kind == "setting"]

        def flatten(dist: Distribution) -> tuple[list[Any], tuple[Any, ...]]:
            state = vars(dist)
            return [state[name] for name in children], tuple(state[name] for name in settings)

        def unflatten(static: tuple[Any, ...], values: Any) -> Distribution:
            dist = object.__new__(cls)
            vars(dist).update(zip(children + settings, (*values, *static), strict=True))
            return dist

        jax.tree_util.register_pytree_node(cls, flatten, unflatten)

    @classmethod
    def _declare_traits(cls) -> None:
        bases = cls.__mro__[1:]
        if any("log_density" in vars(base) for base in bases if base is not Distribution):
            for name in TRAITS:
                if name not in vars(cls):
                    setattr(cls, name, vars(Distribution)[name])
        named = [*cls.conjugate_priors, *cls.summed_parameters, *(cls.link or ())[1:]]
        for name in named + ["loc", "scale"] * cls.is_location_scale:
            if name not in cls._fields:
                raise TypeError(
                    f"The traits of {cls.__name__} need a parameter '{name}'. Declare it with "
                    "parameter(), or remove the trait."
                )
        if cls.is_location_scale and cls.support is not real:
            raise TypeError(
                f"{cls.__name__}: is_location_scale needs `support = supports.real`. Remove the "
                "trait if the values are bounded."
            )

    @classmethod
    @functools.cache
    def _signature(cls) -> inspect.Signature:
        kinds = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY
        arguments = [
            inspect.Parameter(name, kinds[field.kw_only], default=field.default)
            for name, field in cls._fields.items()
        ]
        return inspect.Signature(sorted(arguments, key=lambda argument: argument.kind))

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        for name, field in self._fields.items():
            if field.synonym in kwargs and name not in kwargs:
                kwargs[name] = kwargs.pop(field.synonym)
        signature = self._signature()
        try:
            given = signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise TypeError(f"{type(self).__name__}{signature}: {error}") from None
        self.initialise(**given)

    def initialise(self, **given: Any) -> None:
        """Convert, store and check the fields. A custom ``__init__`` ends with this."""
        family = type(self).__name__
        for name, field in self._fields.items():
            value, label = given.get(name, field.default), f"{family}: {name.lstrip('_')}"
            if value is REQUIRED or (value is None and field.default is not None):
                raise ModelError(f"{label} is missing. Give it a value.")
            if field.kind == "nested":
                value = _as_nested(value, field.axes, label)
            elif field.kind == "array" and value is not None:
                value = as_floats(value, label)
                check_axes(value, field.axes, label)
            vars(self)[name] = value
        if self.one_of and sum(vars(self)[name] is not None for name in self.one_of) != 1:
            names = " or ".join(name.lstrip("_") for name in self.one_of)
            raise ModelError(f"{family} takes either {names}. Give exactly one of them.")
        shapes = list(self._batch_shapes())
        if not _broadcastable(*(shape for _, shape in shapes)):
            found = ", ".join(f"{name} has {shape}" for name, shape in shapes)
            raise ModelError(
                f"{family}: the batch shapes of the parameters do not broadcast: {found}. "
                "Give them one length, for instance by indexing group values with a[group]."
            )
        self.check_known()
        self.check()

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"{type(self).__name__} is immutable. Make a new one.")

    def __getstate__(self) -> dict[str, Any]:
        return vars(self)

    def __repr__(self) -> str:
        shown = [name for name in self._fields if vars(self)[name] is not None]
        arguments = ", ".join(f"{name.lstrip('_')}={show(vars(self)[name])}" for name in shown)
        return f"{type(self).__name__}({arguments})"

    def _children(self) -> Iterator[tuple[str, Field, Any]]:
        for name, field in self._fields.items():
            if field.kind != "setting" and vars(self)[name] is not None:
                yield name, field, vars(self)[name]

    def _nested(self) -> Iterator["Distribution"]:
        for _, field, value in self._children():
            if field.kind == "nested":
                yield from value if isinstance(value, tuple) else [value]

    def _constraints(self) -> Iterator[tuple[str, Array, Support]]:
        for name, field, value in self._children():
            if field.kind == "array":
                constraint = field.constraint
                yield name, value, constraint(self) if callable(constraint) else constraint

    def _batch_shapes(self) -> Iterator[tuple[str, Shape]]:
        for name, field, value in self._children():
            if isinstance(value, tuple):
                yield from ((f"{name}[{k}]", inner.batch_shape) for k, inner in enumerate(value))
            else:
                shape = value.batch_shape if field.kind == "nested" else tuple(value.shape)
                yield name.lstrip("_"), shape[: max(len(shape) - field.axes, 0)]

    def _argument(self, value: Any, name: str) -> Any:
        if isinstance(value, float | int | np.integer):
            return np.float64(value)
        return as_floats(value, f"{type(self).__name__}: {name}").astype(float, copy=False)

    def _check_value_shape(self, x: Array) -> None:
        if not (x.ndim or self.event_shape):
            return
        split = max(x.ndim - len(self.event_shape), 0)
        if x.shape[split:] != self.event_shape or not _broadcastable(
            x.shape[:split], self.batch_shape
        ):
            raise ModelError(
                f"{type(self).__name__} has batch shape {self.batch_shape} and event shape "
                f"{self.event_shape}, which a value of shape {x.shape} does not fit. Reshape it."
            )

    def _check_univariate(self, x: Array) -> None:
        if self.event_shape:
            raise ModelError(
                f"{type(self).__name__} is multivariate, so it has no CDF or quantile."
            )
        self._check_value_shape(x)

    def _tail(self, evaluate: Callable[..., Array], x: Any) -> Array:
        x = self._argument(x, "x")
        self._check_univariate(x)
        return self._map(evaluate, x)

    def _map(self, evaluate: Callable[..., Array], x: Array) -> Array:
        """``evaluate(self, x)``, in blocks if one distribution meets many known values."""
        if x.size > BLOCK and not (ops.traced(x) or self.batch_shape or self.event_shape):
            flat, run = x.reshape(-1), functools.partial(self._run, evaluate)
            each = functools.partial(_tabulated, run) if self.support.discrete else run
            # Within a trace, even known values may give a traced result.
            if not ops.traced(run(flat[:1])):
                blocks = ranges(x.size, BLOCK)
                result = stacked(blocks, (), lambda rows: ops.silently(each, flat[rows]))
                return result.reshape(x.shape)
        return self._run(evaluate, x)

    def _batched(self, value: Array) -> Array:
        shape = self.batch_shape + self.event_shape
        return value + (np.zeros(shape) if shape else _ZERO)

    def _run(self, compute: Callable[..., Array], *arguments: Array) -> Any:
        """Known values give NumPy in float64. Traced ones keep the precision of their trace."""
        known = self.memoised(_in_numpy)
        if ops.traced(*arguments) or (known is None and self.is_traced):
            return ops.silently(compute, self, *arguments)
        if known is not None:
            result = ops.silently(compute, known, *arguments)
        else:
            with float64():
                result = ops.silently(compute, self, *arguments)
        if type(result) is np.float64 or isinstance(result, jax.core.Tracer):
            return result
        return np.array(result)[()]

    def _lacks(self, what: str, method: str) -> ModelError:
        return ModelError(f"{type(self).__name__} has no {what}. A subclass can define {method}.")


class BuiltinDistribution(Distribution):
    """The base of jigo's own families, which are written with ``ops``."""

    is_builtin = runs_in_numpy = True


def _needs_jax(dist: Distribution) -> bool:
    """Whether ``dist``, or a distribution in it, may compute in JAX even on known values."""
    return not dist.runs_in_numpy or any(map(_needs_jax, dist._nested()))


def _batch_shape(dist: Distribution) -> Shape:
    shapes = {shape for _, shape in dist._batch_shapes()}
    return shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)


def _is_traced(dist: Distribution) -> bool:
    return ops.traced(jax.tree.leaves(dist))


def _in_numpy(dist: Distribution) -> Distribution | None:
    """``dist`` with NumPy scalars for its 0-d arrays, whose arithmetic is ten times slower.

    None if it is traced or needs JAX.
    """
    if dist.is_traced or _needs_jax(dist):
        return None
    return dist.map_batch(lambda leaf, _: leaf[()])


def _tabulated(function: Callable[[np.ndarray], Any], x: np.ndarray) -> np.ndarray:
    """``function(x)``, looked up in a table if x is whole numbers in a narrow range."""
    low, high = x.min(), x.max()
    if high - low < x.size / 2 and ops.abs(low) < 2**52:
        places = (x - low).astype(np.intp)
        if (places + low == x).all():
            return np.asarray(function(low + np.arange(high - low + 1)))[places]
    return function(x)


def _log_prob(dist: Distribution, x: Array) -> Array:
    density = dist.safe_log_density(x)
    if ops.never(x != x):
        return density
    missing = ops.any(x != x, axis=tuple(range(-len(dist.event_shape), 0)))
    return ops.where(missing, np.nan, density)


def _log_tail(which: int, dist: Distribution, x: Array) -> Array:
    missing = x != x
    if ops.never(missing):
        return dist._batched(dist.safe_log_tails(x)[which])
    tail = dist.safe_log_tails(ops.where(missing, np.inf, x))[which]
    return dist._batched(ops.where(missing, np.nan, tail))


_log_cdf, _log_sf = functools.partial(_log_tail, 0), functools.partial(_log_tail, 1)


def _quantile(dist: Distribution, p: Array) -> Array:
    at_end = (p == 0) | (p == 1)
    inner = ops.where(at_end, 0.5, p)
    x = dist.invert_tails(ops.log(inner), ops.log1p(-inner))
    if not ops.never(at_end):
        low, high = dist.support.limits()
        x = ops.where(p == 0, low, ops.where(p == 1, high, x))
    return dist._batched(x)


def _broadcastable(*shapes: Shape) -> bool:
    try:
        if len(set(shapes) - {()}) > 1:
            np.broadcast_shapes(*shapes)
    except ValueError:
        return False
    return True


def _as_nested(value: Any, axes: int, label: str) -> Any:
    items = tuple(value) if isinstance(value, list | tuple) else (value,)
    if not items or not all(isinstance(item, Distribution) for item in items):
        raise ModelError(
            f"{label} is {value!r:.80}, but it must be a distribution, like jg.Normal(0, 1)."
        )
    if not isinstance(value, Distribution):
        return items
    # Every leaf gets the axes that the outer distribution claims, so that map_batch can count them.
    return value.aligned(axes) if axes else value
