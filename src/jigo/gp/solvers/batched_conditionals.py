"""Many small Gaussian conditionals at once. The last axis of each array runs over vector lanes."""

import numpy as np

from jigo.runtime import cached

LANES = 16


@cached(fastmath={"contract"})
def condition_last(K: np.ndarray, y: np.ndarray, solved: np.ndarray) -> None:
    """Regress the last of `size` Gaussian variables on the others, c, in each lane.

    K is (size, size, LANES), and its lower triangle becomes the Cholesky factor but for the last
    entry, which becomes the conditional variance. `solved` is (2, size, LANES) and receives
    K_cc⁻¹ k_c, the regression weights, and K_cc⁻¹ y_c, each followed by a zero.
    """
    last = len(K) - 1
    total, inverse = np.empty(LANES), np.empty((last, LANES))
    for i in range(last + 2):
        # y is eliminated as one more row of the matrix.
        row = K[i] if i <= last else solved[1]
        source = K[i] if i <= last else y
        for j in range(min(i, last) + 1):
            for lane in range(LANES):
                total[lane] = source[j, lane]
            for k in range(j):
                for lane in range(LANES):
                    total[lane] -= row[k, lane] * K[j, k, lane]
            for lane in range(LANES):
                row[j, lane] = total[lane]
            if j < min(i, last):
                for lane in range(LANES):
                    row[j, lane] *= inverse[j, lane]
            elif j < last:
                for lane in range(LANES):
                    row[j, lane] = np.sqrt(total[lane])
                    inverse[j, lane] = 1 / row[j, lane]
    for j in range(last):
        for lane in range(LANES):
            solved[0, j, lane] = K[last, j, lane]
    for vector in solved:
        for lane in range(LANES):
            vector[last, lane] = 0.0
        for j in range(last - 1, -1, -1):
            for lane in range(LANES):
                total[lane] = vector[j, lane] * inverse[j, lane]
            for lane in range(LANES):
                vector[j, lane] = total[lane]
            for k in range(j):
                for lane in range(LANES):
                    vector[k, lane] -= K[j, k, lane] * total[lane]
