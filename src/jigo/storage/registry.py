"""The classes that files can hold, and saving and restoring their instances.

To make a class storable, derive it from `Storable` and list it in `KINDS`. A file holds only the
names in that table, so it cannot make jigo import anything else.
"""

from __future__ import annotations

import pkgutil
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from jigo.errors import ModelError
from jigo.storage import container
from jigo.storage.atomic import FilePath
from jigo.storage.netcdf import Group
from jigo.storage.objects import choose
from jigo.storage.trees import Tree, Unstorable

#: What a file keeps of an object, by field.
Record = dict[str, Tree]


class FileKind(NamedTuple):
    #: The field of the record that names the class.
    name_field: str
    #: For each such name, where the class is exported. It is imported only when a file needs it.
    classes: Mapping[str, str]
    #: Whether the user's own code may be needed, through `jg.load(path, model=...)`.
    takes_model: bool = False


def _public(package: str, *names: str) -> dict[str, str]:
    return {name: f"jigo.{package}:{name}" for name in names}


_POSTERIORS = {
    "draws": "jigo.posterior:Posterior",
    "laplace": "jigo.inference:LaplacePosterior",
    "variational": "jigo.inference:VariationalPosterior",
    "smc": "jigo.inference:TemperedPosterior",
}
_CONJUGATES = (
    *("BetaBernoulli", "DirichletCategorical", "GammaExponential", "GammaPoisson"),
    *("LinearRegression", "NormalGamma", "NormalKnownVariance", "NormalWishart"),
)
_MIXTURES = "GaussianMixture", "PoissonMixture", "LDA"
_NETWORKS = "BayesianRegressor", "BayesianClassifier", "VAE"
KINDS = {
    "posterior": FileKind("type", _POSTERIORS, takes_model=True),
    "conjugate": FileKind("family", _public("conjugate", *_CONJUGATES)),
    "mixture": FileKind("estimator", _public("mixture", *_MIXTURES)),
    "gp": FileKind("estimator", _public("gp", "GPRegressor"), takes_model=True),
    "network": FileKind("estimator", _public("nn", *_NETWORKS), takes_model=True),
}


class Storable:
    """An object that says what a file keeps of it."""

    def save(self, path: FilePath) -> None:
        """Write this to a file, for `jg.load`."""
        save(self, path, self._to_record())

    def _to_record(self) -> Record:
        raise NotImplementedError

    @classmethod
    def _from_record(cls, record: Record, model: Any) -> Self:
        """The inverse of `_to_record`. `model` is that of `jg.load`."""
        raise NotImplementedError


def save(
    instance: Storable, path: FilePath, record: Record, groups: Mapping[str, Group] | None = None
) -> None:
    """Write the record of `instance`, and `groups` for other programs to read."""
    cls = type(instance)
    for kind, (name_field, classes, _) in KINDS.items():
        for name, export in classes.items():
            # Comparing names first avoids importing every package.
            if export.endswith(f":{cls.__name__}") and pkgutil.resolve_name(export) is cls:
                return container.write(path, kind, {name_field: name, **record}, groups)
    raise Unstorable(
        f"A {cls.__name__} cannot be saved, because a file holds no code and names only jigo's own "
        "classes. Use the class of jigo's that it derives from."
    )


def restore(kind: str, record: Record, model: Any = None) -> Any:
    """The object that `save` wrote."""
    name_field, classes, takes_model = choose(KINDS, kind)
    if model is not None and not takes_model:
        raise ModelError(f"A {kind} file is whole, and takes no model=. Leave it out.")
    # In format version 1, a kind with one class does not name it.
    name = next(iter(classes)) if len(classes) == 1 else record[name_field]
    return pkgutil.resolve_name(choose(classes, name))._from_record(record, model)
