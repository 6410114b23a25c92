"""Labels of any type as codes from 0."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from jigo.errors import ModelError
from jigo.modelling.data import as_array, first_true, is_missing, position


def encode(name: str, labels: Any, known: Sequence[Any]) -> tuple[np.ndarray, list[Any]]:
    """The code of each label, and all levels: the `known` ones and then the new ones in order."""
    labels = as_array(np.array(labels, object) if isinstance(labels, list) else labels)
    if labels.dtype == object:
        first_seen: dict[Any, int] = {}
        codes = np.array([first_seen.setdefault(x, len(first_seen)) for x in labels.flat], np.int64)
        distinct = list(first_seen)
    else:
        values, codes = np.unique(labels, return_inverse=True)
        distinct = list(values) if values.dtype.kind in "mM" else values.tolist()
    codes = codes.reshape(labels.shape)
    for code, label in enumerate(distinct):
        if is_missing(label):
            raise ModelError(
                f"The group '{name}' has a missing label{position(first_true(codes == code))}. "
                "Drop that row, or give it a label of its own such as 'unknown'."
            )
    numbering = {level: code for code, level in enumerate(known)}
    spellings = {str(level) for level in known}
    new = [label for label in distinct if label not in numbering]
    for label in new:
        if str(label) in spellings:
            raise ModelError(
                f"The group '{name}' has the label {label!r}, which it had before as another "
                "type. Convert the labels to the earlier type, or it would count as a new group."
            )
    with contextlib.suppress(TypeError):
        new = sorted(new)
    for label in new:
        numbering[label] = len(numbering)
    return np.array([numbering[label] for label in distinct], np.int64)[codes], list(numbering)
