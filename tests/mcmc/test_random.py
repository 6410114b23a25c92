import numba
import numpy as np
from scipy import stats

from jigo.mcmc import rng, streams
from jigo.mcmc.simd import pointer


@numba.njit
def fill(function, stream, out):
    for i in range(len(out)):
        out[i] = function(pointer(stream))
    return out


def test_the_bits_are_numpys():
    stream, generator = streams(0, 1)[0], np.random.SFC64()
    generator.state = {**generator.state, "state": {"state": stream.copy()}}
    expected = np.random.Generator(generator).random(1000)
    np.testing.assert_array_equal(fill(rng.uniform, stream, np.empty(1000)), expected)


def test_normals_fill_every_bin_out_to_the_far_tails():
    draws = fill(rng.normal, streams(0, 1)[0], np.empty(10_000_000))
    edges = np.r_[-np.inf, np.linspace(-4.4, 4.4, 177), np.inf]
    expected = np.diff(stats.norm.cdf(edges)) * len(draws)
    assert stats.chisquare(np.histogram(draws, edges)[0], expected).pvalue > 1e-3


def test_a_chain_keeps_its_stream_when_chains_are_added():
    np.testing.assert_array_equal(streams(3, 2), streams(3, 5)[:2])
