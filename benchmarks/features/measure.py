"""One measurement: a side of a feature at one size, in a process of its own.

Python's side is forked from a server that has imported the libraries and run nothing, so no side
pays for imports and none gains from what another has compiled.
"""

import enum
import gc
import importlib
import multiprocessing
import os
import pkgutil
import resource
import signal
import subprocess
import sys
import time
import traceback
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass

#: A side that takes longer than this many seconds is stopped, and counts at the time it had taken.
LIMIT = 15
#: Calls are repeated until they have taken this many seconds.
_ENOUGH = 0.25
_MEGABYTE = 2**20 if sys.platform == "darwin" else 2**10
_LIBRARIES = (
    "arviz arviz_plots.backend.matplotlib bambi matplotlib.backends.backend_agg "
    "matplotlib.pyplot numpyro.infer.autoguide pymc pytensor.link.numba.dispatch scipy.stats "
    "sklearn.gaussian_process sklearn.mixture stanli h5netcdf jax.scipy.special"
)


class Clock(enum.StrEnum):
    """What a time includes."""

    #: From the start of Python to its end.
    PROCESS = "process"
    #: The first call in a process: compilation, but no imports.
    FIRST = "first"
    #: The best of the later calls.
    AGAIN = "again"


@dataclass
class Feature:
    """`sides` maps jigo and each peer to a function of the size, which prepares a job untimed.

    A job is a function of no arguments, or for `Clock.PROCESS` the arguments to give Python.
    """

    name: str
    unit: str
    sizes: tuple[int, ...]
    clocks: tuple[Clock, ...]
    sides: Mapping[str, Callable]
    #: How much a job's result is worth. Times are divided by it.
    worth: Callable = lambda result: 1


def start_server():
    multiprocessing.set_start_method("forkserver")
    multiprocessing.set_forkserver_preload([*_LIBRARIES.split(), f"{__package__}.catalogue"])


def _import_jigo():
    """All of it that is timed, which a peer's process goes without."""
    import jigo

    for module in pkgutil.walk_packages(jigo.__path__, "jigo."):
        if not module.name.startswith(("jigo.nn", "jigo.cli", "jigo.animation")):
            importlib.import_module(module.name)


def measure(feature, side, size):
    """The seconds by each clock, and the megabytes that the job added to the peak."""
    if Clock.PROCESS in feature.clocks:
        return _whole_process(feature.sides[side](size))
    return forked(_calls, feature.name, side, size)


def forked(function, *arguments):
    """The result of a call in a new process, or else why there is none."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.Process(target=_answer, args=(sender, function, arguments))
    process.start()
    sender.close()
    try:
        return receiver.recv() if receiver.poll(3 * LIMIT) else {"error": "it did not answer"}
    except EOFError:
        process.join()
        if process.exitcode == -signal.SIGALRM:
            return {"stopped": True}
        return {"error": f"its process ended with {process.exitcode}"}
    finally:
        process.kill()
        process.join()


def _answer(sender, function, arguments):
    warnings.simplefilter("ignore")
    for stream in sys.stdout, sys.stderr:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    try:
        sender.send(function(*arguments))
    except Exception:
        sender.send({"error": traceback.format_exc()})


def _peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / _MEGABYTE


def _calls(name, side, size):
    from .catalogue import FEATURES

    if side.startswith("jigo"):
        _import_jigo()
    feature = FEATURES[name]
    job = feature.sides[side](size)

    def timed():
        signal.alarm(LIMIT)
        start = time.perf_counter()
        result = job()
        seconds = time.perf_counter() - start
        signal.alarm(0)
        return seconds / feature.worth(result)

    # Otherwise a collection would copy every page that the process shares with the server.
    gc.freeze()
    before = _peak()
    found = {Clock.FIRST: timed(), "megabytes": _peak() - before}
    if Clock.AGAIN in feature.clocks:
        start, times = time.perf_counter(), []
        while time.perf_counter() - start < _ENOUGH:
            times.append(timed())
        found[Clock.AGAIN] = min(times)
    return found


def _whole_process(arguments):
    """The best of as many runs as start within a second."""
    # A child's peak starts at its parent's, which is why this process imports nothing heavy.
    runs, began = [], time.perf_counter()
    while time.perf_counter() - began < 4 * _ENOUGH:
        start = time.perf_counter()
        streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(
            [sys.executable, *arguments], preexec_fn=lambda: signal.alarm(LIMIT), **streams
        ) as process:
            messages = process.stderr.read()
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode == -signal.SIGALRM:
            return {"stopped": True}
        # The command ends with 3 when it has done its work but doubts the fit.
        if process.returncode not in (0, 3):
            return {"error": messages}
        runs.append((time.perf_counter() - start, usage.ru_maxrss / _MEGABYTE))
    return dict(zip((Clock.PROCESS, "megabytes"), min(runs), strict=True))
