"""The entry points: a Model goes in, and a Posterior comes out."""
