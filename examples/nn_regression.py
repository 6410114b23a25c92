"""A regression with a gap in its inputs and noise that grows. Writes nn_regression.png."""

import matplotlib.pyplot as plt
import numpy as np

from jigo.nn import BayesianRegressor, calibration


def noise_sd(x):
    return 0.05 + 0.03 * (x + 4)


def simulate(rows, rng):
    x = rng.choice([-1, 1], rows) * rng.uniform(1.2, 4, rows)
    return x[:, None], np.sin(2 * x) + noise_sd(x) * rng.normal(size=rows)


rng = np.random.default_rng(0)
X, y = simulate(400, rng)
net = BayesianRegressor().fit(X, y)
for name, score in calibration(net, *simulate(1000, rng)).items():
    print(f"{name} on new rows: {score:.3f}")

x = np.linspace(-5.5, 5.5, 250)
grid = x[:, None]
epistemic, aleatoric = net.uncertainty(grid)

figure, (top, bottom) = plt.subplots(
    2, sharex=True, figsize=(6.4, 4.8), height_ratios=(3, 2), layout="constrained"
)
top.fill_between(x, *net.interval(grid), color="#0072b2", alpha=0.2, lw=0, label="95% interval")
top.plot(x, net.predict(grid), color="#0072b2", label="mean")
top.plot(x, np.sin(2 * x), "--", color="#6e6e6e", linewidth=1, label="truth")
top.plot(X, y, ".", color="#222222", markersize=2)
top.set(ylabel="y", ylim=(-3, 3))
bottom.plot(x, np.sqrt(epistemic), color="#d55e00", label="epistemic")
bottom.plot(x, np.sqrt(aleatoric), color="#009e73", label="aleatoric")
bottom.plot(x[x > -4], noise_sd(x[x > -4]), "--", color="#6e6e6e", linewidth=1, label="true noise")
bottom.set(xlabel="x", ylabel="standard deviation", xlim=(-5.5, 5.5), ylim=(0, 1.3))
for axes in (top, bottom):
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, ncols=3, loc="upper center", fontsize=9)
figure.savefig("nn_regression.png", dpi=100)
