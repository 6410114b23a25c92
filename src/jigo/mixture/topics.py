"""Mean-field updates for latent Dirichlet allocation, on a sparse matrix of counts.

A token of word w in document d belongs to topic k with a probability proportional to
θ[d, k] β[w, k]. Those probabilities are never stored: one pass over the counts gives their sums by
document and by word, which are the data of the Dirichlet updates.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from jigo.runtime import cached

#: Weights are kept above this, so that no product of two is subnormal or zero.
_LOG_FLOOR = -300.0
#: The over-relaxation factor of the warm-up's updates, on the log scale.
_RELAXATION = 1.8
#: Gains are small at first too, while the topics are still alike.
_FEWEST_STEPS = 10
#: A new document is done when no topic's share of it moves by more than this.
_SETTLED, _MOST_STEPS = 1e-5, 500


@cached(fastmath={"reassoc", "contract"})
def _expected_counts(
    starts: np.ndarray,
    words: np.ndarray,
    counts: np.ndarray,
    documents: np.ndarray,
    theta: np.ndarray,
    beta: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    by_document, by_word = np.zeros_like(theta), np.zeros_like(beta)
    totals = np.ones(len(counts))
    topics = theta.shape[1]
    for row, document in enumerate(documents):
        for entry in range(starts[document], starts[document + 1]):
            word, total = np.uint64(words[entry]), 0.0
            for k in range(topics):
                total += theta[row, k] * beta[word, k]
            totals[entry] = total
        for entry in range(starts[document], starts[document + 1]):
            word, weight = np.uint64(words[entry]), counts[entry] / totals[entry]
            for k in range(topics):
                by_document[row, k] += weight * beta[word, k]
                by_word[word, k] += weight * theta[row, k]
    return by_document * theta, by_word * beta, totals


def expected_counts(
    X: Any, theta: np.ndarray, beta: np.ndarray, documents: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Expected counts (documents, topics) and (words, topics), and Σₖ θ β for each entry of X."""
    documents = np.arange(X.shape[0]) if documents is None else documents
    return _expected_counts(X.indptr, X.indices, X.data, documents, theta, beta)


class Dirichlets(NamedTuple):
    """Dirichlet posteriors along `axis`, from a symmetric `prior` and expected `counts`."""

    counts: np.ndarray
    prior: float
    axis: int

    def mean(self) -> np.ndarray:
        alpha = self.counts + self.prior
        return alpha / alpha.sum(self.axis, keepdims=True)

    def log_weights(self) -> np.ndarray:
        """E[log p], raised to the floor."""
        alpha = self.counts + self.prior
        logs = special.digamma(alpha) - special.digamma(alpha.sum(self.axis, keepdims=True))
        return np.maximum(logs, _LOG_FLOOR)

    def log_evidence(self) -> float:
        whole = self.prior * self.counts.shape[self.axis]
        parts = special.gammaln(self.counts + self.prior) - special.gammaln(self.prior)
        totals = special.gammaln(self.counts.sum(self.axis) + whole) - special.gammaln(whole)
        return float(parts.sum() - totals.sum())


class Topics(NamedTuple):
    documents: Dirichlets
    words: Dirichlets

    def with_counts(self, documents: np.ndarray, words: np.ndarray) -> "Topics":
        return Topics(self.documents._replace(counts=documents), self.words._replace(counts=words))


def warm_up(X: Any, topics: Topics, tolerance: float, steps: int) -> tuple[Topics, int]:
    """Over-relaxed EM with posterior means, until it gains under `tolerance` for each token.

    Coordinate ascent uses exp E[log p], which is nearly zero for a count below one, so from a
    random start it excludes words from topics too early. Also returns the number of steps taken.
    """
    fits, enough = [-np.inf], tolerance * X.data.sum()
    theta, beta = topics.documents.mean(), topics.words.mean()
    for _ in range(steps):
        by_document, by_word, totals = expected_counts(X, theta, beta)
        topics = topics.with_counts(by_document, by_word)
        fits.append(X.data @ np.log(totals))
        gains = np.diff(fits[-3:])
        if len(fits) > _FEWEST_STEPS and 0 <= gains[-1] <= min(gains[0], enough):
            break
        relaxation = _RELAXATION if gains[-1] > 0 else 1
        theta = _over_relaxed(theta, topics.documents.mean(), relaxation, 1)
        beta = _over_relaxed(beta, topics.words.mean(), relaxation, 0)
    return topics, len(fits) - 1


def _over_relaxed(old: np.ndarray, new: np.ndarray, relaxation: float, axis: int) -> np.ndarray:
    further = new * (new / old) ** (relaxation - 1)
    return further / further.sum(axis, keepdims=True)


def ascend(X: Any, topics: Topics) -> Iterator[tuple[Topics, float]]:
    """Endless coordinate ascent. The ELBO is the Dirichlets' evidence plus the labels' entropy."""
    while True:
        log_theta, log_beta = (part.log_weights() for part in topics)
        by_document, by_word, totals = expected_counts(X, np.exp(log_theta), np.exp(log_beta))
        topics = topics.with_counts(by_document, by_word)
        entropy = X.data @ np.log(totals) - np.vdot(by_document, log_theta)
        entropy -= np.vdot(by_word, log_beta)
        yield topics, entropy + sum(part.log_evidence() for part in topics)


def infer(X: Any, beta: np.ndarray, prior: float) -> tuple[Dirichlets, float]:
    """Each document's topics when the words' probabilities are `beta`, and a bound on log p(X)."""
    lengths = np.asarray(X.sum(axis=1)).reshape(-1, 1)
    found = Dirichlets(np.tile(lengths / beta.shape[1], beta.shape[1]), prior, 1)
    moving = np.flatnonzero(lengths)
    for _ in range(_MOST_STEPS):
        if not len(moving):
            break
        before = found.counts[moving]
        theta = np.exp(Dirichlets(before, prior, 1).log_weights())
        found.counts[moving] = after = expected_counts(X, theta, beta, moving)[0]
        moving = moving[np.abs(after - before).max(axis=1) > _SETTLED * lengths[moving, 0]]
    log_theta = found.log_weights()
    counts, _, totals = expected_counts(X, np.exp(log_theta), beta)
    found = found._replace(counts=counts)
    return found, X.data @ np.log(totals) - np.vdot(counts, log_theta) + found.log_evidence()
