"""The statements of a model function."""

from __future__ import annotations

import contextlib
import contextvars
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jax.extend import core

from jigo.data import as_floats, encode
from jigo.distributions import Distribution
from jigo.distributions.conditioning import allows_gaps, map_labelled
from jigo.errors import ModelError
from jigo.ir import Deterministic, Dims, Factor, Node, Observation, Parameter, Program, Shape, Site
from jigo.runtime import float64

#: Marks a parameter in the jaxpr, so the model function runs once and needs no values.
parameter_p = core.Primitive("jigo_parameter")
parameter_p.def_abstract_eval(lambda node: jax.core.ShapedArray(node.shape, node.dtype))

#: A level that `predict` inserts to test whether a model depends on the positions of its levels.
SPARE_LEVEL = "\0spare level"

ShapeLike = int | Sequence[int] | None
DimsLike = str | Sequence[str | None] | None


@dataclass
class Recording:
    """What one run of a model function has declared so far."""

    #: In a prediction, the program that was fitted.
    fitted: Program | None = None
    levels: dict[str, list[Any]] = field(default_factory=dict)
    sites: dict[str, Site] = field(default_factory=dict)
    trace_state: Any = None
    #: These two are as in `Program`.
    conditioned: set[str] = field(default_factory=set)
    row_labels: dict[str, list[Any]] = field(default_factory=dict)
    #: What the latest call of `group` returned, for each group.
    codes: dict[str, np.ndarray] = field(default_factory=dict)

    def trace(self, function: Callable[[], Any]) -> core.ClosedJaxpr:
        """The jaxpr of `function`, whose statements are recorded here."""

        def run() -> Any:
            self.trace_state = core.get_opaque_trace_state()
            return function()

        token = recording.set(self)
        try:
            with float64():
                return jax.make_jaxpr(run)()
        finally:
            recording.reset(token)


recording: contextvars.ContextVar[Recording] = contextvars.ContextVar("recording")


def _current(statement: str, name: Any) -> Recording:
    current = recording.get(None)
    if current is None:
        raise ModelError(
            f"jg.{statement}({name!r}, ...) was called outside a model. Put it in a function "
            "decorated with @jg.model, and call that function with the data."
        )
    if not isinstance(name, str) or not name:
        raise ModelError(
            f"The first argument of jg.{statement} is {name!r:.60}, but it must be a name, as in "
            f"jg.{statement}('x', ...)."
        )
    if statement == "group":
        return current
    if name in current.sites:
        raise ModelError(
            f"The name '{name}' is used twice. Give each variable its own name. In place of a "
            "loop, declare one variable with shape= or dims=."
        )
    if core.get_opaque_trace_state() != current.trace_state:
        raise ModelError(
            f"'{name}' is declared inside jax.lax.scan, cond, vmap or jit. Declare it outside, "
            "with shape= for all the steps, and pass it in or return what it needs."
        )
    return current


def _require_distribution(name: str, distribution: Any) -> None:
    if not isinstance(distribution, Distribution):
        raise ModelError(
            f"'{name}' was given {distribution!r:.60} in place of a distribution. Pass one of "
            "jigo's, with its arguments, such as jg.Normal(0, 1)."
        )


def _as_shape(name: str, shape: Any) -> Shape | None:
    if shape is None:
        return None
    if isinstance(shape, str):
        raise ModelError(f"'{name}' has shape={shape!r}. For a group, write dims={shape!r}.")
    try:
        sizes = tuple(map(operator.index, shape if np.ndim(shape) else [shape]))
    except TypeError:
        sizes = (-1,)
    if any(size < 0 for size in sizes):
        raise ModelError(
            f"'{name}' has shape={shape!r:.60}, but a shape is made of whole numbers that are "
            "known beforehand, such as len(x). Compute it with NumPy and not with jax.numpy."
        )
    return sizes


def _resolve(name: str, shape: Shape | None, dims: DimsLike, natural: Shape) -> tuple[Shape, Dims]:
    """The full shape, and a name for each axis. `dims` names the last axes."""
    levels = recording.get().levels
    names = () if dims is None else (dims,) if isinstance(dims, str) else tuple(dims)
    sizes = list(natural if shape is None else shape)
    missing = len(names) - len(sizes)
    sizes, names = [1] * missing + sizes, (None,) * -missing + names
    for axis, dim in enumerate(names):
        if dim is None:
            continue
        if dim not in levels:
            raise ModelError(
                f"'{name}' has the dimension {dim!r}, but the groups so far are {list(levels)}. "
                f"Call jg.group({dim!r}, labels) first."
            )
        if sizes[axis] != len(levels[dim]) and (shape is not None or sizes[axis] != 1):
            remedy = f"dims= names the last axes: for a vector per level, write ({dim!r}, None)."
            if recording.get().fitted is not None:
                remedy = "Whatever has a value for each level needs one for the new levels too."
            raise ModelError(
                f"'{name}' has size {sizes[axis]} along {dim!r}, which has {len(levels[dim])} "
                f"levels. {remedy}"
            )
        sizes[axis] = len(levels[dim])
    return tuple(sizes), names


@contextlib.contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        raise ModelError(f"In '{name}', {error}") from None


def _along(
    name: str, distribution: Distribution, is_sized: bool, dims: DimsLike, by_row: bool = False
) -> Distribution:
    """`distribution` with the labels of its last axis, if it reads them as a time series does.

    With `by_row` it has an element for each row, and not for each level.
    """
    current, dim = recording.get(), dims if isinstance(dims, str) or not dims else dims[-1]
    with _naming(name):
        if not isinstance(dim, str) or dim not in current.levels:
            return distribution if is_sized or dims else distribution.sized(())
        labels, codes = current.levels[dim], current.codes.get(dim)
        fitted = len(current.fitted.levels.get(dim, labels)) if current.fitted else None
        if fitted is not None and any(label is SPARE_LEVEL for label in labels[fitted:]):
            return distribution
        distribution = map_labelled(lambda part: part.labelled(labels, fitted), distribution)
    if by_row and codes is not None and codes.shape == np.unique(codes).shape:
        return map_labelled(lambda part: part.restricted(codes), distribution)
    return distribution


def _sized(name: str, distribution: Distribution, shape: Shape, subject: str) -> Distribution:
    """`distribution` for values of `shape`. It may be repeated to fit them; they never are."""
    with _naming(name):
        distribution = distribution.sized(shape)
    event, natural = distribution.event_shape, distribution.batch_shape + distribution.event_shape
    fits = len(natural) <= len(shape) and shape[len(shape) - len(event) :] == event
    if fits and all(n in (1, m) for n, m in zip(natural[::-1], shape[::-1], strict=False)):
        return distribution
    remedy = "Make the two agree."
    if [n for n in shape if n != 1] == [n for n in natural if n != 1]:
        remedy = "One of them is a column: flatten it with .ravel(), or every pair would count."
    elif event:
        remedy = f"The shape must end with {event}, the shape of one draw."
    raise ModelError(
        f"'{name}' {subject} {shape}, but its {type(distribution).__name__} distribution has "
        f"shape {natural}. {remedy}"
    )


def param(
    name: str,
    distribution: Distribution,
    shape: ShapeLike = None,
    *,
    dims: DimsLike = None,
    initial: Any = None,
) -> Any:
    """Declare an unknown with this prior, and return it as a JAX array.

    Args:
        shape: its full shape. By default that of the distribution.
        dims: the `group` that each of its last axes runs over, or None for an axis with no name.
        initial: a value near which the chains start. By default they start on the prior's scale.
    """
    current = _current("param", name)
    _require_distribution(name, distribution)
    distribution = _along(name, distribution, shape is not None, dims)
    natural = distribution.batch_shape + distribution.event_shape
    full, names = _resolve(name, _as_shape(name, shape), dims, natural)
    distribution = _sized(name, distribution, full, "is declared with shape")
    support = distribution.support
    node = Node(
        full, np.dtype(int if support.discrete else float), 1 << len(current.sites), name=name
    )
    free_shape = None if support.discrete else support.free_shape(full)
    start = None if initial is None else _numbers(name, initial)
    events = len(distribution.event_shape)
    current.sites[name] = Parameter(
        name, full, names, distribution, events, node, free_shape, start
    )
    return parameter_p.bind(node=node)


def _numbers(name: str, value: Any) -> Any:
    array = as_floats(value, f"'{name}'", ", or turn labels into codes with jg.group")
    return array.astype(float) if isinstance(array, jax.core.Tracer) else array


def observe(
    name: str,
    distribution: Distribution,
    value: Any = None,
    *,
    shape: ShapeLike = None,
    dims: DimsLike = None,
) -> None:
    """Declare that `value` was drawn from `distribution`.

    Missing elements leave the likelihood, and so does a `value` of None. Both can be predicted.
    `shape` is needed only where there is no value and the distribution has fewer axes.
    """
    current = _current("observe", name)
    _require_distribution(name, distribution)
    by_row = current.fitted is not None and value is not None and shape is None
    distribution = _along(name, distribution, shape is not None or value is not None, dims, by_row)
    natural, full = distribution.batch_shape + distribution.event_shape, _as_shape(name, shape)
    value = None if value is None else _numbers(name, value)
    evidence = None
    if current.fitted is not None:
        evidence = value if allows_gaps(distribution) else None
        if value is not None and full is None:
            # New rows need not be one for each level, as the fitted ones were.
            full = _predicted_shape(distribution, value.shape, current.fitted.sites.get(name))
            dims = None
        value = None
    if value is not None and full not in (None, value.shape):
        raise ModelError(
            f"'{name}' is declared with shape {full}, but its data have shape {value.shape}. "
            "Leave shape= out, or correct it."
        )
    full, names = _resolve(name, full if value is None else value.shape, dims, natural)
    distribution = _sized(name, distribution, full, "has data of shape")
    events = len(distribution.event_shape)
    current.sites[name] = Observation(name, full, names, distribution, events, value, evidence)


def _predicted_shape(distribution: Distribution, given: Shape, fitted: Site | None) -> Shape:
    """An outcome, which may be that of the fit, sizes only the axes along which it was repeated."""
    batch, event = distribution.batch_shape, distribution.sized(given).event_shape
    before = fitted.distribution.batch_shape if isinstance(fitted, Observation) else batch
    rows = given[: max(0, len(given) - len(event))]
    axes = itertools.zip_longest(batch[::-1], before[::-1], rows[::-1], fillvalue=1)
    return (*reversed([size if now == then == 1 else now for now, then, size in axes]), *event)


def factor(name: str, value: Any) -> None:
    """Add the sum of `value` to the log density."""
    current = _current("factor", name)
    value = _numbers(name, value)
    current.sites[name] = Factor(name, value.shape, (None,) * value.ndim, value)


def deterministic(name: str, value: Any, *, dims: DimsLike = None) -> Any:
    """Name a derived quantity, so that the posterior can report it, and return it."""
    current = _current("deterministic", name)
    array: Any = value if isinstance(value, jax.core.Tracer) else _numbers(name, value)
    dims = dims if current.fitted is None else None
    current.sites[name] = Deterministic(name, *_resolve(name, array.shape, dims, ()), array)
    return value


def group(name: str, labels: Any) -> np.ndarray:
    """Turn labels of any type into codes from 0, and name a dimension that runs over them.

    Levels are sorted, but a categorical column keeps the order of its categories, and names that
    each appear once keep theirs. So do other labels that each appear once, if the model lines the
    levels up with the rows by position. Several columns may share a dimension, such as home and
    away teams: call this for each of them before declaring a variable along it.
    """
    current = _current("group", name)
    if isinstance(labels, jax.core.Tracer):
        raise ModelError(
            f"The labels of the group {name!r} are computed by JAX. Compute them with NumPy."
        )
    known = current.levels.get(name, [])
    codes, current.levels[name] = encode(name, labels, known)
    current.codes[name] = codes
    if not known and codes.shape == (len(current.levels[name]),) and (np.diff(codes) < 0).any():
        current.row_labels[name] = [current.levels[name][code] for code in codes]
    for site in current.sites.values():
        if name in site.dims and len(current.levels[name]) > len(known):
            raise ModelError(
                f"The group '{name}' gains the level {current.levels[name][-1]!r} after "
                f"'{site.name}' was declared along it. Move every jg.group call before that."
            )
    return codes
