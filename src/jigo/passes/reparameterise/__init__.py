"""Changes of coordinates that make the posterior easier to sample."""
