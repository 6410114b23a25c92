"""Rendering frames by blitting: the background is drawn once, and moving artists over it."""

from collections.abc import Iterator
from itertools import groupby

import numpy as np
from matplotlib import font_manager
from matplotlib.backends.backend_agg import FigureCanvasAgg, RendererAgg
from matplotlib.colors import to_rgb
from matplotlib.text import Text

from jigo.animation.scenes.base import Scene
from jigo.plots import theme

#: A colour gets a new palette entry if some channel is further than this from every entry.
_TOLERANCE = 9
TRANSPARENT = 255


def render(scene: Scene, dpi: float) -> Iterator[np.ndarray]:
    """Each frame as RGBA bytes of the shape (height, width, 4), valid until the next is drawn."""
    glyphs: dict[int, _GlyphCache] = {}
    for view, frames in groupby(range(len(scene.views)), scene.views.__getitem__):
        figure = theme.figure(*scene.size, dpi=dpi, layout="none")
        canvas = FigureCanvasAgg(figure)
        axes, texts = scene.setup(figure, view)
        canvas.draw()
        renderer, pixels = canvas.get_renderer(), np.asarray(canvas.buffer_rgba())
        background = pixels.copy()
        glyphs = glyphs or {line: _GlyphCache(text, dpi) for line, text in enumerate(texts)}
        for frame in frames:
            pixels[:] = background
            for artist in scene.artists(axes, frame):
                artist.draw(renderer)
                artist.remove()
            for line, caption in enumerate(scene.captions[frame]):
                glyphs[line].write(pixels, caption)
            yield pixels


class _GlyphCache:
    """Draws strings in the place and style of a `Text`, from a cached bitmap of each character.

    Laying out a new string costs Matplotlib more than drawing the rest of a frame.
    """

    def __init__(self, text: Text, dpi: float) -> None:
        self.font, self.dpi = text.get_fontproperties(), dpi
        self.x, self.y = text.get_transform().transform(text.get_position())
        self.em = round(self.font.get_size_in_points() * dpi / 72)
        self.height, self.descent = round(1.3 * self.em), round(0.3 * self.em)
        ink = np.linspace((1, 1, 1, 1), (*to_rgb(text.get_color()), 1), 256)
        self.shades = np.round(255 * ink).astype(np.uint8).view(np.uint32)[:, 0]
        self.cache: dict[str, tuple[np.ndarray, float]] = {}

    def write(self, pixels: np.ndarray, string: str) -> None:
        top = len(pixels) - round(self.y) + self.descent - self.height
        coverage = np.zeros((self.height, pixels.shape[1] + 2 * self.em), np.uint8)
        x = self.x
        for character in string:
            if x >= pixels.shape[1]:
                break
            picture, advance = self.cache.get(character) or self._draw(character)
            cell = coverage[:, round(x) : round(x) + picture.shape[1]]
            np.maximum(cell, picture, out=cell)
            x += advance
        rows, columns = np.nonzero(coverage[:, : pixels.shape[1]])
        pixels.view(np.uint32)[top + rows, columns, 0] = self.shades[coverage[rows, columns]]

    def _draw(self, character: str) -> tuple[np.ndarray, float]:
        renderer = RendererAgg(2 * self.em, self.height, self.dpi)
        renderer.draw_text(
            renderer.new_gc(), 0, self.height - self.descent, character, self.font, 0
        )
        font = font_manager.get_font(font_manager.findfont(self.font))
        font.set_size(self.font.get_size_in_points(), self.dpi)
        advance = font.load_char(ord(character)).linearHoriAdvance / 2**16
        self.cache[character] = np.array(renderer.buffer_rgba())[..., 3], advance
        return self.cache[character]


class Palette:
    """One palette for all frames, which grows as colours appear.

    Commoner colours get their entries first, so flat areas keep their exact colour.
    """

    def __init__(self) -> None:
        self.colours = np.full((1, 3), 255)
        self._entries = np.full(2**18, TRANSPARENT, np.uint8)

    def indices(self, pixels: np.ndarray) -> np.ndarray:
        """The entry for each of `pixels`, which are RGBA bytes packed as little-endian uint32."""
        cells = (pixels >> 2) & 0x3F | (pixels >> 4) & 0xFC0 | (pixels >> 6) & 0x3F000
        found = self._entries.take(cells)
        if (new := found == TRANSPARENT).any():
            unseen, first, counts = np.unique(cells[new], return_index=True, return_counts=True)
            order = np.argsort(-counts, kind="stable")
            colours = pixels[new][first[order], None].view(np.uint8)[:, :3].astype(int)
            self._entries[unseen[order]] = self._admit(colours)
            found = self._entries.take(cells)
        return found

    def _admit(self, colours: np.ndarray) -> np.ndarray:
        gaps = np.abs(colours[:, None] - self.colours).max(axis=-1)
        nearest, gap = gaps.argmin(axis=1), gaps.min(axis=1)
        while len(self.colours) < TRANSPARENT:
            # Once half full, it keeps its room for the colours that are furthest from any entry.
            crowding = max(len(self.colours) - 128, 0) / 64
            far = gap > _TOLERANCE * (1 + crowding)
            if not far.any():
                break
            added = colours[np.argmax(gap if crowding else far)]
            to_added = np.abs(colours - added).max(axis=-1)
            nearest[to_added < gap] = len(self.colours)
            gap = np.minimum(gap, to_added)
            self.colours = np.vstack([self.colours, added])
        return nearest

    def tobytes(self) -> bytes:
        return self.colours.astype(np.uint8).tobytes().ljust(3 * 256, b"\xff")
