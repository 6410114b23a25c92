"""Carbon dioxide at Mauna Loa: a composite kernel and a forecast. Writes gp_mauna_loa.png.

The data are NOAA's and Scripps's monthly means, from the folder that JIGO_DATA names.
"""

import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from jigo.gp import RBF, Fixed, GPRegressor, Matern, Periodic

default = Path(__file__).resolve().parents[2] / "shared" / "data"
path = Path(os.environ.get("JIGO_DATA", default)) / "mauna_loa_co2_monthly.csv"
if not path.is_file():
    print(
        f"{path} does not exist. Set JIGO_DATA to a folder that holds {path.name}, "
        "with the columns decimal_year and co2_ppm.",
        file=sys.stderr,
    )
    sys.exit(2)

table = pd.read_csv(path)
years, ppm = table[["decimal_year"]], table["co2_ppm"]
past = table["decimal_year"] < 2016

# An RBF trend soon turns back to the mean. A long Matérn one carries on its slope and bend.
trend = Matern(lengthscale=100)
seasons = RBF(lengthscale=100) * Periodic(period=Fixed(1.0))
weather = Matern(lengthscale=1, nu=1.5)
gp = GPRegressor(trend + seasons + weather).fit(years[past], ppm[past])
print(f"{gp.kernel_}\nlog marginal likelihood: {gp.log_marginal_likelihood_:.1f}")

mean, sd = gp.predict(years[~past], return_std=True)
errors = ppm[~past] - mean
print(
    f"forecast of the {len(errors)} months from 2016: RMSE {np.sqrt(np.mean(errors**2)):.2f} ppm,"
)
print(f"with {np.mean(np.abs(errors) < 1.96 * sd):.0%} of them inside the 95% interval")

figure = gp.plot(np.arange(2000, 2036, 1 / 24), draws=0)
(axes,) = figure.axes
axes.plot(years[~past], ppm[~past], "o", color="#d55e00", markersize=1.8, markeredgewidth=0)
axes.set(xlabel="year (the orange months were held out)", ylabel="CO₂ (ppm)")
figure.savefig("gp_mauna_loa.png", dpi=110)
