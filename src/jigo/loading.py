"""`jg.load`."""

from __future__ import annotations

import importlib
import os
from typing import TYPE_CHECKING, Any

from jigo import storage
from jigo.errors import ModelError
from jigo.storage import Tree, objects

if TYPE_CHECKING:
    from jigo.posterior import Posterior

#: For each kind of file, the package whose `saving` module restores it, and if it takes `model=`.
_KINDS = {
    "posterior": ("posterior", True),
    "conjugate": ("conjugate", False),
    "mixture": ("mixture", False),
    "gp": ("gp", True),
    "network": ("nn", True),
}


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
    if stored.kind not in _KINDS:
        raise ModelError(
            f"{os.fspath(path)!r} holds a {stored.kind!r:.60}, and jg.load opens one of "
            f"{list(_KINDS)}. A later release may know it."
        )
    with storage.interpreting(path):
        result = _restore(stored.kind, stored.contents, model)
    if stored.kind == "posterior" and model is not None:
        from jigo.posterior import attach

        # Here the user's code runs, and the file is not to blame for what that raises.
        attach(result, model)
    return result


def _posterior(contents: Tree, model: Any) -> Posterior:
    from jigo.posterior import Posterior, saving

    kind: type[Posterior] = Posterior
    if contents["type"] != kind._TYPE:
        from jigo.inference import LaplacePosterior, TemperedPosterior, VariationalPosterior

        kinds = LaplacePosterior, VariationalPosterior, TemperedPosterior
        kind = objects.choose({other._TYPE: other for other in kinds}, contents["type"])
    post = saving.restore(contents, kind)
    if model is None and (recipe := contents["model"]["recipe"]) is not None:
        from jigo.formulas import from_recipe

        saving.attach(post, from_recipe(recipe))
    return post


def _restore(kind: str, contents: Tree, model: Any) -> Any:
    if kind == "posterior":
        return _posterior(contents, model)
    package, takes_model = _KINDS[kind]
    if model is not None and not takes_model:
        raise ModelError(f"A {kind} file is whole, and takes no model=. Leave it out.")
    restore = importlib.import_module(f"jigo.{package}.saving").restore
    return restore(contents, model) if takes_model else restore(contents)
