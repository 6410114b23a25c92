"""An A/B test: should the first gate of a mobile game stand at level 30 or at level 40?

The counts are from the Cookie Cats experiment on 90,189 players, by Tactile Entertainment,
published through DataCamp and Kaggle.
"""

import pandas as pd

import jigo as jg

versions = ["gate_30", "gate_40"]
players = [44_700, 45_489]
returned = {"day 1": [20_034, 20_119], "day 7": [8_502, 8_279]}

prior = jg.conjugate.BetaBernoulli(a=[1, 1], b=[1, 1])  # One arm for each version.
for day, counts in returned.items():
    state = prior.update(counts, trials=players)
    low, high = state.interval(0.95)
    table = {
        "retention": state.posterior.mean,
        "95% from": low,
        "to": high,
        "P(best)": state.probability_best(),
        "expected loss": state.expected_loss(),
    }
    print(f"Players back on {day}")
    print(pd.DataFrame(table, index=versions).to_string(float_format="{:.4%}".format), end="\n\n")
