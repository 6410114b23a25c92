"""The table of estimates, and its forms for a terminal and a notebook."""

from __future__ import annotations

import html
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jigo.modelling.sites import Site
from jigo.posterior.diagnostics import Diagnostics, mcse

if TYPE_CHECKING:
    import pandas as pd

LARGEST_DERIVED = 100
PREVIEW = 10
_BLOCK = 256


def labels(site: Site, levels: Mapping[str, Sequence[Any]]) -> list[str]:
    if not site.shape:
        return [site.name]
    axes = [levels[dim] if dim else range(n) for n, dim in zip(site.shape, site.dims, strict=True)]
    return [f"{site.name}[{', '.join(map(str, at))}]" for at in itertools.product(*axes)]


def _estimates(draws: np.ndarray, tails: np.ndarray) -> np.ndarray:
    """The mean, the sd and two quantiles of each element, as rows."""
    count = draws.shape[0] * draws.shape[1]
    result = np.full((4, draws.shape[2]), np.nan)
    for first in range(0, draws.shape[2] if count > 1 else 0, _BLOCK):
        block = draws[..., first : first + _BLOCK].reshape(count, -1).T.astype(float, order="C")
        # NumPy's vectorised sort is several times faster than the selection in its quantile.
        block.sort()
        with np.errstate(invalid="ignore"):
            moments = block.mean(1), block.std(1, ddof=1)
            below, share = np.divmod(tails * (count - 1), 1)
            low, high = block[:, below.astype(int)], block[:, below.astype(int) + 1]
            quantiles = np.where(np.isnan(block[:, -1:]), np.nan, low + share * (high - low))
        result[:, first : first + _BLOCK] = *moments, *quantiles.T
    return result


def table(parts: Sequence[tuple[list[str], np.ndarray, Diagnostics]], prob: float) -> pd.DataFrame:
    """The summary of variables given as labels, draws (chain, draw, element) and diagnostics."""
    import pandas as pd

    tails = np.array([1 - prob, 1 + prob]) / 2
    names = ["mean", "sd", *(f"{100 * tail:.6g}%" for tail in tails), "mcse_mean", "mcse_sd"]
    blocks = [
        np.vstack(
            [_estimates(draws, tails), *mcse(draws), found.ess_bulk, found.ess_tail, found.r_hat]
        )
        for _, draws, found in parts
    ]
    index = [label for part in parts for label in part[0]]
    return pd.DataFrame(np.hstack(blocks).T, index, [*names, "ess_bulk", "ess_tail", "r_hat"])


def printable(text: str) -> str:
    """`text` with control characters spelt out, so that a label cannot steer a terminal."""
    return "".join(c if c.isprintable() or c == "\u3000" else ascii(c)[1:-1] for c in text)


def _rounded(frame: pd.DataFrame) -> pd.DataFrame:
    """Each row to three digits of its sd."""

    def row(values: pd.Series) -> pd.Series:
        scale = values["sd"] if 0 < values["sd"] < math.inf else 1.0
        digits = 2 - math.floor(math.log10(scale))
        form = f".{max(0, digits)}f" if -9 < digits < 9 else ".3g"
        forms = {"ess_bulk": ".0f", "ess_tail": ".0f", "r_hat": ".3f"}
        return values.astype(object).combine(
            values.index.to_series(), lambda v, k: format(v, forms.get(k, form))
        )

    return frame.drop(columns="mcse_sd").apply(row, axis=1).rename(index=printable)


def as_text(frame: pd.DataFrame) -> str:
    return _rounded(frame).to_string(max_rows=80)


def as_html(headline: str, frame: pd.DataFrame) -> str:
    return f"<p>{html.escape(headline)}</p>{_rounded(frame).to_html(max_rows=80, border=0)}"
