"""Pictures of a VAE's reconstructions, samples and latent space."""

import math
from typing import Any

import numpy as np
import pandas as pd

from jigo.errors import ModelError
from jigo.plots import theme
from jigo.runtime import require_count

_TILE_INCHES = 0.52
_TILES_ACROSS = 12
_MOST_MARKERS = 5_000
#: With the palette's seven colours, these tell 21 classes apart.
_MARKERS = "o^s"


def plot_reconstructions(vae: Any, X: Any, count: int, shape: Any) -> Any:
    """See `VAE.plot_reconstructions`."""
    require_count("count", count)
    decoded = _images(vae, vae.reconstruct(X[:count]), shape)
    images = np.concatenate([_images(vae, np.asarray(X[:count], float), shape), decoded])
    return _grid(vae, images, len(decoded), ["data", "decoded"])


def plot_samples(vae: Any, count: int, shape: Any, random_state: Any) -> Any:
    """See `VAE.plot_samples`."""
    require_count("count", count)
    images = _images(vae, vae.sample(count, random_state=random_state), shape)
    return _grid(vae, images, min(count, _TILES_ACROSS), [])


def plot_latent(Z: np.ndarray, labels: Any, axes: Any) -> Any:
    """See `VAE.plot_latent`."""
    if labels is not None and np.shape(labels) != (len(Z),):
        raise ModelError(
            f"labels has shape {np.shape(labels)}, but X has {len(Z)} rows. Give one for each."
        )
    given = np.zeros(len(Z)) if labels is None else pd.Series(labels)
    codes, classes = pd.factorize(given, sort=True, use_na_sentinel=False)
    colours = len(theme.PALETTE)
    if len(classes) > colours * len(_MARKERS):
        raise ModelError(
            f"labels has {len(classes)} classes, but only {colours * len(_MARKERS)} can be told "
            "apart. Merge or bin them."
        )
    used = np.sort(np.argsort(Z.var(axis=0))[-2:])
    names = [f"z[{dimension}]" for dimension in used]
    points = Z[:, used] if len(used) == 2 else np.column_stack([Z, np.arange(len(Z))])
    shown = np.random.default_rng(0).permutation(len(Z))[:_MOST_MARKERS]
    size = np.clip(110 / np.sqrt(len(shown)), 1.8, 5)

    axes = axes or theme.style(theme.figure(5.0, 4.2).subplots())
    lines = []
    for code in range(len(classes)):
        look = {"color": theme.PALETTE[code % colours], "markersize": size, "mew": 0, "alpha": 0.8}
        lines += axes.plot(
            *points[shown[codes[shown] == code]].T, _MARKERS[code // colours], **look
        )
    axes.set(xlabel=names[0], ylabel=[*names, "row"][1])
    if labels is not None:
        place = {"loc": "center left", "bbox_to_anchor": (1, 0.5), "markerscale": 6 / size}
        legend = axes.legend(
            lines, ["class"] * len(lines), frameon=False, fontsize=theme.FONT_SIZE - 1, **place
        )
        for text, name in zip(legend.get_texts(), classes, strict=True):
            theme.literal(text, name)
    return axes.figure


def _images(vae: Any, rows: np.ndarray, shape: Any) -> np.ndarray:
    """Rows as (count, height, width), or with three colours last."""
    width = vae.n_features_in_
    if shape is None:
        shape = vae.row_shape_ if len(vae.row_shape_) > 1 else (math.isqrt(width),) * 2
    shape = tuple(np.atleast_1d(shape).tolist())
    if math.prod(shape) == width:
        images = rows.reshape(-1, *shape)
        if len(shape) == 3 and shape[2] not in (1, 3):
            images = np.moveaxis(images, 1, -1)
        if images.ndim == 3 or images.shape[3:] == (3,):
            return images
        if images.shape[3:] == (1,):
            return images[..., 0]
    raise ModelError(
        f"Rows of {width} values cannot be drawn as images of shape {shape}. "
        "Give shape=(height, width), or (height, width, 3) for colour."
    )


def _grid(vae: Any, images: np.ndarray, columns: int, titles: list[str]) -> Any:
    """The images as tiles of one picture, all on one scale."""
    if vae.likelihood != "bernoulli":
        low, high = vae.data_range_
        images = np.clip((images - low) / (high - low or 1), 0, 1)
    height, width = images.shape[1:3]
    rows = math.ceil(len(images) / columns)
    tall = rows * _TILE_INCHES * np.clip(height / width, 0.25, 4)
    figure = theme.figure(columns * _TILE_INCHES + 0.7 * bool(titles), tall + 0.1)
    axes = theme.style(figure.subplots())
    for position, image in enumerate(images):
        row, column = divmod(position, columns)
        extent = column + 0.04, column + 0.96, row + 0.96, row + 0.04
        axes.imshow(image, "gray_r", vmin=0, vmax=1, extent=extent, aspect="auto")
    axes.set(xlim=(0, columns), ylim=(rows, 0), xticks=[], frame_on=False)
    axes.set_yticks(np.arange(len(titles)) + 0.5, titles)
    axes.tick_params(length=0)
    return figure
