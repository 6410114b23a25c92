"""Whether a model can predict at a new level of a group.

A new level is drawn from its prior and put after the fitted ones. That is right if the levels are
exchangeable, which shows when the model is traced with a spare level in between: nothing changes.
Otherwise the model mixes levels, and a new one has a meaning only as the next step of a sequence.
"""

from __future__ import annotations

import datetime
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jigo.compiler import nested
from jigo.data import meaning
from jigo.errors import ModelError
from jigo.ir import Deterministic, Levels, Node, Program, nodes_in
from jigo.modelling import SPARE_LEVEL, same
from jigo.prediction.new_data import NewData
from jigo.prediction.probes import Probe, agree_on_overlap, ancestors_of

#: The primitives whose results depend on the order or the number of the elements along an axis.
_MIXING = (
    *("cum", "reduce_", "arg", "scan", "while", "slice", "rev", "conv_", "sort", "fft"),
    *("cholesky", "triangular_solve", "custom_linear_solve", "dot_general"),
)


def new_levels(fitted: Program, program: Program) -> dict[str, list[Any]]:
    """The levels that each group has gained, for those that have gained any."""
    return {
        dim: program.levels[dim][len(known) :]
        for dim, known in fitted.levels.items()
        if len(program.levels.get(dim, ())) > len(known) and dim not in program.conditioned
    }


def check_new_levels(
    data: NewData, probe: Probe, retrace: Callable[[Levels], Probe | None]
) -> set[str]:
    """Refuse new levels that the model cannot place.

    Args:
        probe, retrace: the model on the new rows, and a function that gives it with other levels.

    Returns:
        The derived quantities that summarise the fitted levels, and so must stay as they were.
    """
    before, fitted, program = data.fitted, data.model.program, probe.program
    summaries, extends = set(), data.extends and bool(data.replaced)
    for dim, added in new_levels(fitted, program).items():
        known = fitted.levels[dim]
        spaced = retrace({**program.levels, dim: [*known, SPARE_LEVEL, *added]})
        if spaced is None:
            # It has data for each level, and none for a spare one.
            mixed = [name for name in probe.names if _mixes(program, name, dim)]
        else:
            mixed = _moved_by_spare(probe, spaced.program, dim, len(known))
        if not mixed:
            continue
        longer = data.probe({}, data.model.arguments, {**fitted.levels, dim: program.levels[dim]})
        after = longer or (probe if extends else None)
        obstacle = _obstacle_to_appending(known, added, extends)
        for name in mixed:
            site = fitted.sites.get(name)
            disturbs = after is None or (site and not agree_on_overlap(before[name], after[name]))
            if not disturbs and not obstacle:
                continue
            if isinstance(site, Deterministic) and (dim in site.dims or not site.shape):
                summaries.add(name)
                continue
            cause = "a further level would change the fitted ones" if disturbs else obstacle
            raise ModelError(
                f"The group {dim!r} has the new level {str(added[0])!r:.60}, but '{name}' combines "
                f"its levels, as a cumulative sum, a lag or a sum-to-zero constraint does, and "
                f"{cause}. Fit the model again with rows for the new levels, and their outcomes "
                "missing."
            )
    return summaries


def _moved_by_spare(probe: Probe, spaced: Program, dim: str, place: int) -> list[str]:
    """The sites that change when a level with other values is put in at `place`."""
    values, size = dict(probe.values), len(spaced.levels[dim])
    for site in probe.program.parameters:
        for axis in (k for k, name in enumerate(site.dims) if name == dim):
            spare = np.take(values[site.name], place - 1, axis)
            values[site.name] = np.insert(
                values[site.name], place, spare if site.discrete else 0.6 * spare + 0.3, axis
            )
    other = Probe(spaced, values)

    def without_spare(array: np.ndarray, like: np.ndarray) -> np.ndarray:
        for axis, (n, m) in enumerate(zip(array.shape, like.shape, strict=False)):
            array = np.delete(array, place, axis) if (n, m) == (size, size - 1) else array
        return array

    return [
        name
        for name in probe.shared(other)
        if not same(probe[name], map(without_spare, other[name], probe[name]))
    ]


def _mixes(program: Program, name: str, dim: str) -> bool:
    """Whether the graph of a site works along the levels before it looks them up."""
    size, sources = len(program.levels[dim]), {s.node for s in program.parameters if dim in s.dims}
    for node in ancestors_of(program.sites[name]):
        step = node.step
        inputs = [x for x in nodes_in(step.inputs) if x in sources] if step else []
        if step and inputs and step.name != "gather":
            if step.name.startswith(_MIXING) and not _leaves_levels_apart(node, inputs, size):
                return True
            if step.name.startswith(("custom_jvp", "custom_vjp")) and _mixes_inside(
                step.equation, size
            ):
                return True
            sources.update([node] if size in node.shape else [])
    return False


def _mixes_inside(call: Any, size: int) -> bool:
    """Whether a function with its own derivative, as softmax may be, works along the levels."""
    for equation in nested([call]):
        if equation.primitive.name.startswith(_MIXING) and equation.invars:
            shape = getattr(equation.invars[0].aval, "shape", ())
            if any(shape[k] == size for k in equation.params.get("axes", range(len(shape)))):
                return True
    return False


def _leaves_levels_apart(node: Node, inputs: list[Node], size: int) -> bool:
    """Whether a step picks one element, or works along other axes than that of the levels."""
    assert node.step is not None
    name, options = node.step.name, node.step.equation.params
    if name == "slice":
        return size in node.shape or node.size == 1
    if name == "dot_general":
        pairs = zip(node.step.inputs, options["dimension_numbers"][0], strict=True)
        summed = [x.shape[k] for x, axes in pairs if any(x is y for y in inputs) for k in axes]
        return size not in summed
    axes = options.get("axes", [options["axis"]] if "axis" in options else None)
    return axes is not None and all(inputs[0].shape[k] != size for k in axes)


def _obstacle_to_appending(known: Sequence[Any], added: Sequence[Any], extends: bool) -> str:
    """Why the new levels are not the next steps after the known ones, or "" if they are."""
    places: list[Any] = [meaning(level) for level in [*known, *added]]
    if all(isinstance(x, datetime.datetime) for x in places):
        places = [x.timestamp() for x in places]
    are_times = all(isinstance(x, np.datetime64 | np.timedelta64) for x in places)
    if not are_times and not all(isinstance(x, int | float) for x in places):
        is_next = all(x > max(map(str, known)) for x in map(str, added))
        in_order = is_next or list(map(str, known)) != sorted(map(str, known))
        return "" if extends and in_order else "its label does not say where it belongs among them"
    gaps = np.diff(np.array(places)).astype(float)
    old, new = gaps[: len(known) - 1], gaps[len(known) - 1 :]
    if not old.size or not ((gaps > 0).all() or (gaps < 0).all()):
        return f"it does not come after the last fitted level, {known[-1]}"
    old, new = np.abs(old), np.abs(new)
    # Months differ a little in length, and working days often by a weekend.
    usual = (new >= 0.75 * old.min()) & (new <= 1.25 * np.quantile(old, 0.85))
    if usual.all() or (extends and old.max() > 1.25 * old.min()):
        return ""
    return f"the new levels do not follow the last fitted one, {known[-1]}, step by step"
