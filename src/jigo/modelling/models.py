"""A model function, and the `Model` that it gives when called with data."""

from __future__ import annotations

import copy
import functools
import inspect
import pkgutil
import sys
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from jigo.compiler import Runner
from jigo.data import as_array, convert
from jigo.distributions import Flat
from jigo.errors import ModelError, printable
from jigo.ir import (
    Deterministic,
    Factor,
    Levels,
    Observation,
    Parameter,
    Program,
    Site,
    ancestral_sample,
    compile_joint,
    require_room,
)
from jigo.modelling.alignment import with_aligned_levels
from jigo.modelling.black_box import BlackBox
from jigo.modelling.checks.dynamic_indices import check_indices
from jigo.modelling.checks.negative_indices import NegativeIndexCheck
from jigo.modelling.row_statistics import Statistics
from jigo.modelling.statements import factor, param, recording
from jigo.modelling.tracing import trace_model
from jigo.passes import (
    ALL_PASSES,
    Density,
    Passes,
    Plan,
    run_passes,
)
from jigo.runtime import Cache, generator, require_choice, require_count


class Model:
    """A model function with its data bound and checked. It compiles on first use, once."""

    #: Whether it is known to treat each row, and each level of a group, on its own.
    rowwise = False

    def __init__(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
        self.function = function
        self.name = getattr(function, "__name__", "model")
        self._signature = inspect.signature(function)
        given = self._signature.bind(*args, **kwargs).arguments
        self.arguments = {name: convert(value, name) for name, value in given.items()}
        program = self._trace(self.arguments)
        if program.row_labels and not self.rowwise:
            program = with_aligned_levels(program, self.arguments, self._trace)
        self._adopt(program)

    def _adopt(self, program: Program) -> None:
        check_indices(program)
        self.program = program
        #: The densities, kernels and Gibbs sweeps that have been built from `program`.
        self.cache = Cache()
        self._lock = threading.Lock()

    def _trace(
        self,
        arguments: dict[str, Any],
        levels: Levels | None = None,
        fitted: Program | None = None,
        statistics: Statistics | None = None,
    ) -> Program:
        call = inspect.BoundArguments(self._signature, arguments)
        watch = NegativeIndexCheck(arguments)
        function = statistics.around(self.function) if statistics else self.function
        program = trace_model(watch.around(function), call, fitted, levels, statistics)
        watch.check(self.function, self._signature, fitted)
        return program

    def retraced(self, arguments: dict[str, Any]) -> Program:
        """The program of a fit with these arguments, and with the levels of this one first."""
        return self._trace(arguments, self.program.levels)

    def with_levels(self, levels: Levels) -> Model:
        """This model with the levels of its groups in the given order, as a saved fit had them."""
        other = copy.copy(self)
        for name, attribute in vars(Model).items():
            if isinstance(attribute, functools.cached_property):
                vars(other).pop(name, None)
        other._adopt(self._trace(self.arguments, levels))
        return other

    def for_prediction(
        self,
        changes: Mapping[str, Any],
        levels: Levels | None = None,
        statistics: Statistics | None = None,
    ) -> Program:
        """The program with some arguments replaced, and with the groups' known levels kept."""
        names = list(self._signature.parameters)
        if unknown := [name for name in changes if name not in names]:
            raise ModelError(f"{self.name} has no argument '{unknown[0]}'. Choose from {names}.")
        new = {name: convert(value, name) for name, value in changes.items()}
        return self._trace(self.arguments | new, levels, self.program, statistics)

    def arguments_from(self, table: Any) -> dict[str, Any]:
        """The arguments that a table of new rows replaces: its columns of the same names."""
        columns = list(table if isinstance(table, Mapping) else getattr(table, "columns", ()))
        takes = list(self._signature.parameters)
        if not (names := [name for name in takes if name in columns]):
            raise ModelError(
                f"The new rows have the columns {columns!r:.200}, but {self.name} takes "
                f"{takes}. Give a data frame with those names, or use keywords."
            )
        return {name: table[name] for name in names}

    def density(
        self, passes: Passes = ALL_PASSES, *, native: bool = True, device: str | None = None
    ) -> Density:
        """The unconstrained form of the model that inference works on."""
        return self.cache.get(
            (tuple(passes), native, device),
            lambda: Density(run_passes(Plan.of(self.program, native=native), passes), device),
        )

    def log_density(self, values: Mapping[str, Any]) -> float:
        """The joint log density of the data and these parameter values, with every constant."""
        arrays = []
        for site in self.program.parameters:
            if site.name not in values:
                names = [site.name for site in self.program.parameters]
                raise ModelError(
                    f"There is no value for '{site.name}'. Give one for each of {names}."
                )
            value = as_array(values[site.name])
            if site.discrete and (value % 1 != 0).any():
                return -np.inf
            arrays.append(value)
            if value.shape != site.shape:
                raise ModelError(
                    f"The value of '{site.name}' has shape {value.shape}, but it is "
                    f"declared with shape {site.shape}. Reshape it."
                )
        with self._lock:
            for place, array in zip(self._joint.inputs, arrays, strict=True):
                place[...] = array
            return float(self._joint()[0])

    @functools.cached_property
    def _joint(self) -> Runner:
        return Runner(compile_joint(self.program))

    def simulate(self, draws: int = 1000, *, seed: int | None = None) -> dict[str, np.ndarray]:
        """Draws from the prior and the prior predictive, with the draws along the first axis."""
        require_count("draws", draws)
        require_room(self.program.sites.values(), draws, "Take fewer draws, or use fewer rows.")
        return ancestral_sample(self.program, {}, draws, generator(seed))

    def explain(self, method: str = "nuts", *, conditionals: Iterable[str] = ()) -> str:
        """The variables, how `jg.sample` will run the model, and every rewrite that it gets.

        With `method="gibbs"` it says which block gets which update.
        """
        # The methods are built on this module, so their table is looked up at the call.
        methods = pkgutil.resolve_name("jigo.methods:METHODS")
        require_choice("method", method, methods)
        if isinstance(self.function, BlackBox):
            return Text.of([repr(self), 'Backend: python, for method="metropolis" alone'])
        return Text.of([repr(self), *methods[method].describe(self, method, conditionals)])

    def __copy__(self) -> Model:
        """A copy shares the graph, so it does not read the function's globals again."""
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other

    def __deepcopy__(self, memo: dict[int, Any]) -> Model:
        return self.__copy__()

    def __reduce__(self) -> Any:
        """It is traced again, since neither a graph nor machine code can be pickled."""
        # Pickle finds a function by its name, which `@jg.model` has given to the decorated one.
        module = sys.modules.get(getattr(self.function, "__module__", ""))
        named: Any = getattr(module, self.name, None)
        return self.built_by(named if undecorated(named) is self.function else None)

    def built_by(
        self, decorated: Callable[..., Model] | None = None
    ) -> tuple[Any, tuple[Any, ...]]:
        """A callable and the arguments with which it gives this model again."""
        call = inspect.BoundArguments(self._signature, self.arguments)
        builder = decorated or functools.partial(Model, self.function)
        return functools.partial(builder, **call.kwargs), call.args

    def __repr__(self) -> str:
        lines = [f"Model {self.name}", *map(_describe, self.program.sites.values())]
        return "\n".join(map(printable, lines))


class Text(str):
    """A string that a prompt or a notebook shows as it is, without quotes."""

    __repr__ = str.__str__

    @classmethod
    def of(cls, lines: Iterable[str]) -> Text:
        return cls("\n".join(map(printable, "\n".join(lines).split("\n"))))


def _describe(site: Site) -> str:
    sizes = (f"{dim}: {n}" if dim else str(n) for n, dim in zip(site.shape, site.dims, strict=True))
    head = f"  {site.name}" + (f"[{', '.join(sizes)}]" if site.shape else "")
    if isinstance(site, Factor | Deterministic):
        return f"{head} ({type(site).__name__.lower()})"
    assert isinstance(site, Parameter | Observation)
    head += f" ~ {type(site.distribution).__name__}"
    if isinstance(site, Parameter):
        return head
    missing = np.isnan(site.value).sum() if isinstance(site.value, np.ndarray) else 0
    state = "not given" if site.value is None else "observed"
    return f"{head} ({state}" + (f", {missing} missing)" if missing else ")")


def model(function: Callable[..., Any]) -> Callable[..., Model]:
    """Make `function` a model: calling it with data then gives a `Model`.

    Called inside another model, it just runs, so that models can be built from parts.
    """

    @functools.wraps(function)
    def bind(*args: Any, **kwargs: Any) -> Model:
        # Cloudpickle may copy this function with its globals, which `recording` would not survive.
        return _called(function, args, kwargs)

    return bind


def _called(function: Callable[..., Any], args: Any, kwargs: Any) -> Model:
    if recording.get(None) is not None:
        return function(*args, **kwargs)
    return Model(function, *args, **kwargs)


def undecorated(value: Any) -> Any:
    """The function that `@jg.model` was given, if `value` is what it returned, and else None."""
    is_decorated = inspect.isfunction(value) and value.__code__ is model(_called).__code__
    return getattr(value, "__wrapped__", None) if is_decorated else None


def from_log_density(fn: Callable[[Any], Any], initial: Any) -> Model:
    """A model with one parameter `x`, whose log density is `fn(x)`. Chains start near `initial`.

    A function in `jax.numpy` is compiled, and works with every method. One that JAX cannot trace,
    such as plain NumPy or SciPy, is called as it is and needs `jg.sample(method="metropolis")`.
    There a NaN counts as an impossible value, and an exception ends the run.
    """
    start = np.atleast_1d(as_array(initial))

    def log_density() -> None:
        factor("log_density", fn(param("x", Flat(), start.shape, initial=start)))

    try:
        traced = Model(log_density)
    except Exception as error:
        obstacle = str(error)
    else:
        # A function that catches its own errors gives a constant when it cannot be traced.
        if not isinstance(traced.program.likelihood[0].value, np.ndarray):
            return traced
        obstacle = "Under JAX its value does not depend on x."
    return Model(BlackBox(fn, start, obstacle))


def require_model(model: Any, caller: str) -> Model:
    if not isinstance(model, Model):
        name = getattr(model, "__name__", "my_model")
        raise ModelError(
            f"jg.{caller} needs a Model, but got {model!r:.60}. Decorate the function with "
            f"@jg.model and call it with its data: jg.{caller}({name}(...))."
        )
    return model
