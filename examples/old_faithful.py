"""How many kinds of eruption has Old Faithful? Start with ten components and let the data decide.

Reads old_faithful.csv (eruptions, waiting) from the folder that JIGO_DATA names, and writes
old_faithful.gif.
"""

import os
import sys
from pathlib import Path

import pandas as pd

import jigo as jg
from jigo.mixture import GaussianMixture

folder = Path(os.environ.get("JIGO_DATA", Path(__file__).parents[2] / "shared" / "data"))
if not (folder / "old_faithful.csv").exists():
    print(
        f"There is no old_faithful.csv in {folder}. Set JIGO_DATA to its folder.", file=sys.stderr
    )
    sys.exit(2)
geyser = pd.read_csv(folder / "old_faithful.csv")

mixture = GaussianMixture(10, random_state=0).fit(geyser)
print(f"{mixture.n_active_} of 10 components hold data (ELBO {mixture.elbo_:.1f}).")
for k in range(mixture.n_active_):
    length, wait = mixture.means_[k]
    print(
        f"  {mixture.weights_[k]:.0%} last {length:.1f} minutes, and a wait of {wait:.0f} follows"
    )

sampled = GaussianMixture(10, method="gibbs", random_state=0).fit(geyser)
low, high = pd.Series(sampled.draws_["weights"][:, 0]).quantile([0.025, 0.975])
print(f"By Gibbs sampling, the share of the first is {low:.0%} to {high:.0%} (95% interval).")

names = ["eruption (minutes)", "wait (minutes)"]
jg.animate(mixture, geyser, "old_faithful.gif", names=names, title="Old Faithful")
print("Wrote old_faithful.gif")
