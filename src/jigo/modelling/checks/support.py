"""Checking the arguments of distributions, outcomes and initial values against their supports."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jigo.data import first_true, has_nan, position
from jigo.distributions import Distribution
from jigo.errors import ModelError
from jigo.ir import (
    Evaluator,
    Factor,
    Node,
    Observation,
    Parameter,
    Program,
    Value,
    Variable,
    presence,
)
from jigo.modelling.checks.broadcasting import check_pairs
from jigo.modelling.checks.tracer_errors import with_gaps


def check_sites(program: Program, arrays: Mapping[str, np.ndarray]) -> None:
    """Check each distribution's known arguments, and each outcome against its support."""

    def check(values: dict[str, Any]) -> None:
        evaluator = Evaluator(values)
        for site in program.of(Variable):
            distribution = evaluator(site.distribution)
            try:
                distribution.check_known()
            except ModelError as error:
                raise ModelError(f"In '{site.name}', {with_gaps(error, arrays)}") from None
            if isinstance(site, Observation) and isinstance(site.value, np.ndarray):
                _check_support(site, distribution, site.value)
            if isinstance(site, Parameter) and site.initial is not None:
                _check_initial(site, distribution, site.initial)

    nodes = {site.name: site.node for site in program.parameters}
    jax.eval_shape(check, {n: jax.ShapeDtypeStruct(x.shape, x.dtype) for n, x in nodes.items()})
    for site in program.of(Factor):
        check_pairs(site, arrays)
        if has_nan(site.value):
            raise ModelError(
                f"The factor '{site.name}' is NaN{position(first_true(np.isnan(site.value)))}. "
                "Drop the rows where its data are missing."
            )


def _check_initial(site: Parameter, distribution: Distribution, value: Value) -> None:
    subject = f"The initial value of '{site.name}'"
    if isinstance(value, Node):
        raise ModelError(f"{subject} depends on a parameter. Give it known numbers.")
    try:
        spread = np.broadcast_to(value, site.shape)
    except ValueError:
        raise ModelError(
            f"{subject} has shape {value.shape}, but it is declared with shape {site.shape}. "
            "Give one number, or one for each element."
        ) from None
    if (fault := _outside(distribution, spread, np.array(False))) is not None:
        raise ModelError(f"{subject} {fault}. Correct it, or leave initial= out.")


def _check_support(site: Observation, distribution: Distribution, value: np.ndarray) -> None:
    whole, some = presence(site)
    missing, partial = ~whole, some & ~whole
    if partial.any() and not hasattr(distribution, "log_density_with_gaps"):
        raise ModelError(
            f"'{site.name}' is partly missing{position(first_true(partial))}, which "
            f"{type(distribution).__name__} does not allow. Mark the whole row as missing."
        )
    # A row with gaps is judged by the elements that it has, where the family allows that.
    elements = getattr(distribution.support, "element", None)
    fault = _outside(distribution, value, missing)
    if fault is None and partial.any() and elements is not None and not elements.event_ndim:
        fault = _outside(distribution, value, np.isnan(value), elements)
    if fault is not None:
        raise ModelError(
            f"'{site.name}' {fault}. Correct the data, mark such values as missing with NaN, or "
            "choose a distribution that allows them."
        )


def _outside(
    distribution: Distribution, value: np.ndarray, excused: Any, support: Any = None
) -> str | None:
    """In words, the first value that lies outside the support, if there is one."""
    support = support or distribution.support
    events = tuple(range(-support.event_ndim, 0))
    if support.fixed:
        inside = support.contains(value)
    else:
        # Bounds that are parameters are left to the density.
        inside = np.all(np.isfinite(value) & ((value % 1 == 0) | (not support.discrete)), events)
    if isinstance(inside, jax.core.Tracer) or not (bad := ~np.asarray(inside) & ~excused).any():
        return None
    where = first_true(bad)
    found = np.broadcast_to(value, bad.shape + value.shape[value.ndim - len(events) :])[where]
    shown = np.array2string(found, threshold=12) if found.ndim else f"{found:.12g}"
    others = f" ({bad.sum():,} of {bad.size:,} are not)" if bad.sum() > 1 else ""
    return (
        f"is {shown}{position(where)}, but a value of its {type(distribution).__name__} "
        f"distribution must be {support.description}{others}"
    )
