"""Linear regression: simulate data, recover the coefficients, and predict new rows."""

import numpy as np

import jigo as jg


@jg.model
def regression(X, y=None):
    intercept = jg.param("intercept", jg.Normal(0, 10))
    slopes = jg.param("slopes", jg.Normal(0, 5), shape=X.shape[1])
    sigma = jg.param("sigma", jg.HalfNormal(5))
    jg.observe("y", jg.Normal(intercept + X @ slopes, sigma), y)


truth = {"intercept": 1.0, "slopes": np.array([2.0, -0.5, 0.0]), "sigma": 0.7}
rng = np.random.default_rng(0)
X = rng.normal(size=(1000, 3))
y = rng.normal(truth["intercept"] + X @ truth["slopes"], truth["sigma"])

post = jg.sample(regression(X[:500], y[:500]), seed=0)
print(post)

table = post.summary(truth)
errors = (table["mean"] - np.hstack(list(truth.values()))) / table["sd"]
assert errors.abs().max() < 4, errors
print(f"\nEvery true value is within {errors.abs().max():.1f} sd of its estimate.")

low, high = np.quantile(post.predict(X=X[500:], seed=0)["y"], [0.05, 0.95], axis=(0, 1))
covered = np.mean((low < y[500:]) & (y[500:] < high))
assert abs(covered - 0.9) < 0.07, covered
print(f"The 90% predictive intervals hold {covered:.0%} of 500 new rows.")
