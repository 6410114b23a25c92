"""One tool on one problem in a process of its own, and the handle that drives it.

The worker reads a request from each line of its input and writes one line in reply. It is idle in
between, so scoring a fit never overlaps with timing the next.
"""

import functools
import json
import os
import resource
import select
import signal
import subprocess
import sys
import time
import warnings
from pathlib import Path

import numpy as np

from .install import ROOT, WORK
from .problems import PROBLEMS
from .tools import TOOLS


class Worker:
    """A running worker. `ask` raises TimeoutError or RuntimeError, and then it must be closed."""

    def __init__(self, tool, problem, environment, scratch):
        self.started = time.time()
        self.scratch = scratch
        self.log = WORK / "logs" / f"{problem}-{tool}.log"
        with self.log.open("w") as errors:
            self.process = subprocess.Popen(
                [sys.executable, "-m", __spec__.name, tool, problem],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                cwd=ROOT,
                env=environment,
                text=True,
                start_new_session=True,
            )

    def ask(self, limit, action, **arguments):
        print(json.dumps([action, arguments]), file=self.process.stdin, flush=True)
        if not select.select([self.process.stdout], [], [], max(limit, 0))[0]:
            raise TimeoutError
        reply = self.process.stdout.readline()
        if not reply:
            last_words = self.log.read_text(errors="replace").strip().rpartition("\n")[2]
            raise RuntimeError(f"exit status {self.process.wait()}: {last_words[:300]}")
        return json.loads(reply)

    def close(self):
        """Ends the worker with its whole group, since CmdStan's chains are processes too."""
        if self.process.returncode is None:
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


class Server:
    """The worker's side: each public method is an action that it can be asked for."""

    def __init__(self, tool, problem):
        self.build = functools.cache(functools.partial(TOOLS[tool], problem))

    def compile(self, form, metric):
        self.sampler = self.build(form)(metric)
        return {}

    def fit(self, seed):
        self.read = None
        start = time.perf_counter()
        self.read = self.sampler(seed)
        seconds = time.perf_counter() - start
        return {"seconds": seconds, "finished": time.time(), "peak_megabytes": _peak_megabytes()}

    def save(self, path):
        draws, facts = self.read()
        np.savez(path, **draws)
        return facts

    def edit(self, seed):
        """Times a small jigo model that this process has never seen, from its definition on."""
        import jigo as jg

        data = PROBLEMS["linear"].data()
        start = time.perf_counter()

        @jg.model
        def edited(x, y):
            alpha = jg.param("alpha", jg.Normal(0, 10 + seed))
            beta = jg.param("beta", (jg.Normal, jg.Laplace, jg.Cauchy)[seed % 3](0, 10))
            sigma = jg.param("sigma", (jg.HalfCauchy, jg.Exponential)[seed % 2](1))
            jg.observe("y", jg.Normal(alpha + beta * x, sigma), y)

        jg.sample(edited(**data), seed=seed)
        return {"seconds": time.perf_counter() - start}


def _peak_megabytes():
    """The peak resident memory of this process, or of its largest child if that is more."""
    if sys.platform == "darwin":
        kinds = (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
        return max(resource.getrusage(kind).ru_maxrss for kind in kinds) / 2**20
    # On Linux a process's own ru_maxrss starts from its parent's.
    own = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    return max(own, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss) / 2**10


def serve(tool, problem):
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Whatever a tool prints goes to the log.
    warnings.simplefilter("ignore")
    server = Server(tool, problem)
    for request in sys.stdin:
        action, arguments = json.loads(request)
        print(json.dumps(getattr(server, action)(**arguments)), file=replies, flush=True)


if __name__ == "__main__":
    serve(*sys.argv[1:])
