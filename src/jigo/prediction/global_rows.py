"""Models that read a value for each row from outside their arguments, which cannot be replaced."""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np

from jigo.errors import ModelError
from jigo.ir import Deterministic, Observation
from jigo.prediction.new_data import NewData, recounted
from jigo.prediction.probes import Probe, has_callback, is_equivariant


def require_rows_in_arguments(data: NewData, ignore_position: bool) -> None:
    """Refuse a model that has a value for each row from elsewhere, such as a global array.

    The signs are that it takes no more rows, and that its results do not move with the rows when
    those are put in another order. With `ignore_position` it must take no fewer rows either.
    """
    fitted, rows = data.model.program, data.rows
    sites = [site.name for site in fitted.of(Observation | Deterministic) if rows in site.shape]
    if rows < 2 or not sites or data.opaque:
        return

    def with_rows(order: np.ndarray) -> Probe | None:
        return data.probe(data.old_rows(order), recounted(data.model.arguments, rows, len(order)))

    order, can_reorder = np.arange(rows), not has_callback(fitted)
    if can_reorder and (doubled := with_rows(np.tile(order, 2))):
        data.require_same_parameters(doubled.program)
        return
    if moved := with_rows(np.roll(order, 1)) if can_reorder else None:
        sites = [x for x in sites if not is_equivariant(data.fitted[x], moved[x], rows)]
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
