"""Optimisers, Gaussian approximations and tempering. They see a log density, never a model."""
