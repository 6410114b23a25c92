"""Partial pooling: small classes borrow strength from the rest, and a new class is predicted."""

import numpy as np
import pandas as pd

import jigo as jg


@jg.model
def scores(classroom, score=None):
    classroom = jg.group("classroom", classroom)
    mu = jg.param("mu", jg.Normal(50, 20))
    tau = jg.param("tau", jg.HalfNormal(10))
    level = jg.param("level", jg.Normal(mu, tau), dims="classroom")
    sigma = jg.param("sigma", jg.HalfNormal(20))
    jg.observe("score", jg.Normal(level[classroom], sigma), score)


truth = {"mu": 60.0, "tau": 5.0, "sigma": 10.0}
rng = np.random.default_rng(0)
names = [f"room {k:03}" for k in range(120)]
levels = pd.Series(rng.normal(truth["mu"], truth["tau"], len(names)), names)
pupils = pd.DataFrame({"classroom": np.repeat(names, rng.integers(2, 10, len(names)))})
pupils["score"] = rng.normal(levels[pupils["classroom"]], truth["sigma"])

post = jg.sample(scores(pupils["classroom"], pupils["score"]), seed=0)
print(post)

table = post.summary(truth)
errors = (table["mean"] - list(truth.values())) / table["sd"]
assert errors.abs().max() < 4, errors
print(f"\nEvery true value is within {errors.abs().max():.1f} sd of its estimate.")

pooled = pd.Series(post["level"].mean(axis=(0, 1)), post.coords["classroom"])
separate = pupils.groupby("classroom")["score"].mean()
pooled_error, separate_error = (np.sqrt(np.mean((x - levels) ** 2)) for x in (pooled, separate))
assert pooled_error < separate_error
print(f"Error of the class levels: {pooled_error:.2f} pooled, {separate_error:.2f} as plain means.")

known, unseen = post.predict(classroom=["room 000", "a new room"], seed=0)["score"].std(axis=(0, 1))
print(f"The sd of a new pupil's score is {known:.1f} in room 000 and {unseen:.1f} in a new room.")
