"""The rules for lowering JAX's primitives. Importing a module here registers its rules."""

from jigo.compiler.rules import arithmetic, bits, control, indexing, linalg, reductions, views

__all__ = ["arithmetic", "bits", "control", "indexing", "linalg", "reductions", "views"]
