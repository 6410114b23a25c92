"""The record of a scikit-learn estimator: its settings and its fitted attributes."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from jigo.storage.objects import Catalogue
from jigo.storage.registry import Record, Storable
from jigo.storage.trees import Unstorable


class StorableEstimator(Storable, BaseEstimator):
    """A subclass declares its fitted attributes, and extends the record with any other state."""

    #: The fitted attributes, without the trailing underscore. Any that a fit lacks is left out.
    _FITTED: ClassVar[tuple[str, ...]]
    #: The classes that the settings may hold.
    _CATALOGUE: ClassVar[Catalogue] = Catalogue()

    def _to_record(self) -> Record:
        check_is_fitted(self)
        settings = {}
        for name, value in self.get_params(deep=False).items():
            if name == "device":
                # It belongs to this machine, and the file may be opened on one without it.
                continue
            if isinstance(value, range) or hasattr(value, "to_numpy"):
                value = np.asarray(value)
            try:
                settings[name] = self._CATALOGUE.pack(value)
            except Unstorable as error:
                raise Unstorable(
                    f"The setting {name} cannot be saved. {error} Give it another value with "
                    "set_params, which leaves the fit as it is, and save again."
                ) from None
        names = "n_features_in", "feature_names_in", *self._FITTED
        fitted = {name: getattr(self, f"{name}_") for name in names if hasattr(self, f"{name}_")}
        return {"settings": settings, "fitted": fitted}

    @classmethod
    def _from_record(cls, record: Record, model: Any) -> Self:
        stored = record["settings"].items()
        estimator = cls(**{name: cls._unpack(name, tree, model) for name, tree in stored})
        estimator.n_features_in_ = record["fitted"]["n_features_in"]
        for name in record["fitted"].keys() & {"feature_names_in", *cls._FITTED}:
            setattr(estimator, f"{name}_", record["fitted"][name])
        estimator._restore(record, model)
        return estimator

    @classmethod
    def _unpack(cls, setting: str, tree: Any, model: Any) -> Any:
        """The value of a setting. A subclass takes the user's own classes from `model`."""
        return cls._CATALOGUE.unpack(tree)

    def _restore(self, record: Record, model: Any) -> None:
        """Set the state that is neither a setting nor one of `_FITTED`."""
