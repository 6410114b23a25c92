"""Latent Dirichlet allocation."""

import warnings
from dataclasses import KW_ONLY, dataclass
from itertools import islice
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from jigo.data import REAL, atomic
from jigo.errors import ConvergenceWarning, ModelError
from jigo.mixture.inputs import read_table
from jigo.mixture.topics import Dirichlets, Topics, ascend, infer, warm_up
from jigo.runtime import (
    generator,
    require_above,
    require_count,
    require_memory,
    single_threaded_blas,
)
from jigo.storage import StorableEstimator

#: The warm-up may take this share of the iterations.
_WARM_UP = 0.9
_WEIGHT = REAL._replace(
    expected="a count or weight that is not negative", remedy="Pass counts of words.", low=0
)


@dataclass(eq=False, repr=False)
class LDA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, StorableEstimator):
    """Topics in a matrix of counts, (documents, words), by mean-field coordinate ascent.

    Each topic's word probabilities β ~ Dirichlet(η), each document's topic shares θ ~ Dirichlet(α),
    and each token picks a topic from θ and then a word from that topic's β.

    Args:
        n_components: The number of topics.
        doc_topic_prior: α; by default 1 / n_components.
        topic_word_prior: η; by default 1 / n_components.
        tol: Each phase stops when an iteration gains less than this for each token.
        max_iter: The most passes over the counts, in the warm-up and coordinate ascent together.
        random_state: None, an integer, a `RandomState` or a `Generator`.

    Attributes:
        components_: The parameters of each topic's Dirichlet posterior, (topics, words), with the
            largest topic first. Divided by its sum, a row is the words' probabilities.
        n_iter_: The passes made.
        elbo_, elbo_path_, converged_: Of coordinate ascent. The ELBO bounds the log
            probability of the tokens in a fixed order.
    """

    _FITTED = (
        *("elbo", "elbo_path", "n_iter", "converged"),
        *("doc_topic_prior", "topic_word_prior", "components"),
    )

    n_components: int = 10
    _: KW_ONLY
    doc_topic_prior: float | None = None
    topic_word_prior: float | None = None
    tol: float = 3e-4
    max_iter: int = 500
    random_state: Any = None

    @atomic
    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn topics from X, which may be sparse. `y` is ignored."""
        require_count("n_components", self.n_components)
        require_count("max_iter", self.max_iter)
        tolerance = require_above("tol", self.tol, or_equal=True)
        self.doc_topic_prior_ = self._prior("doc_topic_prior")
        self.topic_word_prior_ = self._prior("topic_word_prior")
        X = self._read(X, reset=True)
        _require_memory(X, self.n_components, "Lower n_components, or drop rare words.")
        tokens = _tokens(X)
        documents, words = ((n, self.n_components) for n in X.shape)
        noise = generator(self.random_state, "random_state").standard_exponential(words)
        topics = Topics(
            Dirichlets(np.ones(documents), self.doc_topic_prior_, 1),
            Dirichlets(noise * max(1, self.topic_word_prior_), self.topic_word_prior_, 0),
        )
        path: list[float] = []
        with single_threaded_blas():
            start, taken = warm_up(X, topics, tolerance, int(_WARM_UP * self.max_iter))
            for topics, elbo in islice(ascend(X, start), self.max_iter - taken):  # noqa: B007
                self.converged_ = bool(path and elbo - path[-1] <= tolerance * tokens)
                path.append(float(elbo))
                if self.converged_:
                    break
        counts = topics.words.counts.T
        order = np.argsort(-counts.sum(axis=1), kind="stable")
        self.components_ = counts[order] + self.topic_word_prior_
        self.elbo_path_, self.elbo_, self.n_iter_ = np.array(path), path[-1], taken + len(path)
        if not self.converged_:
            warnings.warn(
                f"LDA was still improving after max_iter={self.max_iter} iterations. Raise it.",
                ConvergenceWarning,
                stacklevel=3,
            )
        return self

    def transform(self, X: Any) -> np.ndarray:
        """The expected share of each topic in each document. An empty one gets even shares."""
        return self._infer(X)[0].mean()

    def score(self, X: Any, y: Any = None) -> float:
        """A lower bound on the log probability of the tokens of X, given the mean topics."""
        return float(self._infer(X)[1])

    def perplexity(self, X: Any) -> float:
        """exp(-score / tokens): at most this many equally likely words would be as surprising."""
        return float(np.exp(-self.score(X) / _tokens(self._read(X, reset=False))))

    def top_words(self, count: int = 10, vocabulary: Any = None) -> np.ndarray:
        """Each topic's likeliest words, (topics, count), by name if the columns have names."""
        check_is_fitted(self, "components_")
        require_count("count", count)
        if vocabulary is None:
            vocabulary = getattr(self, "feature_names_in_", np.arange(self.n_features_in_))
        if np.shape(vocabulary) != (self.n_features_in_,):
            raise ModelError(
                f"vocabulary has the shape {np.shape(vocabulary)}; expected a list of "
                f"{self.n_features_in_} words, in the order of the columns."
            )
        return np.asarray(vocabulary)[np.argsort(-self.components_, kind="stable")[:, :count]]

    def _prior(self, name: str) -> float:
        value = getattr(self, name)
        return 1 / self.n_components if value is None else require_above(name, value)

    def _read(self, X: Any, *, reset: bool) -> Any:
        X = sparse.csr_array(read_table(self, X, _WEIGHT, reset=reset, accept_sparse="csr"))
        try:
            # The compiled loop trusts the indices, and SciPy does not check them by default.
            X.check_format()
        except ValueError as error:
            raise ModelError(f"X is not a valid sparse matrix: {error}. Build it again.") from None
        return X

    def _infer(self, X: Any) -> tuple[Dirichlets, float]:
        check_is_fitted(self, "components_")
        X = self._read(X, reset=False)
        _require_memory(X, len(self.components_), "Pass some of the documents at a time.")
        beta = np.ascontiguousarray(self.components_.T / self.components_.sum(axis=1))
        return infer(X, beta, self.doc_topic_prior_)

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = tags.input_tags.sparse = True
        return tags


def _require_memory(X: Any, topics: int, remedy: str) -> None:
    what = f"{topics:,} topics in {X.shape[0]:,} documents of {X.shape[1]:,} words"
    require_memory(8 * int(topics) * sum(X.shape), what, remedy)


def _tokens(X: Any) -> float:
    if not (total := float(X.data.sum())):
        raise ModelError("Every count in X is 0; expected at least one word. Check the vocabulary.")
    return total
