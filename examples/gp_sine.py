"""A noisy sine from 20 points, with nothing scaled or tuned. Writes gp_sine.png."""

import numpy as np

from jigo.gp import GPRegressor

rng = np.random.default_rng(0)
X = rng.uniform(0, 1, size=(20, 1))
y = np.sin(2 * np.pi * X[:, 0]) + 0.15 * rng.normal(size=20)

gp = GPRegressor().fit(X, y)
print(f"kernel: {gp.kernel_}")
print(f"noise sd: {gp.noise_variance_**0.5:.3f} (the truth is 0.15)")
print(f"leave-one-out log density per point: {gp.leave_one_out().log_predictive.mean():.3f}")

gp.plot().savefig("gp_sine.png", dpi=110)
