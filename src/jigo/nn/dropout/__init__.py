"""Monte Carlo dropout for trained Equinox and PyTorch networks."""
