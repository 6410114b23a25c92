"""GIF, MP4 and HTML writers.

Pillow's `save_all` takes over half as long again and writes larger files, since it quantises every
pixel of every frame. Matplotlib's writers redraw the whole figure for each frame.
"""

import base64
import io
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import GifImagePlugin, Image

from jigo.animation.frames import TRANSPARENT, Palette, render
from jigo.animation.scenes.base import Scene

# The prior and the final posterior stay on screen this long, in seconds, before a loop goes on.
_FIRST_PAUSE, _LAST_PAUSE = 0.8, 2.0


def write_gif(scene: Scene, file: BinaryIO, fps: float, dpi: float) -> None:
    """Each frame stores only the pixels that changed; the rest are transparent."""
    palette = Palette()
    blocks: list[bytes] = []
    seconds = np.full(len(scene.views), 1 / fps)
    seconds[0], seconds[-1] = max(1 / fps, _FIRST_PAUSE), max(1 / fps, _LAST_PAUSE)
    # A GIF counts hundredths of a second, and browsers slow anything under two down to ten.
    durations = [10 * max(round(100 * pause), 2) for pause in seconds]
    for (indices, changed), duration in zip(_indexed(scene, dpi, palette), durations, strict=True):
        left, top, right, bottom = Image.fromarray(changed).getbbox() or (0, 0, 1, 1)
        box = np.s_[top:bottom, left:right]
        patch = Image.fromarray(np.where(changed[box], indices[box], TRANSPARENT))
        clear = {"transparency": TRANSPARENT} if blocks else {}
        blocks += GifImagePlugin.getdata(patch, (left, top), duration=duration, disposal=1, **clear)
    header, _ = GifImagePlugin.getheader(_image(indices, palette.tobytes()), info={"loop": 0})
    file.write(b"".join([*header, *blocks, b";"]))


def write_mp4(scene: Scene, file: BinaryIO, fps: float, dpi: float) -> None:
    ffmpeg = shutil.which("ffmpeg")
    if ffmpeg is None:
        raise RuntimeError(
            "Writing an .mp4 needs the program ffmpeg, which is not on the PATH. Install "
            "it, or write a .gif or .html file, which need nothing."
        )
    frames = render(scene, dpi)
    first = next(frames)
    source = f"-f rawvideo -pix_fmt rgba -s {first.shape[1]}x{first.shape[0]} -r {fps} -i -"
    # Players expect 4:2:0 colour, which needs an even width and height.
    target = "-vf pad=ceil(iw/2)*2:ceil(ih/2)*2:color=white -pix_fmt yuv420p -movflags +faststart"
    # ffmpeg goes back over its output, so it needs a file that it can open by name.
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as log:
        draft = Path(folder, "film.mp4")
        command = [ffmpeg, "-v", "error", *source.split(), *target.split(), str(draft)]
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stderr=log)
        assert process.stdin is not None
        # If ffmpeg stops reading, its own message says why.
        with suppress(OSError), process:
            for pixels in chain([first], frames):
                process.stdin.write(pixels.tobytes())
        if process.wait():
            log.seek(0)
            message = log.read().decode(errors="replace").strip()
            raise RuntimeError(f"ffmpeg could not write the .mp4: {message}")
        file.write(draft.read_bytes())


def write_html(scene: Scene, file: BinaryIO, fps: float, dpi: float) -> None:
    file.write(player(scene, fps, dpi).encode(errors="backslashreplace"))


def player(scene: Scene, fps: float, dpi: float) -> str:
    """A page with every frame inside it, a play button and a slider."""
    import jinja2

    palette, images = Palette(), []
    for indices, _ in _indexed(scene, dpi, palette):
        buffer = io.BytesIO()
        _image(indices, palette.tobytes()).save(buffer, "png")
        images.append("data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode())
    pages = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    height, width = indices.shape
    return pages.get_template("player.html").render(
        title=scene.title or "jigo animation",
        width=width,
        height=height,
        film={"images": images, "captions": scene.captions, "milliseconds": 1000 / fps},
    )


WRITERS = {".gif": write_gif, ".html": write_html, ".mp4": write_mp4}


def _indexed(scene: Scene, dpi: float, palette: Palette) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each frame as entries of `palette`, and where it differs from the frame before."""
    before: np.ndarray = np.empty(0)
    indices = before
    for pixels in render(scene, dpi):
        packed = pixels.view("<u4")[..., 0]
        if not before.size:
            before, indices = ~packed, np.full(packed.shape, TRANSPARENT, np.uint8)
        moved = np.flatnonzero(packed != before)
        before[:] = packed
        entries, changed = palette.indices(packed.take(moved)), np.zeros(packed.shape, bool)
        changed.put(moved, entries != indices.take(moved))
        indices.put(moved, entries)
        yield indices, changed


def _image(indices: np.ndarray, palette: bytes) -> Image.Image:
    image = Image.fromarray(indices)
    image.putpalette(palette)
    return image
