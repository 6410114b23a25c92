"""When did coal mines become safer? The year is a discrete parameter, written as just that."""

import os
import sys
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy import special

import jigo as jg

folder = Path(os.environ.get("JIGO_DATA", Path(__file__).parents[2] / "shared" / "data"))
if not (path := folder / "coal_disasters_yearly.csv").exists():
    print(f"There is no {path.name} in {folder}. Set JIGO_DATA to its folder.", file=sys.stderr)
    sys.exit(2)


@jg.model
def coal(year, disasters=None):
    change = jg.param("change", jg.DiscreteUniform(year.min(), year.max()))
    before = jg.param("before", jg.Exponential(1))
    after = jg.param("after", jg.Exponential(1))
    jg.observe("disasters", jg.Poisson(jnp.where(year < change, before, after)), disasters)


table = pd.read_csv(path)
year, disasters = table["year"].to_numpy(), table["disasters"].to_numpy()
model = coal(year, disasters)
print(model.explain())
post = jg.sample(model, seed=0)
print(f"\n{post}")

# The rates integrate out in closed form, which gives the exact answer to compare with.
earlier = year < year[:, None]
sides = np.stack([earlier, ~earlier])
shape, rate = 1 + sides @ disasters, 1 + sides.sum(-1)
exact = special.softmax((special.gammaln(shape) - shape * np.log(rate)).sum(0))
sampled = np.mean(post["change"][..., None] == year, axis=(0, 1))
chances = pd.DataFrame({"sampled": sampled, "exact": exact}, pd.Index(year, name="change"))
print(f"\n{chances.nlargest(5, 'exact').round(3)}")
assert np.abs(sampled - exact).max() < 0.03
