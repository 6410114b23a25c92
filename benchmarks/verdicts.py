"""How often `jg.report` doubts right models and wrong ones, on simulated data.

python -m benchmarks.verdicts [--seeds 20] [--first 0] [name ...]
"""

import argparse
import warnings
from collections import Counter

import jax.numpy as jnp
import numpy as np
from scipy.signal import lfilter
from scipy.special import expit

import jigo as jg
from jigo.reporting.criticism import criticise


def regression(n, outcome, family="gaussian", terms="x", sort=None):
    """`outcome(rng, x, z)` is a function of two standard normal predictors."""

    def model(rng):
        x, z = rng.normal(size=(2, n))
        data = {"x": x, "z": z, "y": outcome(rng, x, z)}
        order = np.argsort(data[sort], kind="stable") if sort else slice(None)
        return jg.formula(f"y ~ {terms}", {k: v[order] for k, v in data.items()}, family)

    return model


def grouped(sizes, outcome, family="gaussian", terms="x + (1 | g)"):
    """`outcome(rng, x, a, b)` gets two standard normal effects of each row's group."""

    def model(rng):
        g = np.repeat(np.arange(len(sizes)), sizes)
        x, (a, b) = rng.normal(size=len(g)), rng.normal(size=(2, len(sizes)))[:, g]
        return jg.formula(f"y ~ {terms}", {"g": g, "x": x, "y": outcome(rng, x, a, b)}, family)

    return model


@jg.model
def survival(x, time, censored, shape):
    shape = shape or jg.param("shape", jg.LogNormal(0, 1))
    b = jg.param("b", jg.Normal(0, 2), shape=2)
    life = jg.Weibull(scale=jnp.exp(b[0] + b[1] * x), concentration=shape)
    jg.observe("time", jg.Censored(life, high=np.where(censored, time, np.inf)), time)


def censored(limit, shape=None):
    def model(rng):
        x = rng.normal(size=200)
        time, end = np.exp(0.5 * x) * rng.weibull(1.6, 200), limit(rng, x)
        return survival(x, np.minimum(time, end), time > end, shape)

    return model


@jg.model
def line(x, y, prior=5, floor=None, g=None):
    b = jg.param("b", jg.Normal(0, prior), shape=2)
    noise = jg.Normal(b[0] + b[1] * x, jg.param("sigma", jg.HalfNormal(5)))
    jg.observe("y", noise if floor is None else jg.Censored(noise, low=floor), y)


def by_hand(outcome, n=150, groups=None, **options):
    def model(rng):
        x, g = rng.normal(size=n), rng.integers(groups or 1, size=n)
        y = outcome(rng, x, rng.normal(size=groups or 1)[g])
        return line(x, y, g=g.astype(str) if groups else None, **options)

    return model


def coin(rng, logits):
    return (rng.random(len(logits)) < expit(logits)) * 1


def grades(rng, location):
    return np.digitize(rng.logistic(location), [-1, 0.3, 1.5])


def autoregressive(rng, n, rho):
    return lfilter([1], [1, -rho], rng.normal(size=n))


def linear(rng, x, z):
    return rng.normal(x)


RIGHT = {
    "8 rows": regression(8, linear),
    "20 rows": regression(20, linear, terms="x + z"),
    "200 rows": regression(200, linear, terms="x + z"),
    "3,000 rows": regression(3000, linear),
    "sorted by x": regression(100, linear, sort="x"),
    "sorted by y": regression(100, linear, sort="y"),
    "leverage": regression(40, lambda r, x, z: r.normal(np.exp(2 * x)), terms="exp(2 * x)"),
    "student_t": regression(150, lambda r, x, z: x + r.standard_t(4, len(x)), "student_t"),
    "binary": regression(300, lambda r, x, z: coin(r, x - z), "bernoulli", "x + z"),
    "rare events": regression(400, lambda r, x, z: coin(r, x - 3.5), "bernoulli", sort="y"),
    "poisson": regression(150, lambda r, x, z: r.poisson(np.exp(0.7 * x)), "poisson"),
    "negative binomial": regression(
        150, lambda r, x, z: r.poisson(np.exp(1 + x) * r.gamma(2, 0.5, 150)), "negative_binomial"
    ),
    "gamma": regression(100, lambda r, x, z: r.gamma(3, np.exp(x)), "gamma"),
    "beta": regression(100, lambda r, x, z: r.beta(9 * expit(x / 2), 9 * expit(-x / 2)), "beta"),
    "ordinal": regression(200, lambda r, x, z: grades(r, x), "ordinal"),
    "categorical": regression(
        200, lambda r, x, z: r.gumbel(np.c_[0 * x, x, -x]).argmax(1), "categorical"
    ),
    "pairs": grouped([2] * 100, lambda r, x, a, b: r.normal(x + 2 * a)),
    "singletons": grouped([1, 1, 2, 3, 8] * 12, lambda r, x, a, b: r.normal(x + 2 * a)),
    "varying slopes": grouped(
        [4] * 40, lambda r, x, a, b: r.normal(x + 2 * a + b * x), terms="x + (1 + x | g)"
    ),
    "binary groups": grouped([4] * 60, lambda r, x, a, b: coin(r, x + 1.5 * a), "bernoulli"),
    "an effect for each count": grouped(
        [1] * 100, lambda r, x, a, b: r.poisson(np.exp(2 + x / 2 + a)), "poisson"
    ),
    "censored at random": censored(lambda r, x: r.exponential(2, 200)),
    "censored by arm": censored(lambda r, x: np.where(x > 0, 0.8, 2.5)),
    "tobit": by_hand(lambda r, x, a: np.maximum(r.normal(x), 0), floor=0.0),
}
WRONG = {
    "sine": regression(200, lambda r, x, z: r.normal(x + 0.8 * np.sin(3 * x))),
    "parabola": regression(200, lambda r, x, z: r.normal(x + 0.3 * z**2), terms="x + z"),
    "interaction": regression(200, lambda r, x, z: r.normal(x + 0.4 * x * z), terms="x + z"),
    "growing spread": regression(200, lambda r, x, z: r.normal(x, np.exp(0.35 * x))),
    "lag-1 correlation 0.8": regression(200, lambda r, x, z: x + autoregressive(r, 200, 0.8)),
    "lag-1 correlation 0.35": regression(200, lambda r, x, z: x + autoregressive(r, 200, 0.35)),
    "heavy tails": regression(200, lambda r, x, z: x + r.standard_t(3, 200)),
    "binary parabola": regression(400, lambda r, x, z: coin(r, x + 0.7 * x**2 - 1), "bernoulli"),
    "ordinal parabola": regression(300, lambda r, x, z: grades(r, x + 0.5 * x**2), "ordinal"),
    "overdispersed counts": regression(
        150, lambda r, x, z: r.poisson(np.exp(1 + x / 2) * r.gamma(3, 1 / 3, 150)), "poisson"
    ),
    "ignored groups": by_hand(lambda r, x, a: r.normal(x + 0.7 * a), groups=15),
    "ignored slopes": grouped([10] * 20, lambda r, x, a, b: r.normal(x + a + 0.6 * b * x)),
    "curve in pairs": grouped([2] * 100, lambda r, x, a, b: r.normal(x + 0.6 * x**2 + 2 * a)),
    "constant hazard": censored(lambda r, x: r.exponential(2, 200), shape=1.0),
    "narrow prior": by_hand(lambda r, x, a: r.normal(x + 5), prior=1),
}


def verdict(model, seed):
    """The worst level among the checks against the data, and the first such message."""
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        findings = criticise(jg.sample(model, seed=seed)).findings
    worst = min(findings, key=lambda finding: ["warn", "none", "good"].index(finding.level))
    return worst.level, worst.messages[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first", type=int, default=0)
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.seeds)
    for title, cases in ("right", RIGHT), ("wrong", WRONG):
        total = Counter()
        for name, case in cases.items():
            if options.names and not {name, title} & set(options.names):
                continue
            found = [verdict(case(np.random.default_rng([k, *name.encode()])), k) for k in seeds]
            total += (counts := Counter(level for level, _ in found))
            print(f"{name:26} doubted {counts['warn']:3}, unchecked {counts['none']:3}", flush=True)
            for level, message in found if title == "right" else ():
                print(f"    {message[:110]}\n" * (level != "good"), end="")
        print(f"{title}: {total['warn']} doubted and {total['none']} unchecked of {total.total()}")


if __name__ == "__main__":
    main()
