"""The entry points: a Model goes in, and a Posterior comes out."""

from jigo.inference.optimization import optimize
from jigo.inference.sampling import sample

__all__ = ["optimize", "sample"]
