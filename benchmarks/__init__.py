"""Benchmarks of jigo beside its peers."""
