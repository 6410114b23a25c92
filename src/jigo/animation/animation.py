"""The object that `animate` returns."""

import html
import math
import os
from collections.abc import Callable, Sequence
from numbers import Real

from jigo.animation.scenes.base import Scene
from jigo.animation.writers import WRITERS, player
from jigo.errors import ModelError
from jigo.plots import theme
from jigo.runtime import require_count, require_memory
from jigo.storage import as_path, replacing

_CONTROLS = 48  # Pixels that the player needs below the picture.


class Animation:
    """Frames at `steps` of a process. `make_scene` builds the scene for any increasing steps."""

    def __init__(
        self,
        make_scene: Callable[[Sequence[int]], Scene],
        steps: Sequence[int],
        fps: float,
        dpi: float,
    ) -> None:
        for name, value, low, high in (("fps", fps, 0.01, 1000), ("dpi", dpi, 30, 1200)):
            if not isinstance(value, Real) or not low <= float(value) <= high:
                raise ModelError(f"{name} is {value!r}; expected a number from {low} to {high}.")
        self._make_scene, self.steps, self.fps, self.dpi = make_scene, steps, float(fps), float(dpi)
        self.scene = make_scene(steps)
        # One frame is drawn at a time, and all are kept at about a hundredth of a byte a pixel.
        self._require_memory(7 + len(steps) / 800, f"{len(steps):,} frames", "Lower dpi or frames.")

    def _require_memory(self, per_pixel: float, what: str, remedy: str) -> None:
        pixels = math.prod(self.scene.size) * self.dpi**2
        require_memory(int(per_pixel * pixels), f"{what} at dpi={self.dpi:g}", remedy)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a .gif, .mp4 or .html file, as the name says."""
        path = as_path(path)
        if path.suffix.lower() not in WRITERS:
            raise ModelError(
                f"The path is {str(path)!r}; expected a name that ends in {', '.join(WRITERS)}. "
                "For a picture to print, use the animation's still()."
            )
        if not path.parent.is_dir():
            raise FileNotFoundError(f"There is no folder {str(path.parent)!r} to write into.")
        with replacing(path) as file:
            WRITERS[path.suffix.lower()](self.scene, file, self.fps, self.dpi)

    def still(self, steps: Sequence[int] | None = None, columns: int = 2) -> theme.Figure:
        """A figure with one panel for each of `steps`, by default four from first to last.

        Any step can be chosen, not only those with a frame. Save it with `savefig`.
        """
        if steps is None:
            steps = sorted({self.steps[(len(self.steps) - 1) * k // 3] for k in range(4)})
        require_count("columns", columns)
        self._require_memory(len(steps), f"{len(steps):,} panels", "Choose fewer steps.")
        scene = self._make_scene(steps)
        count, (width, height) = len(scene.views), scene.size
        rows, columns = math.ceil(count / columns), min(columns, count)
        figure = theme.figure(columns * width, rows * height, dpi=self.dpi, layout="none")
        grid = figure.add_gridspec(rows, columns, wspace=0, hspace=0)
        for frame in range(count):
            scene.draw(figure.add_subfigure(grid[frame], facecolor="white"), frame)
        return figure

    def __repr__(self) -> str:
        return f"<Animation of {len(self.steps)} frames>"

    def _repr_html_(self) -> str:
        # A frame of its own keeps each player's script and style apart from the notebook's.
        width, height = (round(inches * self.dpi) for inches in self.scene.size)
        page = html.escape(player(self.scene, self.fps, self.dpi))
        return (
            f'<iframe title="Animation" sandbox="allow-scripts" srcdoc="{page}" width="{width}" '
            f'height="{height + _CONTROLS}" style="border: 0; max-width: 100%"></iframe>'
        )
