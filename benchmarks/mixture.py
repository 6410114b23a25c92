"""GaussianMixture and LDA against scikit-learn, at equal accuracy on held-out data.

    python -m benchmarks.mixture

Each library tries several settings, and each setting is stopped at the first iteration that reaches
the target. The fastest one counts. Both libraries are scored by the same code, from their fitted
parameters. LDA needs the State of the Union counts in the folder that JIGO_DATA names.
"""

import os
import time
import warnings
from pathlib import Path

import numpy as np
from scipy import sparse, special, stats
from sklearn.decomposition import LatentDirichletAllocation
from sklearn.mixture import BayesianGaussianMixture
from threadpoolctl import threadpool_limits

from jigo.mixture import LDA, GaussianMixture

DATA = Path(os.environ.get("JIGO_DATA", Path(__file__).parents[2] / "shared" / "data"))
ROWS, CLUSTERS, COMPONENTS, TOPICS = 100_000, 5, 10, 20
SLACK = 0.005  # Nats a row below the true density that count as having reached it.


def timed(make, X, repeats=1):
    """The fitted estimator, and the least CPU time of `repeats` fits."""
    seconds = []
    for _ in range(repeats):
        start = time.process_time()
        fitted = make().fit(X)
        seconds.append(time.process_time() - start)
    return fitted, min(seconds)


def race(settings, X, reached, budget):
    """The quickest (seconds, estimator, setting) that has `reached` the target."""
    best = None
    for name, make in settings.items():
        low, high, found = 0, None, None
        # Double max_iter until the target is reached, and then bisect.
        while high is None or high - low > max(1, high // 8):
            count = max(2 * low, 2) if high is None else (low + high) // 2
            fitted, seconds = timed(lambda: make(count), X)  # noqa: B023
            if reached(fitted):
                high, found = count, (seconds, fitted, f"{name}max_iter={count}", make, count)
            elif seconds > (best[0] if best else budget) or count > 500:
                break
            else:
                low = count
        if found and (best is None or found[0] < best[0]):
            best = found
    if best is None:
        return None
    seconds, fitted, name, make, count = best
    return min(seconds, timed(lambda: make(count), X, 1 + 2 * (seconds < 1))[1]), fitted, name


def report(title, ours, theirs, score):
    for library, result in (("jigo", ours), ("scikit-learn", theirs)):
        if result is None:
            print(f"| {title} | {library} | target not reached | | | |")
            continue
        seconds, fitted, setting = result
        ratio = f"{theirs[0] / seconds:.1f}x" if theirs and library == "jigo" else ""
        print(f"| {title} | {library} | {setting} | {score(fitted)} | {seconds:.3f} | {ratio} |")


def log_density(weights, means, covariances, X):
    parts = [stats.multivariate_normal(*p).logpdf(X) for p in zip(means, covariances, strict=True)]
    return special.logsumexp(np.log(weights)[:, None] + parts, axis=0).mean()


def gaussians(columns, spread):
    rng = np.random.default_rng(0)
    means = rng.normal(0, spread, (CLUSTERS, columns))
    roots = np.eye(columns) + rng.normal(0, 0.5 / columns**0.5, (CLUSTERS, columns, columns))
    weights = np.arange(2, 2 + CLUSTERS) / np.arange(2, 2 + CLUSTERS).sum()
    labels = rng.choice(CLUSTERS, ROWS + 20_000, p=weights)
    X = means[labels] + np.einsum(
        "nij,nj->ni", roots[labels], rng.normal(size=(len(labels), columns))
    )
    X, held = X[:ROWS], X[ROWS:]
    truth = log_density(weights, means, roots @ roots.mT, held)

    def shortfall(fit):
        return truth - log_density(fit.weights_, fit.means_, fit.covariances_, held)

    def score(fit):
        return f"{shortfall(fit):.4f}, {np.sum(fit.weights_ > 0.001)} components"

    def ours(count=1000):
        return GaussianMixture(COMPONENTS, max_iter=count, random_state=0)

    def theirs(count=100, init="kmeans"):
        return BayesianGaussianMixture(
            n_components=COMPONENTS, max_iter=count, init_params=init, random_state=0
        )

    peers = {
        f"{init}, ": lambda count, init=init: theirs(count, init)
        for init in ("kmeans", "k-means++")
    }
    results = [race(s, X, lambda fit: shortfall(fit) < SLACK, 6) for s in ({"": ours}, peers)]
    report(f"{columns} columns, to the target", *results, score)
    defaults = [(*timed(make, X)[::-1], "defaults") for make in (ours, theirs)]
    report(f"{columns} columns, until it stops", *defaults, score)


def topics():
    document, word, count = np.loadtxt(DATA / "sotu_counts.csv", int, delimiter=",", skiprows=1).T
    X = sparse.csr_array((count, (document, word)))
    held = np.arange(X.shape[0]) % 5 == 0
    X, held = X[~held].astype(float), X[held].toarray()
    seen = np.random.default_rng(0).binomial(held, 0.5)

    def perplexity(fit):
        """Document completion: shares from half of each held-out address, scored on the rest."""
        beta = fit.components_ / fit.components_.sum(axis=1, keepdims=True)
        theta = np.full((len(held), TOPICS), 1 / TOPICS)
        for _ in range(50):
            theta = theta * ((seen / (theta @ beta)) @ beta.T) + 1 / TOPICS
            theta /= theta.sum(axis=1, keepdims=True)
        return np.exp(-np.average(np.log(theta @ beta), weights=held - seen))

    def ours(count=500):
        return LDA(TOPICS, max_iter=count, random_state=0)

    def theirs(count=10, **options):
        return LatentDirichletAllocation(TOPICS, max_iter=count, random_state=0, **options)

    def score(fit):
        return f"{perplexity(fit):.0f}"

    ours(2).fit(X)  # Compiles the loop, or loads it from the cache.
    defaults = [(*timed(make, X, 2)[::-1], "defaults") for make in (ours, theirs)]
    target = 1.005 * perplexity(defaults[1][1])
    online = {"learning_method": "online", "learning_offset": 1, "learning_decay": 0.51}
    options = {f"batch, {n} inner, ": {"max_doc_update_iter": n} for n in (10, 5, 20, 100)}
    options["online, 20 inner, "] = online | {"batch_size": 64, "max_doc_update_iter": 20}
    peers = {name: lambda count, o=o: theirs(count, **o) for name, o in options.items()}
    results = [race(s, X, lambda fit: perplexity(fit) <= target, 3) for s in ({"": ours}, peers)]
    report(f"to a perplexity of {target:.0f}", *results, score)
    report("until it stops", *defaults, score)


def header(title, score):
    print(f"\n{title}\n\n| task | library | setting | {score} | seconds | speed-up |")
    print("| --- | --- | --- | --- | --- | --- |")


if __name__ == "__main__":
    warnings.filterwarnings("ignore", ".*(did not converge|still improving)")
    with threadpool_limits(1):
        header(
            f"Gaussian mixtures on one core: {ROWS:,} rows from {CLUSTERS} clusters, up to "
            f"{COMPONENTS} components. The target is {SLACK} nats a row below the true density.",
            "held-out nats a row lost",
        )
        gaussians(2, 4.0)
        gaussians(10, 1.0)
        if (DATA / "sotu_counts.csv").exists():
            header(
                f"LDA on one core: {TOPICS} topics in the State of the Union addresses. The target "
                "is within 0.5% of scikit-learn's perplexity at its defaults.",
                "held-out perplexity",
            )
            topics()
        else:
            print(f"\nLDA is skipped: there is no sotu_counts.csv in {DATA}. Set JIGO_DATA.")
