"""One task with one tool, in a process of its own. Prints the result as a line of JSON."""

import json
import resource
import statistics
import sys
import time
import warnings

from . import data
from .tools import TOOLS

SIZES = (500, 2000, 4000)
FITTED = ("energy", "concrete")


def _peak_bytes():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def _timed(function):
    """The median of at least two calls and two seconds, after one call that compiles."""
    value, seconds = function(), []
    while len(seconds) < 2 or sum(seconds) < 2:
        start = time.perf_counter()
        function()
        seconds.append(time.perf_counter() - start)
    return {"seconds": statistics.median(seconds), "value": float(value)}


def gradient(tool):
    tool.gradient(*data.scattered(50))()
    before = _peak_bytes()
    found = {rows: _timed(tool.gradient(*data.scattered(rows))) for rows in SIZES}
    return found | {"matrices": (_peak_bytes() - before) / (8 * SIZES[-1] ** 2)}


def fit(tool):
    found = {}
    for name in FITTED:
        X, y, *_ = next(data.splits(name))
        start = time.perf_counter()
        value = float(tool.fit(X, y))
        found[name] = {"seconds": time.perf_counter() - start, "value": value, "rows": len(y)}
    return found


def series(tool):
    return _timed(tool.series(*data.series(1_000_000)))


def protein(tool):
    return {"records": tool.large(*next(data.splits("protein"))), "peak": _peak_bytes()}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    task = {task.__name__: task for task in (gradient, fit, series, protein)}[sys.argv[1]]
    print(json.dumps(task(TOOLS[sys.argv[2]]())))
