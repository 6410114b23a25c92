"""Kills one run again and again: `python -m tests.inference.killed PATH`.

Each attempt is a child process that is forked before JAX has run, to spare it the imports. The
moments go by the run's progress, so they do not depend on the machine's speed.
"""

import os
import signal
import sys
from pathlib import Path

import h5netcdf  # noqa: F401
import h5py  # noqa: F401
import scipy.linalg  # noqa: F401

import jigo as jg
from jigo.mcmc.chains import Chain, CompiledChain
from jigo.run import checkpoints
from jigo.storage import netcdf
from tests.inference.runs import quietly, schools

CHAINS, DRAWS = 2, 200
#: After so many iterations of a chain, of which 300 are warm-up, the next call of this is fatal.
MOMENTS = [
    (50, os, "fsync"),
    (100, CompiledChain, "check"),
    (150, netcdf, "write_group"),
    (200, Path, "unlink"),
    (275, CompiledChain, "check"),
    (325, os, "fsync"),
    (350, Path, "unlink"),
    (400, netcdf, "write_group"),
    (450, CompiledChain, "check"),
    (300 + DRAWS, os, "fsync"),
]


def attempt(path, cores, iterations, owner, name):
    def die(*arguments):
        os.kill(os.getpid(), signal.SIGKILL)

    def advance(chain):
        end = chain.iterations + 25
        while chain.iterations < end and not (chain.finished or chain.waiting):
            chain.run(1)
        if chain.iterations >= iterations:
            setattr(owner, name, die)

    Chain.advance = advance
    checkpoints._LEAST_SECONDS = checkpoints._PAUSE_PER_WRITE = 0
    quietly(jg.sample, schools(), DRAWS, chains=CHAINS, checkpoint=path, cores=cores)


if __name__ == "__main__":
    for number, moment in enumerate(MOMENTS):
        if not (child := os.fork()):
            attempt(sys.argv[1], 1 + number % 2, *moment)
            os._exit(0)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
        os.link(sys.argv[1], f"{sys.argv[1]}.{number}")
