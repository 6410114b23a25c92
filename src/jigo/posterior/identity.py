"""What a file says of a model, which is enough to bind it again and to tell it from another."""

from __future__ import annotations

import contextlib
import inspect
import math
import warnings
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

import numpy as np

from jigo.errors import ModelError
from jigo.modelling import terms
from jigo.modelling.black_box import BlackBox
from jigo.modelling.data import Categories, Frame, is_missing
from jigo.modelling.models import Model
from jigo.modelling.sites import Deterministic, Observation, Parameter, Program, Site
from jigo.posterior.outline import Outline
from jigo.posterior.summary import spelt
from jigo.storage import Record, Tree, Unstorable
from jigo.storage.objects import Catalogue, Entry

Draw = Mapping[str, np.ndarray]


def _frame(frame: Frame) -> dict[str, Any]:
    return {"columns": dict(frame.by_name)} if frame.by_name else {"matrix": np.asarray(frame)}


_CATALOGUE = Catalogue(
    {
        "Frame": Entry(
            Frame,
            _frame,
            lambda columns=None, matrix=None: Frame.of(columns) if columns else matrix,
        ),
        "Categorical": Entry(
            Categories, lambda x: {"labels": np.asarray(x), "categories": x.order}, Categories.of
        ),
    }
)


def describe(model: Model, draw: Draw) -> Tree:
    """The record of a model. `draw` is one draw of its parameters."""
    if isinstance(model, Outline):
        return model.record
    recipe = getattr(model, "recipe", None)
    arguments = _arguments(model) if recipe is None else {}
    return {
        "name": str(model.name),
        "description": repr(model),
        "recipe": recipe,
        "arguments": arguments,
        "unstored": [name for name in model.arguments if name not in arguments and recipe is None],
        "variables": _variables(model.program),
        "levels": _levels(model.program),
        "log_densities": _log_densities(model, draw),
    }


def _arguments(model: Model) -> dict[str, Tree]:
    packed = {}
    for name, value in model.arguments.items():
        with contextlib.suppress(Unstorable):
            packed[name] = _CATALOGUE.pack(value)
    return packed


def _variables(program: Program) -> dict[str, Tree]:
    def about(site: Site) -> dict[str, Any]:
        axes = {"shape": list(map(int, site.shape)), "dims": list(site.dims)}
        if isinstance(site, Parameter):
            kind = {"discrete": site.discrete, "event_ndim": site.event_ndim}
            return {"role": "parameter"} | axes | kind
        if isinstance(site, Observation):
            value = site.value if isinstance(site.value, np.ndarray) else None
            return {"role": "observed"} | axes | {"event_ndim": site.event_ndim, "value": value}
        return {"role": "derived"} | axes

    return {str(s.name): about(s) for s in program.of(Parameter | Observation | Deterministic)}


def _levels(program: Program) -> dict[str, list[Any]]:
    """A label of a type that no file can hold is kept as text."""
    return {name: _CATALOGUE.pack(list(labels), spelt) for name, labels in program.levels.items()}


def _log_densities(model: Model, draw: Draw) -> dict[str, float]:
    """Each term of the log density at one draw. It shows changes to code and to global data."""
    if isinstance(model.function, BlackBox):
        return {}
    return {str(name): pair[0] for name, pair in terms.signature(model.program, draw).items()}


def bound(given: Any, record: Tree) -> Model:
    """`given` if it is a Model, and otherwise the model that it makes of the stored arguments."""
    if isinstance(given, Model):
        return given
    if not callable(given) or record["recipe"] is not None:
        wanted = "Give the function that has @jg.model, or a Model."
        remedy = wanted if record["recipe"] is None else "A formula's fit needs none: leave it out."
        raise ModelError(f"model={given!r:.60} is not valid. {remedy}")
    name = getattr(given, "__name__", "my_model")
    if record["unstored"]:
        raise ModelError(
            f"A file cannot hold the arguments {record['unstored']} of this model. Bind the data "
            f"yourself, as for the fit: jg.load(path, model={name}(...))."
        )
    arguments, signature = _CATALOGUE.unpack(record["arguments"]), inspect.signature(given)
    required = {
        key
        for key, parameter in signature.parameters.items()
        if parameter.default is parameter.empty
        and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    }
    if not required <= arguments.keys() <= signature.parameters.keys():
        raise _mismatch(f"it takes {list(signature.parameters)}, and the fit had {list(arguments)}")
    call = inspect.BoundArguments(signature, OrderedDict(arguments))
    model = given(*call.args, **call.kwargs)
    if not isinstance(model, Model):
        raise ModelError(f"{name} does not give a Model. Decorate it with @jg.model.")
    return model


def require_same(model: Model, record: Tree, draw: Draw) -> None:
    """Refuse a model with other variables or data, and warn of one with another density."""
    ours, theirs = (
        {name: about for name, about in variables.items() if about["role"] != "derived"}
        for variables in (_variables(model.program), record["variables"])
    )
    if ours.keys() != theirs.keys():
        raise _mismatch(f"it has the variables {list(ours)}, and the fit had {list(theirs)}")
    for name, about in ours.items():
        for key, value in about.items():
            if not _same(value, stored := theirs[name].get(key)):
                if key == "value":
                    raise _mismatch(f"the observed values of {name!r} differ from the fit's")
                raise _mismatch(f"{name!r} has the {key} {value}, and in the fit had {stored!r}")
    levels = _levels(model.program)
    for name, labels in record["levels"].items():
        if not _same(levels.get(name, labels), labels):
            raise _mismatch(f"the levels of the group {name!r} differ from the fit's")
    if record["arguments"]:
        for name, value in _arguments(model).items():
            if not _same(value, record["arguments"].get(name, value)):
                raise _mismatch(f"its argument {name!r} differs from the fit's")
    now, then = _log_densities(model, draw), record["log_densities"]
    changed = [
        name
        for name in now | then
        if not math.isclose(now.get(name, 0), then.get(name, 0), rel_tol=1e-6, abs_tol=1e-6)
    ]
    if changed and now and then:
        warnings.warn(
            f"The model gives {changed} another density than it did in the fit, so the draws are "
            "not its posterior. Look for a change to its code, or to data that it reads from "
            "outside its arguments.",
            stacklevel=4,
        )


def _mismatch(reason: str) -> ModelError:
    return ModelError(
        f"This is not the model that was fitted: {reason}. Give that model, with the same data or "
        "with none. For new rows, use predict."
    )


def _same(a: Tree, b: Tree) -> bool:
    """Whether two trees are equal, with missing values equal to each other."""
    if isinstance(a, Record) and isinstance(b, Record):
        return a.name == b.name and _same(a.fields, b.fields)
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(_same(a[key], b[key]) for key in a)
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        return len(a) == len(b) and all(map(_same, a, b))
    if isinstance(a, np.ndarray) or isinstance(b, np.ndarray):
        a, b = np.asarray(a), np.asarray(b)
        if a.shape != b.shape or object not in (a.dtype, b.dtype):
            return np.array_equal(a, b, equal_nan={a.dtype.kind, b.dtype.kind} <= set("fcmM"))
        return all(map(_same_item, a.ravel().tolist(), b.ravel().tolist()))
    return _same_item(a, b)


def _same_item(a: Any, b: Any) -> bool:
    if a is b:
        return True
    return is_missing(a) and is_missing(b) if is_missing(a) or is_missing(b) else bool(a == b)
