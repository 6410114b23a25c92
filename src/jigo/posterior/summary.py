"""`Posterior.summary`, and its text and HTML forms."""

from __future__ import annotations

import html
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jigo.diagnostics import Diagnostics, mcse
from jigo.errors import printable, visible
from jigo.ir import Site

if TYPE_CHECKING:
    import pandas as pd

LARGEST_DERIVED = 100
PREVIEW = 10
_MOST_ROWS = 80
_BLOCK = 256
_FORMS = {"ess_bulk": ".0f", "ess_tail": ".0f", "r_hat": ".3f"}


def labels(site: Site, levels: Mapping[str, Sequence[Any]]) -> Iterator[str]:
    axes = [levels[dim] if dim else range(n) for n, dim in zip(site.shape, site.dims, strict=True)]
    for at in itertools.product(*axes):
        yield f"{site.name}[{', '.join(map(format_level, at))}]" if at else site.name


def format_level(level: Any) -> str:
    """A level of a group as text. One that combines several columns has slashes between them."""
    return "/".join(map(format_level, level)) if isinstance(level, tuple) else str(level)


def _estimates(draws: np.ndarray, tails: np.ndarray) -> np.ndarray:
    """The mean, the sd and two quantiles of each element, as rows."""
    count = draws.shape[0] * draws.shape[1]
    result = np.full((4, draws.shape[2]), np.nan)
    if count == 1:
        result[0] = draws[0, 0]
        return result
    for first in range(0, draws.shape[2], _BLOCK):
        block = draws[..., first : first + _BLOCK].reshape(count, -1).T.astype(float, order="C")
        # NumPy's vectorised sort is several times faster than the selection in its quantile.
        block.sort()
        with np.errstate(invalid="ignore"):
            moments = block.mean(1), block.std(1, ddof=1)
            below, share = np.divmod(tails * (count - 1), 1)
            low, high = block[:, below.astype(int)], block[:, below.astype(int) + 1]
            between = np.where(low == high, low, low + share * (high - low))
            quantiles = np.where(np.isnan(block[:, -1:]), np.nan, between)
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
    # pandas would print a label's control characters as they are.
    index = [visible(label) for part in parts for label in part[0]]
    columns = [*names, "ess_bulk", "ess_tail", "r_hat"]
    return pd.DataFrame(np.hstack([np.empty((len(columns), 0)), *blocks]).T, index, columns)


def _shown(row: Mapping[str, float]) -> list[str]:
    """A row of the table to three digits of its sd."""
    scale = row["sd"] if 0 < row["sd"] < math.inf else abs(row["mean"])
    digits = 2 - math.floor(math.log10(scale)) if 0 < scale < math.inf else 2
    usual = f".{max(0, digits)}f" if -9 < digits < 9 else ".3g"
    return [format(value, _FORMS.get(column, usual)) for column, value in row.items()]


def _cells(frame: pd.DataFrame) -> list[list[str]]:
    """The heading and the rows as text, without the middle of a long table."""
    frame = frame.drop(columns="mcse_sd")
    rows = [
        [printable(label), *_shown(row)]
        for label, row in zip(frame.index, frame.to_dict("records"), strict=True)
    ]
    if len(rows) > _MOST_ROWS:
        rows[_MOST_ROWS // 2 : -_MOST_ROWS // 2] = [["..."] + [""] * frame.shape[1]]
    return [["", *frame.columns], *rows]


def as_text(frame: pd.DataFrame) -> str:
    from rich.cells import cell_len

    rows = _cells(frame)
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

    def line(label: str, *numbers: str) -> str:
        padded = label + " " * (widths[0] - cell_len(label))
        return "  ".join([padded, *map(str.rjust, numbers, widths[1:])]).rstrip()

    return "\n".join(line(*row) for row in rows)


def as_html(headline: str, frame: pd.DataFrame) -> str:
    def line(tag: str, label: str, *cells: str) -> str:
        rest = "".join(f'<{tag} style="text-align: right">{cell}</{tag}>' for cell in cells)
        return f'<tr><th style="text-align: left">{html.escape(label)}</th>{rest}</tr>'

    heading, *rows = _cells(frame)
    # The classes keep a notebook from reading dollar signs in a label as mathematics.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><p>{html.escape(headline)}</p>'
        f'<table class="dataframe"><thead>{line("th", *heading)}</thead>'
        f"<tbody>{''.join(line('td', *row) for row in rows)}</tbody></table></div>"
    )
