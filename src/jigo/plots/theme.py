"""Colours, fonts and axes for all plots and animations. Neither pyplot nor `rcParams` is used."""

import io
import logging
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import matplotlib.figure
from matplotlib import font_manager
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import FigureBase
from matplotlib.lines import Line2D
from matplotlib.text import Text
from matplotlib.transforms import Affine2D, Bbox

from jigo.errors import visible

Style = dict[str, Any]
LegendEntry = tuple[Artist, str]

# Okabe and Ito's colours, which stay distinct under the common kinds of colour blindness.
PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
BLUE, VERMILION = PALETTE[:2]
INK, MUTED, FAINT = "#222222", "#6e6e6e", "#e2e2e2"
# One hue from light to dark, so that order survives printing in grey.
HEAT = LinearSegmentedColormap.from_list("jigo", ["#e4f0f8", "#56b4e9", BLUE, "#06304f"])

FONT = "DejaVu Sans"  # Matplotlib ships it, so the look is the same everywhere.
FONT_SIZE = 9.0
#: Matplotlib takes each character from the first of these that is installed and has it.
_FAMILIES = (
    f"{FONT},Noto Sans CJK JP,Noto Sans JP,Hiragino Sans,Yu Gothic,Meiryo,MS Gothic,IPAexGothic,"
    "IPAGothic,TakaoGothic,VL Gothic,PingFang SC,Microsoft YaHei,WenQuanYi Zen Hei,Malgun Gothic,"
    "Apple SD Gothic Neo,NanumGothic,Noto Sans Devanagari,Noto Sans Thai,Nirmala UI,Leelawadee UI,"
    "Segoe UI Symbol,Arial Unicode MS,Droid Sans Fallback,FreeSerif,Unifont"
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


def line(**style: Any) -> Line2D:
    """A legend handle in this style."""
    return Line2D([], [], **style)


def add_legend(figure: FigureBase, entries: Sequence[LegendEntry], inches: float) -> None:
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
    Every label that comes from a user goes through here.
    """
    string = text.get_text() if content is None else str(content)
    # Control characters and lone surrogates have no glyph, and break SVG and PDF files.
    string = visible(string, keep="\n")
    if not string.isascii() and not all(map(_has_glyph, set(string) - {"\n"})):
        _report_missing_font()
    families = [FONT] if string.isascii() else _installed_families()
    text.set(text=string, parse_math=False, usetex=False, fontfamily=families)
    return text


def label_axes(axes: Axes, x: object, y: object = "", pad: float = 4) -> None:
    literal(axes.set_xlabel("", labelpad=pad), x)
    literal(axes.set_ylabel(""), y)


def label_ticks(axis: Axis, positions: Any, labels: Sequence[str]) -> None:
    """Ticks whose labels are shown `literal`ly."""
    texts = [literal(Text(), label).get_text() for label in labels]
    axis.set_ticks(positions, texts, parse_math=False, usetex=False, family=_installed_families())


@contextmanager
def quiet_glyphs() -> Iterator[None]:
    """Drop Matplotlib's warning for each missing glyph: `literal` has logged one for all."""
    with _drawing, warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"Glyph \d+ .*missing from")
        warnings.filterwarnings("ignore", "Matplotlib currently does not support")
        yield


@cache
def _installed_families() -> list[str]:
    """Matplotlib would log a warning for each family that is not installed."""
    installed = font_manager.get_font_names()
    return [family for family in _FAMILIES.split(",") if family in installed]


@cache
def _has_glyph(character: str) -> bool:
    fonts = (font_manager.get_font(font_manager.findfont(x)) for x in _installed_families())
    return any(font.get_char_index(ord(character)) for font in fonts)


@cache
def _report_missing_font() -> None:
    logging.getLogger("jigo").warning(
        "No installed font has every character of a label, so some will show as boxes. "
        "Install a font for that script, such as Noto Sans CJK for Japanese, and delete "
        "Matplotlib's list of fonts in %s.",
        matplotlib.get_cachedir(),
    )
