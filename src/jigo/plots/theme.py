"""The one look of every plot and animation. Nothing here touches pyplot or `rcParams`."""

import io
import logging
import re
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import matplotlib.figure
from matplotlib import font_manager
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import FigureBase
from matplotlib.text import Text
from matplotlib.transforms import Affine2D, Bbox

# Okabe and Ito's colours, which stay distinct under the common kinds of colour blindness.
PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
BLUE, VERMILION = PALETTE[:2]
INK, MUTED, FAINT = "#222222", "#6e6e6e", "#e2e2e2"
# One hue from light to dark, so that order survives printing in grey.
HEAT = LinearSegmentedColormap.from_list("jigo", ["#e4f0f8", "#56b4e9", BLUE, "#06304f"])

FONT = "DejaVu Sans"  # Matplotlib ships it, so the look is the same everywhere.
FONT_SIZE = 9.0
# Tried before the other installed fonts for a character that FONT lacks.
_FALLBACKS = (
    "Noto Sans CJK JP",
    "Hiragino Sans",
    "Yu Gothic",
    "Meiryo",
    "IPAexGothic",
    "Arial Unicode MS",
)
#: Python's warning filters, and Matplotlib's parser of tick labels, are shared by all threads.
_drawing = threading.RLock()


class Figure(matplotlib.figure.Figure):
    """A figure that displays in a notebook without pyplot and is quiet about missing glyphs."""

    def draw(self, renderer: Any) -> None:
        with quiet_glyphs():
            super().draw(renderer)

    def savefig(self, *args: Any, **kwargs: Any) -> None:
        with quiet_glyphs():
            super().savefig(*args, **kwargs)

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()


def figure(width: float, height: float, **options: Any) -> Figure:
    """A white figure of that many inches. `options` go to Matplotlib's `Figure`."""
    made = Figure((width, height), **{"facecolor": "white", "layout": "constrained", **options})
    FigureCanvasAgg(made)
    return made


def style(axes: Axes) -> Axes:
    """Give `axes` the palette, two thin spines and small ticks."""
    axes.set_facecolor("white")
    axes.set_prop_cycle(color=PALETTE)
    axes.grid(False)
    for side, spine in axes.spines.items():
        spine.set(visible=side in ("left", "bottom"), color=MUTED, linewidth=0.8)
    axes.tick_params(color=MUTED, labelcolor=INK, labelsize=FONT_SIZE - 1, length=3, width=0.8)
    for axis in (axes.xaxis, axes.yaxis):
        axis.label.set(color=INK, fontsize=FONT_SIZE)
        axis.get_offset_text().set(color=INK, fontsize=FONT_SIZE - 1)
    return axes


def add_axes(figure: FigureBase, *inches: float) -> Axes:
    """Styled axes at (left, bottom, width, height), with no layout engine to run."""
    box = Bbox.from_bounds(*inches).transformed(_from_inches(figure))
    return style(figure.add_axes(box.bounds))


def add_legend(figure: FigureBase, entries: Sequence[tuple[Artist, str]], inches: float) -> None:
    """One row of samples and their labels, centred this far above the bottom."""
    legend = figure.legend(
        [handle for handle, _ in entries],
        [""] * len(entries),
        loc="center",
        bbox_to_anchor=(0.5, _from_inches(figure).transform((0, inches))[1]),
        ncols=len(entries),
        frameon=False,
        fontsize=FONT_SIZE - 1,
        labelcolor=INK,
        columnspacing=1.2,
        handlelength=1.5,
        handletextpad=0.5,
    )
    legend.set_in_layout(False)
    for text, (_, label) in zip(legend.get_texts(), entries, strict=True):
        literal(text, label)


def _from_inches(figure: Any) -> Affine2D:
    """To fractions of a figure or of a subfigure."""
    return Affine2D().scale(*figure.dpi / figure.bbox.size)


def literal(text: Text, content: object = None) -> Text:
    """Make `text` show `content` (by default what it holds) exactly as written.

    No `$` starts mathematics, and each character comes from an installed font that has it.
    Pass every label of a user's through here: `literal(axes.set_xlabel(""), name)`.
    """
    string = text.get_text() if content is None else str(content)
    # Control characters and lone surrogates have no glyph, and break SVG and PDF files.
    string = re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]", _escape, string)
    text.set(text=string, parse_math=False, usetex=False, fontfamily=font_families(string))
    return text


def font_families(string: str) -> list[str]:
    """`FONT`, then the installed fonts that supply the characters it lacks."""
    families = [FONT]
    for character in dict.fromkeys(string.replace("\n", "")):
        if not any(_has_glyph(family, character) for family in families):
            family = _family_with(character)
            if family is None:
                _report_missing_font()
            else:
                families.append(family)
    return families


@contextmanager
def quiet_glyphs() -> Iterator[None]:
    """Drop Matplotlib's warning for each missing glyph: `literal` has logged one for all."""
    with _drawing, warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"Glyph \d+ .*missing from")
        warnings.filterwarnings("ignore", "Matplotlib currently does not support")
        yield


def _escape(match: re.Match[str]) -> str:
    return match.group().encode("unicode_escape").decode()


@cache
def _has_glyph(family: str, character: str) -> bool:
    path = font_manager.findfont(FONT) if family == FONT else _installed()[family]
    try:
        return font_manager.get_font(path).get_char_index(ord(character)) != 0
    except (OSError, RuntimeError):
        return False


@cache
def _family_with(character: str) -> str | None:
    return next((family for family in _installed() if _has_glyph(family, character)), None)


@cache
def _installed() -> dict[str, str]:
    """The plainest file of each family, the most suitable family first."""
    manager = font_manager.fontManager
    # Matplotlib's list is a cache on disk, which misses any font installed since it was written.
    for path in set(font_manager.findSystemFonts()) - {font.fname for font in manager.ttflist}:
        with suppress(OSError, RuntimeError, ValueError):
            manager.addfont(path)

    def rank(font: font_manager.FontEntry) -> tuple[Any, ...]:
        unusual = font.style != "normal", font.weight not in (400, "normal")
        preference = (*_FALLBACKS, font.name).index(font.name)
        return preference, unusual, "Sans" not in font.name, font.name

    files: dict[str, str] = {}
    for font in sorted(manager.ttflist, key=rank):
        # "Last Resort" claims every character and draws a box for each.
        if "LastResort" not in font.name.replace(" ", ""):
            files.setdefault(font.name, font.fname)
    return files


@cache
def _report_missing_font() -> None:
    logging.getLogger("jigo").warning(
        "No installed font has every character of a label, so some will show as boxes. "
        "Install a font for that script, such as Noto Sans CJK for Japanese."
    )
