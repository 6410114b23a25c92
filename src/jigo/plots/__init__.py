"""Pictures of a posterior. Each is a Matplotlib figure, made without touching global state."""

from .chains import rank, trace
from .checks import predictive
from .curves import regression
from .intervals import forest
from .marginals import density, prior_posterior
from .pairs import pair

__all__ = [
    "density",
    "forest",
    "pair",
    "predictive",
    "prior_posterior",
    "rank",
    "regression",
    "trace",
]
