"""What a file says of a model, which is enough to bind it again and to tell it from another."""

from __future__ import annotations

import contextlib
import inspect
import warnings
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

import numpy as np

from jigo.data import Categories, Frame, meaning
from jigo.errors import ModelError
from jigo.ir import Deterministic, Observation, Parameter, Program, Site
from jigo.modelling import Fingerprint, Model, argument_digests, level_digest, sketch
from jigo.posterior.model_stub import ModelStub
from jigo.posterior.summary import format_level
from jigo.storage import Catalogue, Codec, Tree, Unstorable

Draw = Mapping[str, np.ndarray]
#: A fit is often opened on another processor, with another BLAS.
_TOLERANCE = 1e-6


def _frame(frame: Frame) -> dict[str, Any]:
    return {"columns": dict(frame.by_name)} if frame.by_name else {"matrix": np.asarray(frame)}


_CATALOGUE = Catalogue(
    {
        "Frame": Codec(
            Frame,
            _frame,
            lambda columns=None, matrix=None: Frame.of(columns) if columns else matrix,
        ),
        "Categorical": Codec(
            Categories, lambda x: {"labels": np.asarray(x), "categories": x.order}, Categories.of
        ),
    }
)


def probe_points(draws: Draw) -> list[Draw] | None:
    """Three of the parameters' draws, at which a fingerprint evaluates the log density."""
    count = next(iter(draws.values())).shape[1]
    places = [(0, 0), (0, count // 2), (-1, -1)] if count else []
    return [{name: x[(*at, ...)] for name, x in draws.items()} for at in places] or None


def describe(model: Model, draws: Draw, known: Mapping[str, Any]) -> Tree:
    """The record of a model. `known` is its fingerprint, if a continuation already has that."""
    if isinstance(model, ModelStub):
        return model.record
    recipe = getattr(model, "recipe", None)
    arguments = _arguments(model) if recipe is None else {}
    if "graph" not in known:
        known = Fingerprint.of(model, probe_points(draws))._asdict()
    return {
        "name": str(model.name),
        "description": repr(model),
        "recipe": recipe,
        "arguments": arguments,
        "unstored": [name for name in model.arguments if name not in arguments and recipe is None],
        "variables": _variables(model.program),
        "levels": _levels(model.program),
        "fingerprint": known,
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
    catalogue = Catalogue(fallback=format_level)
    return {name: catalogue.pack(list(labels)) for name, labels in program.levels.items()}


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


def require_same(model: Model, record: Tree, draw: Draw) -> str:
    """Refuse a model with other variables or data, and warn of one with another density.

    Returns the difference in words if the density's values show it, and otherwise "".
    """
    known = Fingerprint(**record.get("fingerprint") or _version1_fingerprint(record, draw))
    if record["recipe"] is not None:
        # The file's own formula and columns made this model, in whatever way this release has.
        known = known._replace(data={}, releases="")
    if (found := known.diff(model, _TOLERANCE)) and not found.density_only:
        raise _mismatch(f"the draws are of {found.text}")
    if found:
        warnings.warn(
            f"The draws are of {found.text}. This one may have another density, and then they are "
            "not its posterior. Look for a change to its code, or to data that it reads from "
            "outside its arguments.",
            stacklevel=4,
        )
    is_in_order = list(known.shapes) == [
        x.name for x in model.program.parameters + model.program.likelihood
    ]
    by_value = found and is_in_order and known._replace(releases="").diff(model, _TOLERANCE)
    return by_value.text if by_value else ""


def with_stored_levels(model: Model, record: Tree) -> Model:
    """`model` with each group's levels as in the fit, if they differ only in order or spelling."""
    stored = {}
    for name, levels in model.program.levels.items():
        labels = list(record["levels"].get(name, levels))
        if level_digest(labels) != level_digest(levels) and set(map(meaning, labels)) == set(
            map(meaning, levels)
        ):
            stored[name] = labels
    return model.with_levels(stored) if stored else model


def _version1_fingerprint(record: Tree, draw: Draw) -> dict[str, Any]:
    """Such a file has the terms at the last draw, unless its model is a plain Python function."""
    variables, terms = record["variables"], record["log_densities"]
    shapes = {name: tuple(x["shape"]) for name, x in variables.items()}
    outcomes = {name: x["value"] for name, x in variables.items() if x.get("value") is not None}
    names = list(terms) or [*draw, "log_density"]
    return {
        "shapes": {name: shapes.get(name) for name in names},
        "data": argument_digests(_CATALOGUE.unpack(record["arguments"])),
        "points": [draw] if terms else [],
        "terms": np.reshape(list(terms.values()), (-1, len(names), 1)),
        "levels": {name: level_digest(labels) for name, labels in record["levels"].items()},
        "outcomes": {name: sketch(value) for name, value in outcomes.items()},
    }


def _mismatch(reason: str) -> ModelError:
    return ModelError(
        f"This is not the model that was fitted: {reason}. Give that model, with the same data or "
        "with none. For new rows, use predict."
    )
