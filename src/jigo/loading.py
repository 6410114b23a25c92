"""`jg.load`."""

from __future__ import annotations

import os
from typing import Any

from jigo import storage
from jigo.errors import ModelError


def load(path: storage.FilePath, model: Any = None) -> Any:
    """What a `save` method wrote: a posterior, a conjugate state or a fitted estimator.

    A file holds no code, and loading runs none from it. Your own code comes through `model`.

    Args:
        model: for a posterior, the model function or a Model with the data of the fit. Without it
            all works but what runs the model, such as `predict`. A formula's fit needs none. For
            a GP or a network with classes of your own, the kernel or the Equinox module.
    """
    stored = storage.read(path)
    if stored.kind == "warm-up":
        raise ModelError(
            f"{os.fspath(path)!r} is a checkpoint that is still in warm-up, and has no draws. "
            "Call jg.sample again to resume it."
        )
    with storage.interpreting(path):
        result = storage.restore(stored.kind, stored.contents, model)
        if stored.kind == "posterior" and model is None and result.model.record["recipe"]:
            from jigo.formulas import from_recipe

            result._attach(from_recipe(result.model.record["recipe"]))
    if stored.kind == "posterior" and model is not None:
        # Here the user's code runs, and the file is not to blame for what that raises.
        result._attach(model)
    return result
