"""LDA against the textbook updates, a known corpus and scikit-learn."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, optimize, sparse, special, stats
from sklearn.decomposition import LatentDirichletAllocation

import jigo as jg
from jigo.mixture import LDA
from jigo.mixture.topics import Dirichlets, Topics, ascend

rng = np.random.default_rng(0)
BETA, THETA = rng.dirichlet(np.full(60, 0.1), 4), rng.dirichlet(np.full(4, 0.25), 300)
X = rng.multinomial(120, THETA @ BETA)


def test_an_update_and_its_elbo_are_the_textbook_ones():
    alpha, eta, counts = 0.3, 0.2, X[:7]
    gamma, lam = alpha + rng.gamma(2, size=(7, 3)), eta + rng.gamma(2, size=(3, 60))

    def expected_log(a):
        return special.digamma(a) - special.digamma(a.sum(axis=1, keepdims=True))

    start = Topics(Dirichlets(gamma - alpha, alpha, 1), Dirichlets((lam - eta).T.copy(), eta, 0))
    found, elbo = next(ascend(sparse.csr_array(counts, dtype=float), start))

    phi = special.softmax(expected_log(gamma)[..., None] + expected_log(lam), axis=1)
    tokens = phi * counts[:, None]
    gamma, lam = alpha + tokens.sum(axis=2), eta + tokens.sum(axis=0)
    assert_allclose(found.documents.counts + alpha, gamma)
    assert_allclose(found.words.counts.T + eta, lam)
    bound = np.sum(tokens * (expected_log(gamma)[..., None] + expected_log(lam) - np.log(phi)))
    for rows, prior in ((gamma, alpha), (lam, eta)):
        size = rows.shape[1]
        bound += len(rows) * (special.gammaln(size * prior) - size * special.gammaln(prior))
        bound += (prior - 1) * expected_log(rows).sum()
        bound += sum(stats.dirichlet(row).entropy() for row in rows)
    assert_allclose(elbo, bound)


@pytest.mark.parametrize("prior", [1e-4, None, 5])
def test_the_elbo_never_falls(prior):
    fit = LDA(6, doc_topic_prior=prior, topic_word_prior=prior, tol=1e-5, random_state=0).fit(X)
    assert np.diff(fit.elbo_path_).min() > -1e-9 * abs(fit.elbo_)


def test_known_topics_are_found_and_sparse_equals_dense():
    fit = LDA(4, random_state=0).fit(sparse.coo_matrix(X))
    assert_array_equal(fit.components_, LDA(4, random_state=0).fit(X).components_)
    topics = fit.components_ / fit.components_.sum(axis=1, keepdims=True)
    distances = np.abs(BETA[:, None] - topics).sum(axis=-1) / 2
    match = optimize.linear_sum_assignment(distances)
    assert distances[match].max() < 0.05
    assert np.abs(fit.transform(X)[:, match[1]] - THETA).mean() < 0.03
    assert_array_equal(fit.top_words(1)[:, 0], topics.argmax(axis=1))


def test_shares_equal_scikit_learns_for_the_same_topics():
    fit = LDA(4, random_state=0).fit(X)
    peer = LatentDirichletAllocation(4, max_iter=1, mean_change_tol=1e-7, max_doc_update_iter=999)
    peer.fit(X[:5]).exp_dirichlet_component_ = fit.components_ / fit.components_.sum(1)[:, None]
    documents = np.r_[X[:20], np.zeros((1, 60))]
    assert_allclose(fit.transform(documents), peer.transform(documents), atol=1e-3)


def test_the_score_is_a_close_lower_bound():
    fit = LDA(2, doc_topic_prior=1, random_state=0).fit(X)
    a, b = fit.components_ / fit.components_.sum(axis=1, keepdims=True)
    score = fit.score(X[:1])
    ratio = integrate.quad(lambda t: np.exp(X[0] @ np.log(t * a + (1 - t) * b) - score), 0, 1)[0]
    assert 0 < np.log(ratio) < 1
    assert_allclose(fit.perplexity(X[:1]), np.exp(-score / 120))


def test_words_are_named_by_columns_or_a_vocabulary():
    words = [f"w{k}" for k in range(60)]
    fit = LDA(4, random_state=0).fit(pd.DataFrame(X, columns=words))
    assert_array_equal(fit.top_words(3), fit.top_words(3, words))
    with pytest.raises(jg.ModelError, match="60 words"):
        fit.top_words(3, words[:5])


def test_an_index_beyond_the_columns_is_refused():
    broken = sparse.csr_array(([1.0], [7], [0, 1]), shape=(1, 3))
    with pytest.raises(jg.ModelError, match="not a valid sparse matrix"):
        LDA().fit(broken)


def test_state_of_the_union_topics_beat_one_topic_on_held_out_addresses(table):
    counts = table("sotu_counts.csv")
    corpus = sparse.csr_array((counts["count"], (counts["doc"], counts["word"])))
    held = np.arange(corpus.shape[0]) % 5 == 0
    one, many = (
        LDA(k, random_state=0).fit(corpus[~held]).perplexity(corpus[held]) for k in (1, 10)
    )
    frequencies = (corpus[~held].sum(axis=0) + 1) / (corpus[~held].sum() + corpus.shape[1])
    assert_allclose(np.log(one), -np.average(np.log(frequencies), weights=corpus[held].sum(axis=0)))
    assert many < 0.8 * one
