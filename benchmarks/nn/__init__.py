"""Bayesian networks and the VAE beside PyTorch and Pyro."""
