import numpy as np
import pandas as pd


def simulated(rows=120, seed=0):
    """Predictors of each kind, and an outcome for each family under its name."""
    rng = np.random.default_rng(seed)
    x, g, n = rng.normal(5, 2, rows), rng.integers(8, size=rows), rng.integers(1, 9, rows)
    eta = 0.3 * (x - 5) + rng.normal(0, 0.7, 8)[g]
    y = rng.normal(eta, 0.8)
    columns = {
        "x": x,
        "z": rng.uniform(1, 3, rows),
        "n": n,
        "g": np.array(list("abcdefgh"))[g],
        "h": rng.integers(4, size=rows),
        "city": rng.choice(["Tokyo", "Osaka", "Kobe"], rows),
        "y": y,
        "binary": (y > 0).astype(int),
        "count": rng.binomial(n, 1 / (1 + np.exp(-eta))),
        "positive": np.exp(y),
        "share": 1 / (1 + np.exp(-y)),
        "grade": np.digitize(y, [-1, 0, 1]),
    }
    return pd.DataFrame(columns)
