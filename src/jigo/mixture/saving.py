"""What a file keeps of a mixture or a topic model."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from jigo import storage
from jigo.mixture.columns import Columns
from jigo.mixture.gaussian import GaussianMixture
from jigo.mixture.lda import LDA
from jigo.mixture.poisson import PoissonMixture
from jigo.storage import objects

ESTIMATORS = {"GaussianMixture": GaussianMixture, "PoissonMixture": PoissonMixture, "LDA": LDA}
_ASCENT = ("elbo", "elbo_path", "n_iter", "converged")
_MIXTURE = (*_ASCENT, "weights", "counts", "n_active", "draws", "weight_concentration_prior")
_NORMAL_PRIOR = "mean_prior", "mean_precision_prior", "degrees_of_freedom_prior", "covariance_prior"
_FITTED = {
    "GaussianMixture": (*_MIXTURE, *_NORMAL_PRIOR, "means", "covariances"),
    "PoissonMixture": (*_MIXTURE, "shape_prior", "rate_prior", "rates"),
    "LDA": (*_ASCENT, "doc_topic_prior", "topic_word_prior", "components"),
}
_PER_COLUMN = {"GaussianMixture": "mean_prior", "PoissonMixture": "rate_prior"}
_CATALOGUE = objects.Catalogue()


def save(estimator: Any, path: storage.FilePath) -> None:
    name = objects.name_in(ESTIMATORS, estimator)
    check_is_fitted(estimator, "elbo_")
    contents = {
        "estimator": name,
        "settings": _CATALOGUE.settings(estimator),
        "fitted": objects.fitted(estimator, _FITTED[name]),
    }
    if not isinstance(estimator, LDA):
        contents["partitions"] = estimator._partitions._asdict()
        contents["columns"] = estimator._columns._asdict()
    if isinstance(estimator, GaussianMixture):
        contents["units"] = {"centre": estimator._centre, "scale": estimator._scale}
        contents["rounding"] = estimator._rounding
    storage.write(path, "mixture", contents)


def restore(contents: storage.Tree) -> Any:
    name = contents["estimator"]
    estimator = objects.choose(ESTIMATORS, name)(**_CATALOGUE.unpack(contents["settings"]))
    objects.set_fitted(estimator, _FITTED[name], contents["fitted"])
    if isinstance(estimator, GaussianMixture):
        estimator._centre, estimator._scale = (contents["units"][k] for k in ("centre", "scale"))
        estimator._rounding = contents.get("rounding", np.zeros(len(estimator._scale)))
    if not isinstance(estimator, LDA):
        # A file may hold only the setting.
        alpha = estimator.weight_concentration_prior
        vars(estimator).setdefault("weight_concentration_prior_", alpha)
        estimator._columns = (
            Columns(**contents["columns"])
            if "columns" in contents
            else Columns.every(len(contents["fitted"][_PER_COLUMN[name]]))
        )
        estimator._partitions = type(estimator._family().prior.statistics)(**contents["partitions"])
    return estimator
