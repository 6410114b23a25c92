"""Counts whose log rate is a latent Gaussian process, by NUTS. Writes gp_poisson.png."""

import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure

import jigo as jg
from jigo.gp import Matern, latent


def true_rate(day):
    return np.exp(1.5 + np.sin(day / 16) + 0.4 * np.cos(day / 6))


days = np.arange(150.0)
counts = np.random.default_rng(0).poisson(true_rate(days))


@jg.model
def arrivals(day, count=None):
    level = jg.param("level", jg.Normal(1, 1))
    lengthscale = jg.param("lengthscale", jg.LogNormal(np.log(20), 0.5))
    amplitude = jg.param("amplitude", jg.LogNormal(-0.5, 0.5))
    f = latent("f", Matern(lengthscale, amplitude**2), day, basis=50)
    rate = jg.deterministic("rate", jnp.exp(level + f))
    jg.observe("count", jg.Poisson(rate), count)


post = jg.sample(arrivals(days, counts), seed=0)
print(post.summary(["level", "lengthscale", "amplitude"]).round(2).to_string())

grid = np.linspace(0, 165, 331)
low, median, high = np.quantile(post.predict(day=grid, seed=0)["rate"], [0.025, 0.5, 0.975], (0, 1))

figure = Figure((6.4, 3.6), layout="constrained")
axes = figure.subplots()
axes.fill_between(grid, low, high, color="#0072b2", alpha=0.25, linewidth=0, label="95% interval")
axes.plot(grid, median, color="#0072b2", label="median rate")
axes.plot(grid, true_rate(grid), "--", color="#d55e00", linewidth=1, label="true rate")
axes.plot(days, counts, ".", color="#222222", markersize=3, label="counts")
axes.set(xlabel="day", ylabel="arrivals", xlim=(grid[0], grid[-1]), ylim=(-0.5, 28))
axes.spines[["top", "right"]].set_visible(False)
axes.legend(frameon=False, ncols=4, loc="upper left", fontsize=8)
figure.savefig("gp_poisson.png", dpi=110)
