"""The sparse LDLᵀ factorisation and its derivatives, against dense linear algebra."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jigo.compiler import Kernel, SparseLDL, analyse, trace

N = 25
PATTERNS = {
    "chain": [(k, k - 1) for k in range(1, N - 1)],
    "nested": [(20 + k // 5, k) for k in range(20)],
    "random": np.sort(np.random.default_rng(0).integers(N - 1, size=(40, 2)))[:, ::-1],
}


@pytest.mark.parametrize("native", [True, False])
@pytest.mark.parametrize("name", PATTERNS)
def test_values_and_gradients(name, native):
    rng, everything = np.random.default_rng(1), np.arange(N)
    rows, columns = np.r_[PATTERNS[name], np.c_[everything, everything], [(N - 1, 3)]].T
    coefficients = np.where(rows == columns, 9, rng.uniform(-1, 1, len(rows)))
    weights, pattern = np.sort(rng.integers(3, size=len(rows))), analyse(rows, columns, N, 1e9)
    matrix = SparseLDL.of(pattern, weights, pattern.places(rows, columns))
    probe = rng.normal(size=N)

    def sparse(w, right):
        factor = matrix.factorise(w, jnp.asarray(coefficients))
        return jnp.log(factor[:N]).sum() + probe @ jnp.sin(matrix.solve(factor, right))

    def dense(w, right):
        lower = jnp.zeros((N, N)).at[rows, columns].add(w[weights] * coefficients)
        root = jnp.linalg.cholesky((lower + jnp.tril(lower, -1).T)[np.ix_(*[pattern.order] * 2)])
        x = jnp.linalg.solve((root / jnp.diag(root)).T, right)
        return 2 * jnp.log(jnp.diag(root)).sum() + probe @ jnp.sin(x)

    at = np.array([0.9, 1.1, 1.3]), rng.normal(size=N)
    kernel = Kernel(trace(jax.value_and_grad(sparse, (0, 1)), [(3,), (N,)]), 2, native=native)
    assert (kernel.backend == "native") == native
    with jax.enable_x64(True):
        expected = jax.tree.leaves(jax.jit(jax.value_and_grad(dense, (0, 1)))(*at))
    for ours, theirs in zip(kernel(*at), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-10, atol=1e-12)


def test_a_shuffled_series_does_not_fill_in_and_a_full_matrix_is_refused():
    shuffled = np.random.default_rng(0).permutation(5000)
    assert len(analyse(shuffled[1:], shuffled[:-1], 5001, 1e9).rows) == 4999
    assert analyse(*np.tril_indices(200), 200, 1e5) is None
