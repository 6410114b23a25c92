"""Marginal posterior densities, alone or against their priors."""

import contextlib
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from jigo.diagnostics import Limits, integer_bins, plot_range
from jigo.errors import ModelError
from jigo.ir import Deterministic, Parameter, Program, ancestral_sample, depends
from jigo.plots import panels, theme
from jigo.plots.panels import REFERENCE
from jigo.plots.theme import Style
from jigo.posterior import Element, ElementNames, Posterior, select_elements
from jigo.runtime import generator, require_probability

_INTERVAL: Style = {"color": theme.INK, "linewidth": 2.2, "solid_capstyle": "butt"}
_MEDIAN: Style = {"marker": "o", "ms": 4.5, "mfc": "white", "mec": theme.INK, "ls": ""}
_PRIOR_DRAWS, _MOST_VALUES = 20_000, 5_000_000
#: The view reaches towards the prior by at most this many widths of the posterior on each side.
_REACH = 1.25


def density(
    post: Posterior, names: ElementNames = None, *, prob: float = 0.95, limit: int | None = 12
) -> theme.Figure:
    """The marginal posterior of each element, with its median and central interval.

    Args:
        post: The posterior.
        names: Variables, or elements such as "a[0]". By default those of the summary.
        prob: The probability in the interval.
        limit: The most panels. Beyond it, each variable shows its first elements.
    """
    require_probability("prob", prob)
    elements, note = select_elements(post, names, limit)
    figure, grid = panels.grid(len(elements))
    for axes, element in zip(grid, (element.log_if_skewed() for element in elements), strict=True):
        view, discrete = plot_range(element.draws), element.discrete
        panels.draw_marginal(axes, element.draws, discrete, fill=0.2)
        if (finite := element.draws[np.isfinite(element.draws)].astype(float)).size:
            tails = [(1 - prob) / 2, 0.5, (1 + prob) / 2]
            low, median, high = np.quantile(finite, tails, method="inverted_cdf")
            axes.plot(np.clip([low, high], *view), [0, 0], clip_on=False, zorder=3, **_INTERVAL)
            axes.plot(median, 0, clip_on=False, zorder=4, **_MEDIAN)
        panels.title(axes, element.label)
        panels.density_axes(axes, view, discrete)
        panels.remark_hidden(axes, element.draws, view)
    entries = [
        (theme.line(**_MEDIAN), "median"),
        (theme.line(**_INTERVAL), f"{100 * prob:g}% interval"),
    ]
    return panels.footer(figure, entries, note)


def prior_posterior(
    post: Posterior, names: ElementNames = None, *, limit: int | None = 12, seed: int | None = 0
) -> theme.Figure:
    """Each element's posterior over its marginal prior, on one scale of density.

    The view follows the posterior, so a vague prior is a low, level line. An element whose prior
    is improper, or depends on one that is, has none drawn. `jg.factor` terms count as likelihood.
    The arguments are those of `density`; `seed` is for priors that have to be simulated.
    """
    elements, note = select_elements(post, names, limit)
    size = sum(post[name][0, 0].size for name in post.parameters)
    count = int(np.clip(_MOST_VALUES // size, 500, _PRIOR_DRAWS))
    program = post.model.program
    priors = _prior_draws(program, {e.name for e in elements}, count, seed)
    figure, grid = panels.grid(len(elements))
    for axes, element in zip(grid, elements, strict=True):
        view, discrete = plot_range(element.draws), element.discrete
        panels.draw_marginal(axes, element.draws, discrete, fill=0.2)
        site, prior = program.sites[element.name], priors.get(element.name)
        if prior is not None or _has_marginal_density(site):
            prior = None if prior is None else prior.reshape(count, -1)[:, element.index]
            low, high = _limits(site) if prior is None else plot_range(prior)
            reach = _REACH * (view[1] - view[0]) + discrete
            view = np.clip(low, view[0] - reach, view[0]), np.clip(high, view[1], view[1] + reach)
            peak = axes.dataLim.y1
            if _has_marginal_density(site):
                _draw_density(axes, site, element, view)
            elif prior is not None:
                panels.draw_marginal(axes, prior, discrete, **REFERENCE)
            if peak > 0:
                # A prior that is infinite at a bound runs off the top.
                axes.dataLim.y1 = min(axes.dataLim.y1, 1.7 * peak)
        else:
            needed = _with_ancestors(program, {element.name})
            proper = all(s.distribution.proper for s in program.parameters if s.name in needed)
            panels.remark(axes, "prior cannot be simulated" if proper else "improper prior")
        panels.title(axes, element.label)
        panels.density_axes(axes, view, discrete)
    entries = [(theme.line(**REFERENCE), "prior"), (theme.line(color=theme.BLUE), "posterior")]
    return panels.footer(figure, entries, note)


def _has_marginal_density(site: Any) -> bool:
    """Whether the prior is proper and depends on no parameter, so it need not be simulated."""
    if not isinstance(site, Parameter) or site.event_ndim:
        return False
    return site.distribution.proper and not depends(site.distribution)


def _limits(site: Any) -> Limits:
    low, high = site.distribution.support.limits()
    return np.min(low), np.max(high)


def _draw_density(axes: Axes, site: Any, element: Element, view: Limits) -> None:
    discrete = element.discrete
    x = np.floor(integer_bins(view)[1:]) if discrete else np.linspace(*view, 257)
    log_density = site.distribution.log_prob(x.reshape(-1, *[1] * len(site.shape)))
    y = np.broadcast_to(log_density, (len(x), *site.shape)).reshape(len(x), -1)[:, element.index]
    y = np.exp(np.minimum(y, 700))
    if discrete:
        x, y = np.repeat(integer_bins(view), 2), np.pad(np.repeat(y, 2), 1)
    axes.plot(x, y, **REFERENCE)


def _parents(program: Program, site: Parameter | Deterministic) -> set[str]:
    bits = depends(site.distribution if isinstance(site, Parameter) else site.value)
    return {other.name for other in program.parameters if other.node.depends & bits}


def _with_ancestors(program: Program, names: set[str]) -> set[str]:
    """`names` and their ancestors."""
    for site in reversed(program.of(Parameter | Deterministic)):
        if site.name in names:
            names = names | _parents(program, site)
    return names


def _prior_draws(
    program: Program, names: set[str], count: int, seed: int | None
) -> dict[str, np.ndarray]:
    """Prior draws of `names` and their ancestors, without those that cannot be simulated."""
    draws: dict[str, np.ndarray] = {}
    names, rng = _with_ancestors(program, names), generator(seed)
    for site in program.of(Parameter | Deterministic):
        if site.name in names and _parents(program, site) <= draws.keys():
            part = Program({n: program.sites[n] for n in [*draws, site.name]}, program.levels)
            with contextlib.suppress(ModelError):
                draws = ancestral_sample(part, draws, count, rng)
    return draws
