"""`jg.sample_many`: one fit for each of many data sets, on threads or on an executor."""

from __future__ import annotations

import contextlib
import dis
import inspect
import itertools
import types
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from typing import Any

import numpy as np

from jigo.errors import ModelError
from jigo.inference.sampling import sample
from jigo.methods import config_for
from jigo.modelling import Fingerprint, Model, model, undecorated
from jigo.run import Fit, FitSettings, Job, StoppingRule, TaskRunner, run_fits
from jigo.runtime import available_cores, require_count, whole_seed

Source = Model | Callable[[], Model]

_NOT_SHARED = {"model", "seed", "cores", "executor", "checkpoint", "progress", "options"}


def sample_many(
    models: Mapping[Any, Source] | Iterable[Source],
    executor: Any = None,
    *,
    seed: int | None = None,
    cores: int | None = None,
    **options: Any,
) -> Iterator[Fit]:
    """Run `jg.sample` on each model, and yield a `Fit` for each as it finishes.

    Models are taken only as workers need them, and those that differ only in their data share
    compiled code. Nothing is warned of, and a model that fails ends no other fit: look at each
    fit's `error` and `doubts`.

    Args:
        models: a mapping from keys, or an iterable, whose keys are then 0, 1, 2 and so on. Each
            item is a Model or a function of no arguments that builds one. A function is called
            on a worker, and its failure is one fit's error.
        executor: a `dask.distributed.Client` or a `concurrent.futures` executor. By default the
            fits run on threads of this process.
        seed: each fit's own seed follows from this and from its place among the models.
        cores: how many threads to use. By default, all that this process may run on. With an
            executor it is the number for each fit, by default 1.
        options: those of `jg.sample`, except `checkpoint` and `progress`.
    """
    if not isinstance(models, Iterable) or isinstance(models, str | bytes):
        raise ModelError(
            f"jg.sample_many needs a dict or a list of models, but got {models!r:.60}. For a "
            "single one, use jg.sample."
        )
    root = whole_seed(seed)
    require_count("cores", 1 if cores is None else cores)
    threads = available_cores()
    if executor is None:
        cores = cores or threads
        threads = max(1, min(cores, len(models))) if isinstance(models, Sized) else cores
        cores //= threads
    tasks, settings = TaskRunner(executor, threads), _settings(cores or 1, options)
    return run_fits(_jobs(_without_late_binding(models), root), settings, tasks)


def _settings(cores: int, options: Mapping[str, Any]) -> FitSettings:
    """From options of `jg.sample`, which are checked once, before any fit."""
    for name in _NOT_SHARED & options.keys():
        raise ModelError(f"{name}= is not an option of jg.sample_many. Leave it out.")
    parameters = inspect.signature(sample).parameters
    settings = {name: x.default for name, x in parameters.items() if name not in _NOT_SHARED}
    settings |= options
    require_count("draws", draws := settings.pop("draws"))
    rule = StoppingRule.of(int(draws), settings.pop("target_ess"), settings.pop("max_draws"))
    return FitSettings(config_for(None, rule.most, seed=0, **settings), rule, cores)  # type: ignore[arg-type]


def _without_late_binding(models: Any) -> Any:
    """Refuse functions made in a loop, which all see the last value of the loop's variable.

    Such functions may still differ, as by simulating data, so the first two models are built.
    """
    if type(models) not in (dict, list, tuple) or len(models) < 2:
        return models
    sources = dict(models if isinstance(models, dict) else enumerate(models))
    keys = list(itertools.islice(sources, 2))
    one, other = (undecorated(sources[key]) or sources[key] for key in keys)
    if one is other or not inspect.isfunction(one) or _binding(one) != _binding(other):
        return models
    for key in keys:
        try:
            sources[key] = sources[key]()
        except Exception as error:
            sources[key] = error
    one, other = (sources[key] for key in keys)
    are_models = isinstance(one, Model) and isinstance(other, Model)
    if are_models and not Fingerprint.of(one, points=[]).diff(other):
        raise ModelError(
            f"The functions for {keys[0]!r:.60} and {keys[1]!r:.60} build the same model. Those "
            "that a loop makes all see the last value of its variables. Bind each one's data, as "
            "in functools.partial(my_model, x, y)."
        )
    return sources


def _binding(function: Any) -> list[int]:
    """What is equal for two functions that have the same code and the same variables."""
    if not inspect.isfunction(function):
        return []
    defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    return list(map(id, [function.__code__, *(function.__closure__ or ()), *defaults]))


def _jobs(models: Any, root: int) -> Iterator[Job]:
    is_mapping = isinstance(models, Mapping)
    for place, item in enumerate(models):
        state = np.random.SeedSequence(root, spawn_key=(place,)).generate_state(1, np.uint64)
        job = Job(item if is_mapping else place, int(state[0]) >> 1, item)
        try:
            job = job._replace(source=models[item] if is_mapping else _as_yielded(item))
        except Exception as error:
            job = job._replace(source=error)
        yield job


def _as_yielded(source: Any) -> Any:
    """A function that keeps the values its variables have now, though the generator moves on."""
    if inner := undecorated(source):
        return source if (kept := _as_yielded(inner)) is inner else model(kept)
    if not inspect.isfunction(source) or not source.__closure__:
        return source
    code = source.__code__
    # What it assigns through `nonlocal` has to stay shared.
    assigned = {x.argval for x in dis.get_instructions(code) if x.opname == "STORE_DEREF"}
    cells = dict(zip(code.co_freevars, source.__closure__, strict=True))
    for name in cells.keys() - assigned:
        # A variable that has no value yet stays shared too.
        with contextlib.suppress(ValueError):
            cells[name] = types.CellType(cells[name].cell_contents)
    closure = tuple(cells.values())
    copy = types.FunctionType(code, source.__globals__, None, source.__defaults__, closure)
    copy.__kwdefaults__ = source.__kwdefaults__
    return copy
