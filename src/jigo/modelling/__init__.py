"""Models: their statements, tracing, checks of the data, the log density and rewrites of it."""

from jigo.modelling.models import Model, from_log_density, model
from jigo.modelling.primitives import deterministic, factor, group, observe, param

__all__ = [
    "Model",
    "deterministic",
    "factor",
    "from_log_density",
    "group",
    "model",
    "observe",
    "param",
]
