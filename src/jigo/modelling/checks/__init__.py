"""Checks of a model function and its data, for faults that JAX would pass over in silence."""
