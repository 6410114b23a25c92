"""Judging draws by their Monte Carlo standard errors."""

import numpy as np

from jigo.diagnostics.ess_rhat import mcse


def assert_mean(draws, expected, expected_error=0.0, limit=4.0):
    """`draws` of shape (chain, draw, ...) must average to `expected`, in every element."""
    flat = np.asarray(draws, float).reshape(*draws.shape[:2], -1)
    error = np.hypot(mcse(flat)[0], np.ravel(expected_error))
    scores = (flat.mean((0, 1)) - np.ravel(expected)) / error
    assert np.all(np.abs(scores) < limit), f"standard errors from the truth: {scores.round(1)}"


def assert_moments(draws, mean, sd, limit=4.0):
    assert_mean(draws, mean, limit=limit)
    assert_mean((draws - mean) ** 2, np.square(sd), limit=limit)
