"""`Model`: a model function with its data bound."""

from __future__ import annotations

import copy
import functools
import inspect
import pkgutil
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from jigo.compiler import Runner
from jigo.data import as_array, convert, require_same_row_order
from jigo.errors import ModelError
from jigo.ir import (
    Levels,
    Program,
    ancestral_sample,
    compile_joint,
    require_room,
)
from jigo.modelling.alignment import with_aligned_levels
from jigo.modelling.black_box import BlackBox
from jigo.modelling.checks.dynamic_indices import check_indices
from jigo.modelling.description import Text, describe
from jigo.modelling.pickling import decorated_by_name
from jigo.modelling.row_statistics import Statistics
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
        require_same_row_order(given)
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
        return trace_model(self.function, call, fitted, levels, statistics)

    def retraced(self, arguments: dict[str, Any]) -> Program:
        """The program of a fit with these arguments, and with the levels of this one first."""
        return self._trace(arguments, self.program.levels)

    def with_levels(self, levels: Levels) -> Model:
        """This model with the levels of its groups in the given order, as a saved fit had them."""
        other = copy.copy(self)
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
        joint = self.cache.get(compile_joint, lambda: Runner(compile_joint(self.program)))
        with self._lock:
            for place, array in zip(joint.inputs, arrays, strict=True):
                place[...] = array
            return float(joint()[0])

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
        return self.built_by(decorated_by_name(self.function))

    def built_by(
        self, decorated: Callable[..., Model] | None = None
    ) -> tuple[Any, tuple[Any, ...]]:
        """A callable and the arguments with which it gives this model again."""
        call = inspect.BoundArguments(self._signature, self.arguments)
        builder = decorated or functools.partial(Model, self.function)
        return functools.partial(builder, **call.kwargs), call.args

    def __repr__(self) -> str:
        return describe(self.name, self.program)
