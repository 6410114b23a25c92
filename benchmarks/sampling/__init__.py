"""Effective samples per second of jigo and its peers on the same posteriors."""
