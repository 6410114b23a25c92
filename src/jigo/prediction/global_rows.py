"""Models that read a value for each row from outside their arguments, which cannot be replaced."""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np

from jigo.errors import ModelError
from jigo.ir import Deterministic, Observation, Program, require_same_meaning
from jigo.prediction.probes import Probe, calls_back, move_along
from jigo.prediction.replacement import Replacement, recounted


def require_rows_in_arguments(data: Replacement, ignore_position: bool) -> None:
    """Refuse a model that has a value for each row from elsewhere, such as a global array.

    The signs are that it takes no more rows, and that its results do not move with the rows when
    those are put in another order. With `ignore_position` it must take no fewer rows either.
    """
    fitted, rows = data.model.program, data.rows
    sites = [site.name for site in fitted.of(Observation | Deterministic) if rows in site.shape]
    if rows < 2 or not sites or data.opaque:
        return

    def with_rows(order: np.ndarray) -> Program | None:
        return data.attempt(data.old_rows(order), recounted(data.model.arguments, rows, len(order)))

    order, has_callback = np.arange(rows), calls_back(fitted)
    if not has_callback and (doubled := with_rows(np.tile(order, 2))):
        for site in doubled.parameters:
            require_same_meaning(site, data.draw[site.name].shape)
        return
    if moved := None if has_callback else with_rows(np.roll(order, 1)):
        before, after = Probe(fitted, data.draw), Probe(moved, data.draw)
        sites = [name for name in sites if not move_along(before[name], after[name], rows)]
    # One row would be broadcast, and so shows nothing.
    tied = rows == 2 or not with_rows(order[:-1])
    if sites and (tied or (moved and not ignore_position)):
        names = _outer_arrays(data.model.function, rows)
        raise ModelError(
            f"'{sites[0]}' is computed from something that has a value for each of the {rows:,} "
            f"fitted rows but is no argument of the model{f', such as {names}' if names else ''}, "
            "so new rows would get the values of the old ones. Make it an argument, and pass it to "
            "predict. Declare a parameter that has an element for each row along a jg.group, and "
            "index it with the codes."
        )


def _outer_arrays(function: Any, rows: int) -> list[str]:
    """The global and closed-over variables of a function that have this many rows."""
    try:
        outer = inspect.getclosurevars(function)
    except (TypeError, ValueError):
        return []
    variables = {**outer.globals, **outer.nonlocals}
    sizes = {
        n: (len(x),) if type(x) is list else getattr(x, "shape", ()) for n, x in variables.items()
    }
    return [name for name, shape in sizes.items() if type(shape) is tuple and rows in shape]
