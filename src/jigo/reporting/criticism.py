"""The model against the data: simulated data sets, calibration and leave-one-out."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from jigo.errors import ModelError, name_some
from jigo.modelling.sites import Observation
from jigo.plots.smoothing import bar_edges, padded, span
from jigo.posterior import Posterior
from jigo.posterior.calibration import Calibration, Frequencies, calibrate
from jigo.posterior.loo import leave_one_out
from jigo.posterior.outcomes import at_most, outcome, present_rows
from jigo.posterior.predictive import (
    categories,
    observed_values,
    replicates,
    tabulate,
    usual_statistics,
)
from jigo.reporting.charts import Chart
from jigo.reporting.computation import Figure
from jigo.reporting.wording import Finding, counted, number, shortened

_MOST_OUTCOMES, _MOST_ROWS, _MOST_POINTS = 4, 10_000, 1500
_DATA_SETS, _PRIOR_SETS, _BINS = 1000, 200, 30
#: The tail probability that counts as a misfit. It is small because several statistics are tried.
_RARE = 0.005
#: Beyond this share of unreliable rows, leave-one-out predictions say little about calibration.
_MOST_UNRELIABLE = 0.2

T = TypeVar("T")


class Simulation(NamedTuple):
    chart: Chart
    caption: str
    #: Each statistic's name, value, simulated range and tail probability, and whether it is rare.
    rows: list[tuple[str, str, str, str, bool]]


class Coverage(NamedTuple):
    chart: Chart
    categorical: bool
    #: Each interval's level, coverage and range by chance, and whether it is far outside that.
    rows: list[tuple[str, str, str, bool]]
    note: str
    doubts: list[str]


class Scores(NamedTuple):
    chart: Chart
    figures: list[Figure]
    doubts: tuple[str, ...]


class Checks(NamedTuple):
    """Of one outcome. A check that could not be made is the reason why."""

    name: str
    prior: str
    simulation: Simulation | str
    coverage: Coverage | str
    scores: Scores | str


class Criticism(NamedTuple):
    outcomes: list[Checks]
    findings: list[Finding]
    note: str


def criticise(post: Posterior) -> Criticism:
    sites = [site for site in post.model.program.outcomes.values() if len(present_rows(site))]
    # Without the model's code, no check can be made, and the reason is given once.
    if isinstance(reason := _attempt(_require_data, post, sites), str):
        return Criticism([], [Finding("none", "Fit to the data", [reason], "checks")], reason)
    checks = [
        Checks(
            shortened(site.name),
            _attempt(_prior, post, site),
            *(_attempt(check, post, site) for check in (_simulation, _coverage, _scores)),  # type: ignore[arg-type]
        )
        for site in sites[:_MOST_OUTCOMES]
    ]
    findings = [_fit(checks), _influence(checks)]
    note = ""
    if len(sites) > _MOST_OUTCOMES:
        note = f"Only the first {_MOST_OUTCOMES} of {len(sites):,} outcomes were checked."
        findings.append(Finding("none", "Other outcomes", [note], "checks"))
    return Criticism(checks, findings, note)


def _require_data(post: Posterior, sites: list[Observation]) -> Any:
    return outcome(post.model, sites[0].name if sites else None).distribution


def _attempt(check: Callable[..., T], *arguments: Any) -> T | str:
    try:
        return check(*arguments)
    except ModelError as error:
        return str(error)


def _fit(checks: list[Checks]) -> Finding:
    doubts = []
    for name, _, simulation, coverage, _ in checks:
        rows = [] if isinstance(simulation, str) else simulation.rows
        if missed := [row[0] for row in rows if row[-1]]:
            doubts.append(
                f"Data simulated from the fit do not reproduce some statistics of {name}: "
                f"{name_some(missed)}. Look for outliers, a missing predictor, or a family that "
                "suits the outcome better."
            )
        doubts += [] if isinstance(coverage, str) else coverage.doubts
    reasons = [each.simulation for each in checks if isinstance(each.simulation, str)]
    praise = "Data simulated from the fit look like the observed data."
    if not reasons and any(isinstance(each.coverage, str) for each in checks):
        reasons = [f"{'' if doubts else praise} Calibration could not be checked.".lstrip()]
    return _finding("Fit to the data", doubts, reasons, praise, "checks")


def _influence(checks: list[Checks]) -> Finding:
    doubts = [x for each in checks if not isinstance(each.scores, str) for x in each.scores.doubts]
    reasons = [each.scores for each in checks if isinstance(each.scores, str)]
    return _finding("Influential rows", doubts, reasons, "No single row sways the fit.", "scores")


def _finding(
    title: str, doubts: list[str], reasons: list[str], praise: str, anchor: str
) -> Finding:
    level: Any = "warn" if doubts else "none" if reasons else "good"
    return Finding(level, title, doubts + reasons or [praise], anchor)


def _prior(post: Posterior, site: Observation) -> str:
    rng = np.random.default_rng(0)
    observed, few = observed_values(site), at_most(site, 200, rng)
    try:
        values = np.concatenate(list(replicates(post.model, few, _PRIOR_SETS, rng)))
    except ModelError as error:
        return f"The prior of {site.name} could not be simulated. {error}"
    if categories(site):
        label, share = next(iter(usual_statistics(post.model, site).items()))
        low, high = np.quantile([share(each) for each in values], [0.025, 0.975])
        return (
            f"Before seeing data, the model gives 95% probability to a {label} in {site.name} "
            f"between {low:.0%} and {high:.0%}. In the data it is {share(observed):.0%}."
        )
    low, high = np.quantile(values, [0.025, 0.975], method="nearest")
    return (
        f"Before seeing data, the model puts 95% of the values of {site.name} between "
        f"{number(low)} and {number(high)}. The data run from {number(observed.min())} to "
        f"{number(observed.max())}."
    )


def _simulation(post: Posterior, whole: Observation) -> Simulation:
    rng, rows = np.random.default_rng(0), len(present_rows(whole))
    site = at_most(whole, _MOST_ROWS, rng)
    observed, discrete = observed_values(site), site.distribution.support.discrete
    edges = np.empty(0)
    counts: list[np.ndarray] = []

    def counting() -> Any:
        nonlocal edges
        for chunk in replicates(post, site, _DATA_SETS, rng):
            if not edges.size:
                edges = _edges(observed, chunk[: max(10, 2000 // len(observed))], discrete)
            wanted = chunk[: _DATA_SETS // 4 - len(counts)]
            counts.extend(np.histogram(values, edges)[0] for values in wanted)
            yield chunk

    table = tabulate(usual_statistics(post.model, site), observed, counting())
    seen = np.histogram(observed, edges)[0]
    low, high = np.quantile(counts, [0.025, 0.975], axis=0)
    top = 1.06 * max(high.max(), seen.max(), 1)
    chart = Chart((edges[0], edges[-1]), (0, top), f"Observed and simulated {site.name}")
    middles, half = (edges[1:] + edges[:-1]) / 2, min(0.42, len(seen) / 16) * (edges[1] - edges[0])
    for middle, bottom, ceiling in zip(middles, low, high, strict=True):
        chart.band("pale", [middle - half, middle + half], bottom, ceiling)
    chart.dots("dot ink", middles, seen).axes(7, 4, whole=discrete)
    if (levels := getattr(post.model, "levels", None)) and len(seen) == len(levels) <= 5:
        places = np.round(100 * (np.arange(len(seen)) + 0.5) / len(seen), 2)
        chart.x_ticks = [
            (x, shortened(str(k), 40 // len(seen))) for x, k in zip(places, levels, strict=True)
        ]
    caption = f"{_DATA_SETS:,} data sets were simulated from the fit"
    if site is not whole:
        caption += f", at a random {_MOST_ROWS:,} of the {rows:,} rows"
    if hidden := len(observed) - seen.sum():
        caption += f". The chart leaves out {counted(hidden, 'extreme value')} of the data"
    return Simulation(chart, caption + ".", [_statistic(k, *x) for k, *x in table.itertuples()])


def _edges(observed: np.ndarray, simulated: np.ndarray, discrete: bool) -> np.ndarray:
    ends = *span(observed), *span(simulated)
    view = min(ends), max(ends)
    if discrete and view[1] < 1e15:
        return bar_edges(view)
    return np.linspace(*padded(view, 0.01), int(np.clip(2 * len(observed) ** 0.5, 5, _BINS)) + 1)


def _statistic(name: str, *numbers: float) -> tuple[str, str, str, str, bool]:
    value, low, _, high, below, above = numbers
    tail, scale = min(below, above), high - low
    whole = all(float(x).is_integer() for x in (value, low, high))
    shown = [number(x, 10 if whole else scale) for x in (value, low, high)]
    chance = number(tail, 0.1 if tail >= 0.01 else 0.01) if tail else f"< {1 / _DATA_SETS:g}"
    return name, shown[0], f"{shown[1]} to {shown[2]}", chance, tail < _RARE


def _coverage(post: Posterior, site: Observation) -> Coverage:
    found = calibrate(post, site, np.random.default_rng(0))
    count, total = len(found.pit), len(present_rows(site))
    if found.unreliable > _MOST_UNRELIABLE * count:
        raise ModelError(
            f"The predictions of {found.unreliable:,} of {count:,} left-out rows are not reliable."
        )
    note = f"A random {count:,} of the {total:,} rows were used." if count < total else ""
    categorical = found.probabilities is not None
    shares, confirmed = found.reliability() if categorical else (found.coverage(), np.array(True))
    tail = np.where(confirmed, shares.tail() * len(shares.seen), 1)
    rows = [
        (f"{expected:.0%}", f"{seen:.0%}", f"{low:.0%} to {high:.0%}", chance < _RARE)
        for expected, seen, low, high, chance in zip(
            *shares[:2], *shares.by_chance(), tail, strict=True
        )
    ]
    expected, seen = shares.expected[tail.argmin()], shares.seen[tail.argmin()]
    if categorical:
        doubt = (
            f"Where the fit gives a value of {site.name} a probability near {expected:.0%}, it "
            f"occurs in {seen:.0%} of the rows. Look for a missing curve or interaction."
        )
    else:
        doubt = (
            f"The {expected:.0%} predictive intervals of {site.name} hold {seen:.0%} of the rows, "
            f"so they are too {'wide' if seen > expected else 'narrow'}. Try a family with other "
            "tails or another spread."
        )
    chart = _reliability(shares) if categorical else _excess(found)
    return Coverage(chart, categorical, rows, note, [doubt] if tail.min() < _RARE else [])


def _excess(found: Calibration) -> Chart:
    quantiles, excess, reach = found.excess()
    top = 1.15 * max(reach.max(), np.abs(excess).max())
    chart = Chart((0, 1), (-top, top), "Calibration of the predicted quantiles")
    chart.band("pale", quantiles, -reach, reach).line("reference", [0, 1], 0)
    return chart.line("curve", quantiles, excess).axes(6, 5)


def _reliability(bins: Frequencies) -> Chart:
    chart = Chart((0, 1), (0, 1), "Observed frequency against predicted probability")
    low, high = bins.by_chance()
    chart.segments("bar", bins.expected, low, bins.expected, high)
    chart.line("reference", [0, 1], [0, 1])
    return chart.dots("dot ink", bins.expected, bins.seen).axes(6, 6)


def _scores(post: Posterior, site: Observation) -> Scores:
    result = leave_one_out(post, site)
    k, rows = result.pareto_k.ravel(), present_rows(site)
    if len(rows) > _MOST_POINTS:
        even = rows[np.linspace(0, len(rows) - 1, _MOST_POINTS).astype(int)]
        worst = np.argsort(-k[rows])[: np.clip(result.bad_k, 5, _MOST_POINTS)]
        rows = np.union1d(even, rows[worst])
    finite = k[np.isfinite(k)]
    view = padded((max(finite.min(initial=0), -0.5), min(finite.max(initial=0.9), 3)))
    chart = Chart(padded((0, max(len(k) - 1, 1)), 0.01), view, "Pareto k of each row")
    good, bad = rows[k[rows] <= result.good_k], rows[k[rows] > result.good_k]
    chart.line("reference", chart.x, result.good_k)
    chart.dots("speck", good, k[good]).dots("dot flagged", bad, k[bad]).axes(6, 5, whole=True)
    remark = f"of {counted(result.rows, 'row')}, with k over {result.good_k:.2g}"
    figures = [
        Figure(
            "Predictive score",
            number(result.elpd, 1),
            f"elpd, ± {number(result.se, 1)}",
        ),
        Figure("Effective parameters", number(result.p_loo, 1), "p_loo"),
        Figure("Influential rows", f"{result.bad_k:,}", remark, result.bad_k > 0),
    ]
    return Scores(chart, figures, result.doubts[: result.bad_k > 0])
