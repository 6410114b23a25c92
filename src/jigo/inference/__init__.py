"""The entry points: a Model goes in, and a Posterior comes out."""

from jigo.inference.gaussians import laplace, variational
from jigo.inference.optimization import optimize
from jigo.inference.particles import smc
from jigo.inference.sampling import sample

__all__ = ["laplace", "optimize", "sample", "smc", "variational"]
