"""Small fits keep BLAS to one thread, and large ones do not."""

import numpy as np
import threadpoolctl
from scipy.linalg import lapack

from jigo.gp import GPRegressor
from jigo.gp.solvers import base


def test_only_large_matrices_are_factored_on_several_threads(monkeypatch):
    blas = threadpoolctl.ThreadpoolController().select(user_api="blas")
    seen, factor = {}, lapack.dpotrf

    def watched(matrix, **options):
        counts = {library.num_threads for library in blas.lib_controllers}
        seen.setdefault(len(matrix), set()).update(counts)
        return factor(matrix, **options)

    monkeypatch.setattr(lapack, "dpotrf", watched)
    monkeypatch.setattr(base, "_SMALL_MATRIX", 40)
    X = np.random.default_rng(0).normal(size=(50, 2))
    with blas.limit(limits=2):
        GPRegressor(restarts=1).fit(X[:30], X[:30, 0])
        GPRegressor(optimize=False).fit(X, X[:, 0])
    assert seen == {30: {1}, 50: {2}}
