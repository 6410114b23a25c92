"""What cannot fit in memory is refused before it starts, and a read-only install works."""

import os
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

import jigo as jg
from jigo import gp, mixture
from jigo.runtime import cgroups, memory

RNG = np.random.default_rng(0)
X = RNG.normal(size=(40, 2))
MANY = 10**9


@jg.model
def line(x, y=None):
    mean = jg.deterministic("mean", x @ jg.param("b", jg.Normal(0, 1), 2))
    jg.observe("y", jg.Normal(mean, 1), y)


@pytest.fixture(scope="module")
def post():
    return jg.sample(line(X, X[:, 0]), seed=0)


def on_more_rows(post, rows):
    model = line(np.zeros((rows, 2)), np.zeros(rows))
    return jg.Posterior(model, {"b": post["b"]}, post.stats, backend="native", method="nuts")


def exact():
    return gp.GPRegressor(gp.RBF(1.0), noise_variance=0.1, optimize=False, solver="exact")


TOO_LARGE = {
    "nuts": lambda post: jg.sample(post.model, 10**7),
    "metropolis": lambda post: jg.sample(post.model, 10**7, method="metropolis"),
    "gibbs": lambda post: jg.sample(post.model, 10**7, method="gibbs"),
    "extend": lambda post: jg.extend(post, 10**7),
    "target_ess": lambda post: jg.sample(post.model, target_ess=100, max_draws=10**7),
    "laplace": lambda post: jg.laplace(post.model, MANY),
    "variational": lambda post: jg.variational(post.model, draws=MANY),
    "smc": lambda post: jg.smc(post.model, MANY),
    "simulate": lambda post: post.model.simulate(MANY),
    "predict": lambda post: post.predict(x=np.zeros((50_000, 2))),
    "derived": lambda post: on_more_rows(post, 50_000)["mean"],
    "to_arviz": lambda post: on_more_rows(post, 50_000).to_arviz(),
    "log_likelihood": lambda post: jg.log_likelihood(on_more_rows(post, 50_000)),
    "exact GP": lambda _: exact().fit(RNG.normal(size=(20_000, 2)), np.zeros(20_000)),
    "GP covariance": lambda _: exact().fit(X, X[:, 0]).predict(X.repeat(500, 0), return_cov=True),
    "mixture": lambda _: mixture.GaussianMixture(10**6).fit(X),
    "topics": lambda _: mixture.LDA(10**7).fit(np.ones((40, 10))),
}


@pytest.mark.parametrize("job", TOO_LARGE)
def test_a_job_too_large_is_refused_before_it_takes_any_memory(job, post, monkeypatch):
    monkeypatch.setattr(memory, "spare_memory", lambda: 10**9)
    tracemalloc.start()
    try:
        with pytest.raises(jg.ModelError, match=r"would take [\d,.]+ GB, .* room for 1.0 GB\. \w+"):
            TOO_LARGE[job](post)
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/a/b", {"a/b/memory.max": "max\n", "a/memory.max": "7\n"}, [7]),
        ("0::/outside/the/container", {"memory.max": "5\n"}, [5]),
        ("3:cpu:/a\n2:memory:/a", {"memory/a/memory.limit_in_bytes": "9\n"}, [9]),
        ("0::/", {}, []),
    ],
)
def test_a_containers_limit_is_found(groups, files, expected, tmp_path):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(cgroups.memory_limits(tmp_path)) == expected


@pytest.mark.parametrize("has_home", [True, False])
def test_code_that_cannot_be_cached_beside_its_source_still_runs(has_home, tmp_path):
    # A file in a folder's place stops even the superuser, whom permissions do not.
    (tmp_path / "__pycache__").touch()
    home = tmp_path / ("home" if has_home else "__pycache__")
    script = tmp_path / "script.py"
    script.write_text("from jigo.runtime import cached\nprint(cached(lambda x: x + 1)(1))")
    environment = {k: v for k, v in os.environ.items() if k != "NUMBA_CACHE_DIR"}
    environment |= {"HOME": str(home), "XDG_CACHE_HOME": str(home)}
    done = subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True)
    assert done.stdout == "2\n"
    assert ("NUMBA_CACHE_DIR" in done.stderr) != has_home
    assert any(tmp_path.rglob("*.nbi")) == has_home
