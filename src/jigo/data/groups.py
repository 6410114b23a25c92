"""Integer codes for the labels of a grouping factor."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from jigo.data.arguments import category_order
from jigo.data.arrays import as_array, first_true, position
from jigo.data.labels import canonical, match
from jigo.errors import ModelError


def _distinct(labels: Any) -> tuple[np.ndarray, list[Any]]:
    """The distinct labels in the order of their first rows, and each row's place among them."""
    if isinstance(labels, zip | list | tuple):
        items = list(labels)
        combined = all(isinstance(item, tuple) for item in items)
        labels = np.fromiter(items, object) if combined else np.array(items, object)
    labels = as_array(labels)
    if labels.dtype == object:
        items = labels.ravel().tolist()
        seen = {label: place for place, label in enumerate(dict.fromkeys(items))}
        places = np.fromiter(map(seen.__getitem__, items), np.int64, len(items))
        return places.reshape(labels.shape), list(map(canonical, seen))
    values, firsts, places = np.unique(labels, return_index=True, return_inverse=True)
    order = np.argsort(firsts)
    return np.argsort(order)[places].reshape(labels.shape), list(map(canonical, values[order]))


def encode(name: str, labels: Any, known: Sequence[Any]) -> tuple[np.ndarray, list[Any]]:
    """The code of each label, and all levels: the `known` ones and then the new ones in order."""
    places, distinct = _distinct(labels)
    for place, label in enumerate(distinct):
        if label is None:
            raise ModelError(
                f"The group {name!r} has a missing label{position(first_true(places == place))}. "
                "Drop that row, or give it a label of its own such as 'unknown'."
            )
    found = match(distinct, known, f"The group {name!r}")
    distinct = [label if k is None else known[k] for label, k in zip(distinct, found, strict=True)]
    numbering = {level: code for code, level in enumerate(known)}
    new = [label for label in distinct if label not in numbering]
    # A list of names, each given once, labels arrays that are already in that order.
    is_list_of_levels = len(distinct) == places.size and all(
        isinstance(label, str) for label in distinct
    )
    if ranks := {label: k for k, label in enumerate(category_order(labels))}:
        new.sort(key=lambda label: ranks.get(label, len(ranks)))
    elif not is_list_of_levels:
        with contextlib.suppress(TypeError):
            new = sorted(new)
    for label in new:
        numbering.setdefault(label, len(numbering))
    return np.array([numbering[label] for label in distinct], np.int64)[places], list(numbering)
