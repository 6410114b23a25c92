"""Logistic regression: simulate a trial, and recover the effect of a treatment."""

import jax
import jax.numpy as jnp
import numpy as np

import jigo as jg


@jg.model
def trial(treated, age, recovered=None):
    baseline = jg.param("baseline", jg.Normal(0, 2.5))
    treatment = jg.param("treatment", jg.Normal(0, 2.5))
    per_decade = jg.param("per_decade", jg.Normal(0, 2.5))
    logits = baseline + treatment * treated + per_decade * (age - 50) / 10
    jg.deterministic("odds_ratio", jnp.exp(treatment))
    jg.deterministic("chance", jax.nn.sigmoid(logits))
    jg.observe("recovered", jg.Bernoulli(logits=logits), recovered)


truth = {"baseline": -0.5, "treatment": 0.8, "per_decade": -0.4}
rng = np.random.default_rng(0)
treated, age = rng.random(2000) < 0.5, rng.uniform(20, 80, 2000)
logits = truth["baseline"] + truth["treatment"] * treated + truth["per_decade"] * (age - 50) / 10
recovered = rng.logistic(logits) > 0

post = jg.sample(trial(treated, age, recovered), seed=0)
print(post)

table = post.summary(truth)
errors = (table["mean"] - list(truth.values())) / table["sd"]
assert errors.abs().max() < 4, errors
print(f"\nEvery true value is within {errors.abs().max():.1f} sd of its estimate.")

chance = post.predict(treated=[False, True], age=[65, 65])["chance"].mean(axis=(0, 1))
print(f"At 65, the chance of recovery is {chance[0]:.0%} untreated and {chance[1]:.0%} treated.")
