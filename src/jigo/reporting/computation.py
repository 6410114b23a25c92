"""The report's convergence diagnostics and trace plots."""

from __future__ import annotations

import contextlib
from typing import NamedTuple

import numpy as np

from jigo.diagnostics import LARGEST_RELIABLE_K, finite_range, padded
from jigo.errors import ModelError
from jigo.posterior import Posterior, limits, verdict
from jigo.reporting.components import Chart, Finding, KeyFigure, number
from jigo.wording import shortened

_TRACES, _POINTS, _CHAINS = 4, 300, 4


class Computation(NamedTuple):
    finding: Finding
    figures: list[KeyFigure]
    traces: list[Chart]
    diverged: bool = False


def computation(post: Posterior) -> Computation:
    doubts, approximate = verdict(post), post.approximate
    passed = "The chains agree with one another, and hold enough effective draws."
    if approximate:
        passed = "The Gaussian approximation passed its check against the exact density."
    elif post.chains == 1:
        passed = "The halves of the chain agree. Several chains would be a stronger test."
    finding = Finding("bad" if doubts else "good", "Computation", doubts or [passed], "computation")
    if approximate:
        return Computation(finding, _approximation_figures(post, bool(doubts)), [])

    # A discrete parameter may be nearly constant, which makes its diagnostics noise.
    names = [name for name in post.parameters if doubts or post[name].dtype.kind == "f"]
    names = names or post.parameters
    r_hat, bulk, tail = np.hstack([np.array(post.diagnostics(name)) for name in names])
    largest, enough = limits(post, sum(post[name][0, 0].size for name in post.parameters))
    worst = np.fmax.reduce(r_hat)
    figures = [
        KeyFigure(
            "Largest R-hat", number(worst, 0.01), f"up to {largest:.4g} passes", worst > largest
        )
    ]
    for part, size in ("bulk", np.fmin.reduce(bulk)), ("tail", np.fmin.reduce(tail)):
        label = f"Smallest {part} ESS"
        figures.append(
            KeyFigure(label, number(size, 1, 1), f"{enough:,} are wanted", size < enough)
        )
    diverged = np.nonzero(post.stats.get("diverging", np.zeros((1, 1))))[1]
    if "diverging" in post.stats:
        figures.append(
            KeyFigure("Divergences", f"{len(diverged):,}", "none are wanted", diverged.size > 0)
        )
    figures += _approximation_figures(post, bool(doubts))
    # Particles have no order, so they have no path to draw.
    traces = _traces(post, names, diverged) if post.is_mcmc else []
    figures = [each._replace(doubtful=each.doubtful and bool(doubts)) for each in figures]
    return Computation(finding, figures, traces, diverged.size > 0)


def _approximation_figures(post: Posterior, doubted: bool) -> list[KeyFigure]:
    figures = []
    if (k := getattr(post, "pareto_k", None)) is not None:
        remark = f"up to {LARGEST_RELIABLE_K} is reliable"
        figures.append(
            KeyFigure("Pareto k", number(k, 0.1), remark, doubted and k > LARGEST_RELIABLE_K)
        )
    if (elbo := getattr(post, "elbo", None)) is not None:
        figures.append(KeyFigure("ELBO", number(elbo[-1], 1), "a lower bound on the log evidence"))
    # Improper priors leave the evidence undefined.
    with contextlib.suppress(ModelError):
        if (evidence := getattr(post, "log_evidence", None)) is not None:
            figures.append(KeyFigure("Log evidence", number(evidence, 1), "higher is better"))
    return figures


def _traces(post: Posterior, names: list[str], diverged: np.ndarray) -> list[Chart]:
    """Traces of the element with the smallest bulk ESS in each of the worst variables."""
    slowest = []
    for name in names:
        if (sizes := post.diagnostics(name).ess_bulk).size:
            k = int(np.argmin(np.nan_to_num(sizes, nan=np.inf)))
            stuck = 0 if post[name].dtype.kind == "f" else np.inf
            slowest.append((np.nan_to_num(sizes[k], nan=stuck), name, k))
    charts = []
    for _, name, k in sorted(slowest)[:_TRACES]:
        draws = post.flat(name)[:_CHAINS, :, k].astype(float)
        view = padded(finite_range(draws))
        chart = Chart((0, max(post.draws - 1, 1)), view, shortened(post.labels(name)[k]))
        at = np.unique(np.linspace(0, post.draws - 1, _POINTS).astype(int))
        for chain, path in enumerate(draws):
            chart.line(f"chain chain{chain}", at, path[at])
        at = np.unique(diverged * _POINTS // post.draws) * post.draws / _POINTS
        chart.segments("alarm", at, view[0], at, view[0] + 0.07 * (view[1] - view[0]))
        charts.append(chart.axes(5, 4, whole=True))
    return charts
