"""Time a 100-frame GIF against Matplotlib's FuncAnimation drawing the same picture.

The baseline is given the scene with its densities already computed, and keeps its axes from frame
to frame. jigo's time includes the updates and the densities.
"""

import tempfile
import time
from pathlib import Path

import numpy as np
from matplotlib.animation import FuncAnimation, PillowWriter

import jigo as jg
from jigo.plots import theme


def with_func_animation(animation, path):
    scene = animation.scene
    figure = theme.figure(*scene.size, dpi=animation.dpi, layout="none")
    view, axes, texts, artists = None, [], [], []

    def draw(frame):
        nonlocal view, axes, texts, artists
        for artist in artists:
            artist.remove()
        if scene.views[frame] != view:
            view = scene.views[frame]
            figure.clear()
            axes, texts = scene.setup(figure, view)
        artists = scene.artists(axes, frame)
        for text, caption in zip(texts, scene.captions[frame], strict=True):
            text.set_text(caption)

    FuncAnimation(figure, draw, len(scene.views)).save(path, PillowWriter(fps=animation.fps))


def best_of(repeats, function, *arguments, **options):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function(*arguments, **options)
        times.append(time.perf_counter() - start)
    return min(times)


def main():
    rng, shares = np.random.default_rng(0), [0.2, 0.3, 0.5]
    cases = {
        "Beta": (jg.conjugate.BetaBernoulli(2, 2), rng.random(1000) < 0.3, 0.3),
        "Dirichlet": (
            jg.conjugate.DirichletCategorical([2, 2, 2]),
            rng.choice(3, 1000, p=shares),
            shares,
        ),
    }
    print("| 100 frames | jigo (s) | FuncAnimation (s) | times faster | jigo (KB) | theirs (KB) |")
    print("| --- | ---: | ---: | ---: | ---: | ---: |")
    with tempfile.TemporaryDirectory() as folder:
        paths = Path(folder, "jigo.gif"), Path(folder, "plain.gif")
        for name, (prior, data, truth) in cases.items():
            ours = best_of(3, jg.animate, prior, data, paths[0], truth=truth)
            theirs = best_of(2, with_func_animation, jg.animate(prior, data, truth=truth), paths[1])
            sizes = " | ".join(str(path.stat().st_size // 1000) for path in paths)
            print(f"| {name} | {ours:.2f} | {theirs:.2f} | {theirs / ours:.1f} | {sizes} |")


if __name__ == "__main__":
    main()
