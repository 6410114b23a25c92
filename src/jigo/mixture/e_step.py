"""The E step: assign the rows to components, and sum each component's sufficient statistics.

Coordinate ascent weights a row by its responsibilities. Gibbs sampling draws a label from them.
"""

from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from jigo.mixture.family import ComponentFamily, RowLikelihood
from jigo.runtime import ranges

#: Numbers in the arrays of one block of rows, so that they stay in a core's own cache.
_BLOCK = 65_536
#: Smaller probabilities count as this one. Products with subnormal numbers are very slow.
_LOG_FLOOR = -100.0


class Assignment(NamedTuple):
    #: The conjugate statistics of each component's rows.
    statistics: Any
    #: The entropy of the labels' distribution.
    entropy: float
    #: At [j, k], the weight of the rows that component j shares with k of the reference.
    overlap: np.ndarray


def blocks(rows: int, width: int) -> list[slice]:
    """Ranges of rows, for work that holds `width` numbers for each."""
    return ranges(rows, max(_BLOCK // width, 128))


def sweep(
    family: ComponentFamily,
    x: np.ndarray,
    likelihood: RowLikelihood,
    log_weights: np.ndarray,
    rng: np.random.Generator | None = None,
    reference: np.ndarray | None = None,
) -> Assignment:
    """Assign the rows of `x`, at random if there is an `rng`.

    The overlap is with the labels `reference`, or else with this assignment itself.
    """
    count, coefficients = len(log_weights), likelihood.coefficients
    components = np.arange(count)[:, None]
    width = count * len(x) if coefficients is None else coefficients.shape[1] + 2 * count
    parts, entropy, overlap = [], 0.0, np.zeros((count, count))
    for rows in blocks(x.shape[1], width):
        if coefficients is None:
            logits = likelihood.direct(x[:, rows])
        else:
            features = family.features(x[:, rows])
            logits = coefficients @ features
        logits += log_weights[:, None]
        logits -= logits.max(axis=0)
        shares = np.exp(np.maximum(logits, _LOG_FLOOR, out=logits))
        totals = shares.sum(axis=0)
        if rng is None:
            shares *= 1 / totals
            entropy += np.log(totals).sum() - np.vdot(shares, logits)
        else:
            below = np.cumsum(shares[:-1], axis=0) <= totals * rng.random(len(totals))
            shares = (below.sum(axis=0) == components).astype(float)
        overlap += shares @ (shares if reference is None else reference[rows] == components).T
        if coefficients is None:
            parts.append(family.summarise(shares, x[:, rows]))
        else:
            parts.append(shares @ features.T)
    if coefficients is None:
        return Assignment(reduce(lambda a, b: a.merge(b), parts), entropy, overlap)
    return Assignment(family.statistics(reduce(np.add, parts)), entropy, overlap)
