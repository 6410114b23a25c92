"""How well GaussianMixture at its defaults finds known groups, beside scikit-learn's.

    python -m benchmarks.clustering

scikit-learn's BayesianGaussianMixture gets ten components and standardised columns. The sets marked
* had no part in choosing the defaults.
"""

import warnings

import numpy as np
from sklearn import datasets
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import BayesianGaussianMixture
from sklearn.preprocessing import scale

from benchmarks.gp.timing import table
from jigo.mixture import GaussianMixture

SEEDS = 5


def four_digits(seed):
    X, y = datasets.load_digits(n_class=4, return_X_y=True)
    rows = np.random.default_rng(seed).permutation(len(y))[:200]
    return PCA(10).fit_transform(X[rows]), y[rows]


def blobs(seed):
    sizes, sds = [100, 40, 15, 8], [1, 2, 0.5, 1]
    return datasets.make_blobs(sizes, 12, cluster_std=sds, center_box=(-5, 5), random_state=seed)


def collinear(seed):
    """Each group has a covariance of its own, and five columns are combinations of the others."""
    options = {"n_informative": 8, "n_redundant": 5, "n_classes": 3, "n_clusters_per_class": 1}
    return datasets.make_classification(
        180, 15, class_sep=2, flip_y=0, random_state=seed, **options
    )


def one_normal(seed):
    covariance = datasets.make_spd_matrix(15, random_state=seed)
    X = np.random.default_rng(seed).multivariate_normal(np.zeros(15), covariance, 50)
    return X, np.zeros(50)


SETS = {
    "wine": lambda seed: datasets.load_wine(return_X_y=True),
    "cancer": lambda seed: datasets.load_breast_cancer(return_X_y=True),
    "iris*": lambda seed: datasets.load_iris(return_X_y=True),
    "four digits*": four_digits,
    "unequal blobs*": blobs,
    "collinear*": collinear,
    "one normal*": one_normal,
}


def row(name):
    found = []
    for seed in range(SEEDS):
        X, y = SETS[name](seed)
        theirs = BayesianGaussianMixture(n_components=10, random_state=seed).fit_predict(scale(X))
        both = GaussianMixture(random_state=seed).fit_predict(X), theirs
        found.append([(adjusted_rand_score(y, labels), len(set(labels))) for labels in both])
    cells = [f"{index:.2f}, {count:.1f}" for index, count in np.mean(found, axis=0)]
    return [name, "{} × {}".format(*X.shape), str(len(set(y))), *cells]


if __name__ == "__main__":
    warnings.filterwarnings("ignore", ".*did not converge")
    title = f"The adjusted Rand index and the number of clusters: means over {SEEDS} seeds"
    table(title, ["data", "size", "groups", "jigo", "scikit-learn"], list(map(row, SETS)))
