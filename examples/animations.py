"""Watch Beta, Dirichlet and Gamma posteriors learn.

python examples/animations.py [folder]
"""

import sys
from pathlib import Path

import numpy as np

import jigo as jg

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
folder.mkdir(parents=True, exist_ok=True)
rng = np.random.default_rng(1)
pace = {"frames": 48, "fps": 6}

jg.animate(
    jg.conjugate.BetaBernoulli(2, 2),
    rng.random(500) < 0.3,
    folder / "beta.gif",
    truth=0.3,
    title="Beta: a bent coin",
    label="probability of heads",
    **pace,
)

habits = {"rock": 0.5, "paper": 0.2, "scissors": 0.3}
jg.animate(
    jg.conjugate.DirichletCategorical(2, categories=list(habits)),
    rng.choice(list(habits), size=500, p=list(habits.values())),
    folder / "dirichlet.gif",
    truth=habits,
    title="Dirichlet: an opponent's habits",
    **pace,
)

jg.animate(
    jg.conjugate.GammaPoisson(shape=2, rate=1),
    rng.poisson(4, size=500),
    folder / "gamma.gif",
    truth=4,
    title="Gamma: calls to a help desk",
    label="calls per hour",
    **pace,
)
print(f"Wrote beta.gif, dirichlet.gif and gamma.gif in {folder.resolve()}")
