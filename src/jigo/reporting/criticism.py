"""The report's model checks: predictive, residual, calibration, prior and leave-one-out."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from jigo.criticism import (
    Calibration,
    Censoring,
    Frequencies,
    LeftOut,
    calibrate,
    categories,
    cdf_limits,
    conflicts,
    default_statistics,
    leave_one_out,
    name_rows,
    observed_values,
    outcome,
    present_rows,
    replicates,
    restricted,
    subsample,
    support_of,
    tabulate,
)
from jigo.diagnostics import integer_bins, joint_range, padded
from jigo.errors import ModelError, name_some
from jigo.inference import predict_left_out
from jigo.ir import Factor, Observation, depends
from jigo.posterior import Posterior
from jigo.reporting.components import Chart, Finding, KeyFigure, number
from jigo.reporting.residuals import ResidualCharts, residual_charts
from jigo.wording import counted, shortened

_MOST_OUTCOMES, _MOST_ROWS, _MOST_POINTS = 4, 10_000, 1500
_DATA_SETS, _PRIOR_SETS, _BINS = 1000, 200, 30
#: Significance levels: of each predictive statistic, coverage or refitted row, of all residual
#: tests, and of all prior tests. Together they flag about one correct model in twenty.
_CHECK_LEVEL, _RESIDUAL_LEVEL, _PRIOR_LEVEL = 0.003, 0.05, 0.005

#: The findings of checks that pass.
_FIT = Finding(
    "good",
    "Fit to the data",
    ["Data simulated from the fit look like the observed data."],
    "checks",
)
_RESIDUALS = Finding(
    "good",
    "Residuals",
    ["They show no pattern along the predictors, the fitted values, the rows or the groups."],
    "residuals",
)
_PRIORS = Finding("good", "Priors", ["No prior was found to conflict with the data."], "model")
_INFLUENCE = Finding(
    "good",
    "Influential rows",
    ["No row both sways the fit and is at odds with the others."],
    "scores",
)

T = TypeVar("T")


class PredictiveCheck(NamedTuple):
    chart: Chart
    caption: str
    #: Each statistic's name, value, simulated range and tail probability, and whether it is rare.
    rows: list[tuple[str, str, str, str, bool]]
    doubts: list[str]


class CoverageCheck(NamedTuple):
    chart: Chart
    categorical: bool
    #: Each interval's level, coverage and range by chance, and whether it is far outside that.
    rows: list[tuple[str, str, str, bool]]
    note: str
    doubts: list[str]


class LooScores(NamedTuple):
    chart: Chart
    figures: list[KeyFigure]
    #: Messages about outlying rows, and about rows whose score is not reliable.
    doubts: list[str]
    reasons: list[str]


class OutcomeChecks(NamedTuple):
    """The checks of one outcome. One that could not be made is a string that says why."""

    name: str
    prior: str
    simulation: PredictiveCheck | str
    residual_charts: ResidualCharts | str
    coverage: CoverageCheck | str
    scores: LooScores | str


class Criticism(NamedTuple):
    outcomes: list[OutcomeChecks]
    findings: list[Finding]
    note: str


def criticise(post: Posterior) -> Criticism:
    sites = [site for site in post.model.program.outcomes.values() if len(present_rows(site))]
    # Without the model's code, no check can be made, and the reason is given once.
    if isinstance(reason := _attempt(_require_data, post, sites), str):
        return Criticism([], [Finding("none", "Fit to the data", [reason], "checks")], reason)
    checked = sites[:_MOST_OUTCOMES]
    checks = [_check(post, site, 1 / len(checked)) for site in checked]
    findings = [
        _fit_finding(checks),
        _finding(_RESIDUALS, [each.residual_charts for each in checks]),
        _finding(_INFLUENCE, [each.scores for each in checks]),
    ]
    if factor := _likelihood_factor(post, checked):
        reason = (
            f"The factor '{factor}' may hold other rows of the same data, such as censored ones, "
            "so a right model could fail this check. State every row with jg.observe."
        )
        findings = [
            x._replace(level="none", messages=[*x.messages, reason]) if x.level == "warn" else x
            for x in findings
        ]
    findings.insert(2, _prior_finding(post))
    note = ""
    if len(sites) > _MOST_OUTCOMES:
        note = f"Only the first {_MOST_OUTCOMES} of {len(sites):,} outcomes were checked."
        findings.append(Finding("none", "Other outcomes", [note], "checks"))
    return Criticism(checks, findings, note)


def _check(post: Posterior, site: Observation, share: float) -> OutcomeChecks:
    """`share` is this outcome's share of the significance levels (Bonferroni)."""
    left_out: list[LeftOut] = []
    scores = _attempt(_scores, post, site, left_out, share * _CHECK_LEVEL)
    return OutcomeChecks(
        shortened(site.name),
        _attempt(_prior_predictive, post, site),
        _attempt(_predictive_check, post, site, share * _CHECK_LEVEL),
        _attempt(residual_charts, post, site, share * _RESIDUAL_LEVEL),
        _attempt(_coverage, post, site, left_out, share * _CHECK_LEVEL),
        scores,
    )


def _likelihood_factor(post: Posterior, sites: list[Observation]) -> str | None:
    """A factor that depends on all of an outcome's parameters, and so may hold more of its rows."""
    for factor in post.model.program.of(Factor):
        for site in sites:
            bits = depends(site.distribution)
            if bits and depends(factor.value) & bits == bits:
                return factor.name
    return None


def _require_data(post: Posterior, sites: list[Observation]) -> Any:
    return outcome(post.model, sites[0].name if sites else None).distribution


def _attempt(check: Callable[..., T], *arguments: Any) -> T | str:
    try:
        return check(*arguments)
    except ModelError as error:
        return str(error)


def _finding(passed: Finding, results: list[Any]) -> Finding:
    """`passed`, unless a result has doubts, or is the reason why a check could not be made."""
    doubts = [x for each in results for x in getattr(each, "doubts", ())]
    reasons = [x for x in results if isinstance(x, str)]
    reasons += [x for each in results for x in getattr(each, "reasons", ())]
    if not doubts and not reasons:
        return passed
    return passed._replace(level="warn" if doubts else "none", messages=doubts + reasons)


def _fit_finding(checks: list[OutcomeChecks]) -> Finding:
    both = (x for each in checks for x in (each.simulation, each.coverage))
    made = [x for x in both if not isinstance(x, str)]
    reasons = [each.simulation for each in checks if isinstance(each.simulation, str)]
    if not reasons and len(made) < 2 * len(checks):
        passed = "" if any(x.doubts for x in made) else _FIT.messages[0]
        reasons = [f"{passed} Calibration could not be checked.".lstrip()]
    return _finding(_FIT, [*made, *reasons])


def _prior_finding(post: Posterior) -> Finding:
    doubts = [
        f"The data put {shortened(post.labels(x.name)[x.element])} far "
        f"{'above' if x.above else 'below'} what its prior expects, and the prior pulls the "
        "estimate back. Check the units, and widen or move the prior."
        for x in sorted(conflicts(post), key=lambda x: x.p_value)[:3]
        if x.p_value < _PRIOR_LEVEL
    ]
    return _PRIORS._replace(level="warn", messages=doubts) if doubts else _PRIORS


def _prior_predictive(post: Posterior, site: Observation) -> str:
    rng = np.random.default_rng(0)
    observed, few = observed_values(site), subsample(site, 200, rng)
    try:
        values = np.concatenate(list(replicates(post.model, few, _PRIOR_SETS, rng)))
    except ModelError as error:
        return f"The prior of {site.name} could not be simulated. {error}"
    if categories(site):
        label, share = next(iter(default_statistics(post.model, site).items()))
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


def _predictive_check(post: Posterior, whole: Observation, level: float) -> PredictiveCheck:
    rng, rows = np.random.default_rng(0), len(present_rows(whole))
    site = subsample(whole, _MOST_ROWS, rng)
    observed, discrete = observed_values(site), support_of(site).discrete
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

    table = tabulate(default_statistics(post.model, site), observed, counting())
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
    if Censoring.of(site):
        # The estimate ignores the predictors, so a gap could be its fault and not the model's.
        caption += ". They are censored at times estimated from the data, so the residuals decide"
        level = 0
    statistics = [_statistic(k, level, *x) for k, *x in table.itertuples()]
    missed = [row[0] for row in statistics if row[-1]]
    doubt = (
        f"Data simulated from the fit do not reproduce some statistics of {shortened(site.name)}: "
        f"{name_some(missed)}. Look for outliers, a missing predictor, or a family that suits the "
        "outcome better."
    )
    return PredictiveCheck(chart, caption + ".", statistics, [doubt] if missed else [])


def _edges(observed: np.ndarray, simulated: np.ndarray, discrete: bool) -> np.ndarray:
    view = joint_range(observed, simulated)
    if discrete and view[1] < 1e15:
        return integer_bins(view)
    return np.linspace(*padded(view, 0.01), int(np.clip(2 * len(observed) ** 0.5, 5, _BINS)) + 1)


def _statistic(name: str, level: float, *numbers: float) -> tuple[str, str, str, str, bool]:
    value, low, _, high, below, above = numbers
    tail, scale = min(below, above), high - low
    whole = all(float(x).is_integer() for x in (value, low, high))
    shown = [number(x, 10 if whole else scale) for x in (value, low, high)]
    p_value = number(tail, 0.1 if tail >= 0.01 else 0.01) if tail else f"< {1 / _DATA_SETS:g}"
    return name, shown[0], f"{shown[1]} to {shown[2]}", p_value, tail < level


def _coverage(
    post: Posterior, site: Observation, left_out: list[LeftOut], level: float
) -> CoverageCheck:
    found = calibrate(post, site, np.random.default_rng(0), lambda *_: left_out)
    count, total = len(found.pit), len(present_rows(site))
    if found.doubts:
        raise ModelError(found.doubts[0])
    note = f"A random {count:,} of the {total:,} rows were used." if count < total else ""
    categorical = found.probabilities is not None
    shares, confirmed = found.reliability() if categorical else (found.coverage(), np.array(True))
    tail = np.where(confirmed, shares.tail() * len(shares.observed), 1)
    rows = [
        (f"{expected:.0%}", f"{seen:.0%}", f"{low:.0%} to {high:.0%}", p_value < level)
        for expected, seen, low, high, p_value in zip(
            *shares[:2], *shares.null_interval(), tail, strict=True
        )
    ]
    expected, seen = shares.expected[tail.argmin()], shares.observed[tail.argmin()]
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
    return CoverageCheck(chart, categorical, rows, note, [doubt] if tail.min() < level else [])


def _excess(found: Calibration) -> Chart:
    quantiles, excess, half_width = found.excess()
    top = 1.15 * max(half_width.max(), np.abs(excess).max())
    chart = Chart((0, 1), (-top, top), "Calibration of the predicted quantiles")
    chart.band("pale", quantiles, -half_width, half_width).line("reference", [0, 1], 0)
    return chart.line("curve", quantiles, excess).axes(6, 5)


def _reliability(bins: Frequencies) -> Chart:
    chart = Chart((0, 1), (0, 1), "Observed frequency against predicted probability")
    low, high = bins.null_interval()
    chart.segments("bar", bins.expected, low, bins.expected, high)
    chart.line("reference", [0, 1], [0, 1])
    return chart.dots("dot ink", bins.expected, bins.observed).axes(6, 6)


def _scores(post: Posterior, site: Observation, left_out: list[LeftOut], level: float) -> LooScores:
    """PSIS-LOO. Rows that had to be integrated or refitted are appended to `left_out`."""

    def remedy(post: Posterior, site: Observation, bad: Any, suspect: Any) -> list[LeftOut]:
        left_out.extend(predict_left_out(post, site, bad, suspect))
        return left_out

    result = leave_one_out(post, site, remedy=remedy)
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
        KeyFigure("Predictive score", number(result.elpd, 1), f"elpd, ± {number(result.se, 1)}"),
        KeyFigure("Effective parameters", number(result.p_loo, 1), "p_loo"),
        KeyFigure("Not reliable", f"{result.bad_k:,}", remark, result.bad_k > 0),
    ]
    if left_out:
        remark = f"{result.integrated:,} integrated, {result.refitted:,} refitted"
        figures.append(
            KeyFigure("Scored again", f"{result.integrated + result.refitted:,}", remark)
        )
    doubts = []
    if len(odd := _outlying_rows(site, left_out, level / result.rows)):
        doubts.append(
            f"A fit to the other rows all but rules out {name_rows(post, site, odd)}, and changes "
            "much once that is included. Check for errors, or try a family with heavier tails."
        )
    return LooScores(chart, figures, doubts, list(result.doubts[: result.bad_k > 0]))


def _outlying_rows(site: Observation, left_out: list[LeftOut], level: float) -> np.ndarray:
    """The refitted rows that lie in a tail of their prediction with less than this probability."""
    rows = []
    for found in (each for each in left_out if each.refitted):
        # A vector has no tails.
        with contextlib.suppress(ModelError):
            part = restricted(site, found.rows) if site.batch_shape else site
            below, up_to = (x.mean() for x in cdf_limits(part, found.draws))
            rows += [*found.rows] if 2 * min(up_to, 1 - below) < level else []
    return np.array(rows, int)
