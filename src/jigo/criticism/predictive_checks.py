"""Predictive checks: the data against data sets simulated from the prior or the posterior."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from jigo.criticism.censoring import Censoring
from jigo.criticism.outcomes import decode_levels, outcome, support_of, thinned
from jigo.distributions import Bernoulli, Categorical, OrderedLogistic, OrderedProbit
from jigo.errors import ModelError
from jigo.ir import (
    Deterministic,
    Draws,
    Observation,
    Program,
    ancestral_sample,
    draw_site,
    in_chunks,
)
from jigo.modelling import Model
from jigo.posterior import Posterior, require_posterior
from jigo.runtime import generator, require_count

if TYPE_CHECKING:
    import pandas as pd

Statistic = Callable[[np.ndarray], Any]
#: By default, the data sets together have about this many values.
_WORK, _FEWEST_SETS, _MOST_SETS = 20_000_000, 200, 1000
_MOST_CATEGORIES = 20


def check(
    source: Posterior | Model,
    name: str | None = None,
    *,
    statistics: Mapping[str, Statistic] | None = None,
    draws: int | None = None,
    seed: int | None = 0,
) -> pd.DataFrame:
    """A row for each statistic: its observed value, and its spread over simulated data sets.

    `p_below` and `p_above` are the shares of the simulations that are at most and at least as
    large as the data. Where one of them is tiny, the model does not reproduce that feature.

    Args:
        source: a Posterior, or a Model to check its prior.
        name: the outcome. It can be left out if the model has only one.
        statistics: functions of a flat data set, by name. The default suits the outcome's kind.
        draws: data sets to simulate, a few at a time. By default 1,000, or 200 for large data.
    """
    model = model_of(source, "jg.check")
    site = outcome(model, name)
    observed = observed_values(site)
    # The usual statistics count codes, and the user's own expect the values of the data.
    read: Any = np.asarray if statistics is None else functools.partial(decode_levels, model)
    statistics = default_statistics(model, site) if statistics is None else statistics
    if not isinstance(statistics, Mapping) or not statistics:
        raise ModelError(
            f"statistics={statistics!r:.60} is not valid. Give a dict of functions by name, such "
            "as {'largest': np.max}."
        )
    if draws is None:
        draws = int(np.clip(_WORK // len(observed), _FEWEST_SETS, _MOST_SETS))
    simulated = replicates(source, site, draws, generator(seed))
    return tabulate(statistics, read(observed), map(read, simulated))


def model_of(source: Any, caller: str) -> Model:
    if isinstance(source, Model):
        return source
    require_posterior(source, caller)
    return source.model


def observed_values(site: Observation) -> np.ndarray:
    """The values that are not missing, end to end."""
    values = np.ravel(np.asarray(site.value))
    return values[~np.isnan(values)]


def categories(site: Observation) -> int:
    """How many categories the outcome has, or 0 if it is a quantity."""
    kinds = Bernoulli | Categorical | OrderedLogistic | OrderedProbit
    if not isinstance(site.distribution, kinds):
        return 0
    return int(support_of(site).limits()[1]) + 1


def default_statistics(model: Model, site: Observation) -> dict[str, Statistic]:
    if count := categories(site):
        sizes = np.bincount(observed_values(site).astype(int), minlength=count)
        shown = [1] if count == 2 else np.sort(np.argsort(-sizes)[:_MOST_CATEGORIES]).tolist()
        labels = getattr(model, "levels", None) or range(count)
        return {f"share of {labels[k]}": functools.partial(_share, k) for k in shown}
    common: dict[str, Statistic] = {"mean": np.mean, "sd": np.std, "skewness": _skewness}
    if support_of(site).discrete or site.distribution.has_point_mass:
        common["share of 0"] = functools.partial(_share, 0)
    return common | {"min": np.min, "max": np.max}


def _share(value: int, values: np.ndarray, axis: int = -1) -> Any:
    return np.mean(values == value, axis)


def _skewness(values: np.ndarray, axis: int = -1) -> Any:
    deviations = values - values.mean(axis, keepdims=True)
    squares = deviations * deviations
    variance, third = squares.mean(axis), (squares * deviations).mean(axis)
    return third / np.where(variance == 0, 1.0, variance) ** 1.5


_VECTORISED = np.mean, np.std, np.min, np.max, _share, _skewness


def _of_each(statistic: Any, sets: np.ndarray) -> Any:
    """The statistic of each row of `sets`, in one call where it takes an axis."""
    if getattr(statistic, "func", statistic) in _VECTORISED:
        return statistic(sets, axis=-1)
    return [statistic(values) for values in sets]


def checked_statistic(label: str, statistic: Statistic, observed: np.ndarray) -> float:
    found = np.asarray(statistic(observed.copy()) if callable(statistic) else None)
    if found.shape or found.dtype.kind not in "biuf" or not np.isfinite(found):
        raise ModelError(
            f"{label} gives {found!r:.60} for the data; expected a function that returns one "
            "finite number, such as np.std."
        )
    return float(found)


def tabulate(
    statistics: Mapping[str, Statistic], observed: np.ndarray, simulated: Iterable[np.ndarray]
) -> pd.DataFrame:
    """`simulated` gives a few data sets at a time, as the rows of an array."""
    import pandas as pd

    found = np.array(
        [
            checked_statistic(f"The statistic {label!r}", f, observed)
            for label, f in statistics.items()
        ]
    )
    # A vague prior may simulate values that overflow.
    with np.errstate(all="ignore"):
        parts = [[_of_each(f, sets) for f in statistics.values()] for sets in simulated]
    values = np.concatenate(parts, axis=1, dtype=float).T
    values[np.isnan(values)] = np.inf
    low, median, high = np.quantile(values, [0.025, 0.5, 0.975], axis=0, method="nearest")
    columns = {"observed": found, "2.5%": low, "50%": median, "97.5%": high}
    tails = {"p_below": (values <= found).mean(0), "p_above": (values >= found).mean(0)}
    return pd.DataFrame(columns | tails, list(statistics))


def replicates(
    source: Posterior | Model, site: Observation, count: int, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """`count` simulated data sets, a few at a time, each in the form of `observed_values`."""
    require_count("draws", count)
    draws = (
        _prior(source, count, rng) if isinstance(source, Model) else thinned(source, count).pooled()
    )
    censoring = Censoring.of(site)
    for values in simulate(site, draws, count, rng):
        yield censoring.apply(values, rng) if censoring else values


def simulate(
    site: Observation, draws: Draws, count: int, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """A data set from the outcome's distribution for each of `count` draws, a few at a time."""
    present = ~np.isnan(np.ravel(np.asarray(site.value)))
    for at, batched in in_chunks(site.distribution, draws, count, math.prod(site.shape)):
        length = at.stop - at.start
        values = draw_site(site, batched, length, rng).reshape(length, -1)
        yield np.asarray(values if present.all() else values[:, present], float)


def _prior(model: Model, count: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Draws of the parameters, without the outcomes and derived values, which may be vast."""
    large = [*model.program.outcomes.values(), *model.program.of(Deterministic)]
    sites = {name: site for name, site in model.program.sites.items() if site not in large}
    return ancestral_sample(Program(sites, model.program.levels), {}, count, rng)
