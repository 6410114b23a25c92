"""The program from which a fit predicts: its model function, traced again on the new data.

The function is the user's code, so nothing guarantees that it then means what it did in the fit.
Each way in which it could differ is put right or refused: changed globals here, statistics of the
rows in `separability`, new levels in `exchangeability`, and processes in `conditioning`.
"""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np

from jigo.data import has_nan
from jigo.errors import ModelError
from jigo.ir import Program
from jigo.modelling import Model, Statistics, sketch
from jigo.prediction.conditioning import continued, with_evidence, with_fitted_values
from jigo.prediction.exchangeability import check_new_levels
from jigo.prediction.global_rows import require_rows_in_arguments
from jigo.prediction.new_data import NewData
from jigo.prediction.probes import Arrays, Probe
from jigo.prediction.separability import RowSeparation


def program_for(model: Model, data: Mapping[str, Any], draw: Arrays) -> Program:
    """The program with `data` in place of some arguments. `draw` is one draw of the parameters."""
    fitted = model.program
    if not data:
        return with_evidence(fitted, fitted, supplied=False)
    declared = inspect.signature(model.function).parameters
    for name, parameter in declared.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            named = {key: x for key, x in data.items() if key in declared}
            data = {name: {key: x for key, x in data.items() if key not in declared}} | named
    new = NewData(model, data, draw)
    statistics = None if model.rowwise else _retrace(new)
    program = _for_rows(new, statistics) if new.replaced else _for_settings(new)
    # Gaps in an outcome that was left out belong to the fitted rows.
    supplied = new.extends or not new.omitted or any(has_nan(new.new[name]) for name in new.changed)
    return continued(with_evidence(program, fitted if new.extends else None, supplied), fitted)


def sketches(program: Program, draw: Arrays) -> dict[str, list[float]]:
    """A checksum of a few numbers for each site, which changes with its definition or its data."""
    probe, outcomes = Probe(program, draw), program.outcomes
    data = {name: [outcomes[name].value] if name in outcomes else [] for name in probe.names}
    return {name: [x for array in probe[name] + data[name] for x in sketch(array)] for name in data}


def require_same_sketches(program: Program, draw: Arrays, known: Mapping[str, list[float]]) -> None:
    """Refuse a program that was traced again, if it is not the one that gave these `sketches`."""
    for site in program.parameters:
        if site.name not in draw or draw[site.name].shape != site.shape:
            raise _changed_since_the_fit(site.name)
    found = sketches(program, draw)
    for name, old in known.items():
        if len(new := found.get(name, [])) != len(old) or not np.allclose(new, old, 0, 1e-7):
            raise _changed_since_the_fit(name)


def _changed_since_the_fit(name: str) -> ModelError:
    return ModelError(
        f"The model function gives '{name}' other values than it did in the fit. Something that it "
        "reads has changed since, such as a global or closed-over variable, or it draws random "
        "numbers. Restore that, or fit again with it as an argument."
    )


def _retrace(data: NewData) -> Statistics | None:
    """Refuse a model that has changed since the fit. Returns its statistics, if they can be had."""

    def changes(probe: Probe) -> list[str]:
        lost = [name for name in data.fitted.names if name not in probe.program.sites]
        return lost or data.fitted.differences(probe)

    statistics = Statistics(data.rows)
    if (probe := data.probe({}, data.model.arguments, None, statistics)) and not changes(probe):
        return statistics
    try:
        program = data.trace({}, data.model.arguments)
    except Exception as error:
        raise _changed_since_the_fit(data.model.name) from error
    if changed := changes(Probe(program, data.draw)):
        raise _changed_since_the_fit(changed[0])
    return None


def _for_settings(data: NewData) -> Program:
    for name in data.withheld:
        blank = data.blank([name], len(data.old[name]))
        if _used_row_by_row(data, [name]) and not data.probe(blank):
            raise ModelError(
                f"{name}=None, but the model needs {name!r} for each row. Give its values, "
                "or leave it out to predict the fitted rows."
            )
    probe = Probe(data.trace({}), data.draw)
    kept = check_new_levels(data, probe, lambda levels: data.probe({}, None, levels))
    return with_fitted_values(probe.program, data.model.program, kept)


def _for_rows(data: NewData, statistics: Statistics | None) -> Program:
    if _used_row_by_row(data, data.omitted_by_level):
        raise _left_out(data.changed, data.omitted_by_level)
    # An argument that was left out keeps its values if at most their mean or the like is used.
    # Otherwise it is missing, which an outcome may be and a predictor may not.
    needed = _used_row_by_row(data, data.omitted)
    needed = [x for x in needed if needed == [x] or _used_row_by_row(data, [x])]
    for absent in [needed] if needed == data.omitted else [needed, data.omitted]:
        if not data.model.rowwise:
            if program := RowSeparation(data, absent, statistics).program():
                return program
        elif probe := data.probe(data.blank(absent, data.count)):
            return probe.program
    # A fault in the data that were given is reported as such.
    filled = data.resized(needed)
    try:
        data.trace(filled)
    except Exception as error:
        # What NumPy or JAX says of shapes may have a cause that it cannot know.
        if not isinstance(error, ModelError) or error.__cause__:
            require_rows_in_arguments(data, ignore_position=True)
        raise
    culprits = [x for x in needed if not data.probe(filled | data.blank([x], data.count))]
    raise _left_out(data.replaced, culprits or needed)


def _left_out(given: list[str], needed: list[str]) -> ModelError:
    return ModelError(
        f"The new rows have {given} but not {needed}, which the model needs for each row. Pass "
        "every predictor, even one that is as in the fit."
    )


def _used_row_by_row(data: NewData, names: list[str]) -> list[str]:
    """`names` if the order of their rows matters to a prediction, and otherwise none."""
    if not names or not (other := data.probe(data.rolled(names), data.model.arguments)):
        return names
    parameters = {site.name for site in other.program.parameters}
    return names if set(data.fitted.differences(other)) - parameters else []
