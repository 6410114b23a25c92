"""The program from which a fit predicts: its model function, traced again on the new data.

The function is the user's code, so nothing guarantees that it then means what it did in the fit.
Each way in which it could differ is put right or refused: changed globals here, statistics of the
rows in `separability`, new levels in `exchangeability`, and processes in `continuation`.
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
from jigo.prediction.probes import Arrays, Probe
from jigo.prediction.replacement import Replacement, resized
from jigo.prediction.separability import Separation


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
    new = Replacement(model, data, draw)
    probe = Probe(fitted, draw)
    statistics = None if model.rowwise else _retrace(new, probe)
    program = _for_rows(new, probe, statistics) if new.replaced else _for_settings(new, probe)
    # Gaps in an outcome that was left out belong to the fitted rows.
    supplied = new.extends or not new.stale or any(has_nan(new.new[name]) for name in new.changed)
    return continued(with_evidence(program, fitted if new.extends else None, supplied), fitted)


def sketches(program: Program, draw: Arrays) -> dict[str, list[float]]:
    """A few numbers for each site, which change with its definition or its data."""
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


def _retrace(data: Replacement, fitted: Probe) -> Statistics | None:
    """Refuse a model that has changed since the fit. Returns its statistics, if they show."""

    def changes(program: Program) -> list[str]:
        lost = [name for name in fitted.names if name not in program.sites]
        return lost or fitted.differences(Probe(program, data.draw))

    statistics = Statistics(data.rows)
    if (program := data.attempt({}, data.model.arguments, None, statistics)) and not changes(
        program
    ):
        return statistics
    try:
        program = data.trace({}, data.model.arguments)
    except Exception as error:
        raise _changed_since_the_fit(data.model.name) from error
    if changed := changes(program):
        raise _changed_since_the_fit(changed[0])
    return None


def _for_settings(data: Replacement, fitted: Probe) -> Program:
    for name in data.withheld:
        blank = data.blank([name], len(data.old[name]))
        if _used_row_by_row(data, fitted, [name]) and not data.attempt(blank):
            raise ModelError(
                f"{name}=None, but the model needs {name!r} for each row. Give its values, "
                "or leave it out to predict the fitted rows."
            )
    program = data.trace({})
    kept = check_new_levels(
        fitted.program,
        program,
        data.draw,
        lambda levels: data.attempt({}, None, levels),
        lambda levels: data.attempt({}, data.model.arguments, levels),
        extends=False,
    )
    return with_fitted_values(program, fitted.program, kept)


def _for_rows(data: Replacement, fitted: Probe, statistics: Statistics | None) -> Program:
    if _used_row_by_row(data, fitted, data.stale_by_level):
        raise _left_out(data.changed, data.stale_by_level)
    # An argument that was left out keeps its values if at most their mean or the like is used.
    # Otherwise it is missing, which an outcome may be and a predictor may not.
    needed = _used_row_by_row(data, fitted, data.stale)
    needed = [x for x in needed if needed == [x] or _used_row_by_row(data, fitted, [x])]
    for absent in [needed] if needed == data.stale else [needed, data.stale]:
        if data.model.rowwise:
            program = data.attempt(data.blank(absent, data.count))
        else:
            program = Separation(data, absent, statistics).program()
        if program:
            return program
    # A fault in the data that were given is reported as such.
    filled = {name: resized(data.old[name], data.count) for name in needed}
    try:
        data.trace(filled)
    except Exception as error:
        # What NumPy or JAX says of shapes may have a cause that it cannot know.
        if not isinstance(error, ModelError) or error.__cause__:
            require_rows_in_arguments(data, ignore_position=True)
        raise
    culprits = [x for x in needed if not data.attempt(filled | data.blank([x], data.count))]
    raise _left_out(data.replaced, culprits or needed)


def _left_out(given: list[str], needed: list[str]) -> ModelError:
    return ModelError(
        f"The new rows have {given} but not {needed}, which the model needs for each row. Pass "
        "every predictor, even one that is as in the fit."
    )


def _used_row_by_row(data: Replacement, fitted: Probe, names: list[str]) -> list[str]:
    """`names` if the order of their rows matters to a prediction, and otherwise none."""
    if not names:
        return []
    shuffled = {name: np.roll(data.old[name], 1, axis=0) for name in names}
    other = data.attempt(shuffled, data.model.arguments)
    if other is None:
        return names
    parameters = {site.name for site in other.parameters}
    return names if set(fitted.differences(Probe(other, data.draw))) - parameters else []
