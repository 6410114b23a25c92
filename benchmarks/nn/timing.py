"""Runs each task once with each tool, in a fresh process, and prints a Markdown table for each.

A training time is one whole fit with its compilation, and without imports. Both tools have the
same layers, rows, batches, epochs and schedule.
"""

import json
import subprocess
import sys

from benchmarks.gp.timing import table
from benchmarks.sampling.install import ROOT, child_environment

SETS = ("concrete", "power-plant")


def _run(side, task, *arguments):
    call = f"from benchmarks.nn.timing_{side} import {task} as task"
    script = f"import json; {call}; print(json.dumps(task(*{arguments!r})))"
    options = {"cwd": ROOT, "env": child_environment(), "stdout": subprocess.PIPE}
    done = subprocess.run([sys.executable, "-c", script], check=True, **options)
    return json.loads(done.stdout.splitlines()[-1])


def _measure(task, *arguments):
    return _run("jigo", task, *arguments), _run("peers", task, *arguments)


def _row(label, results, cell):
    ours, theirs = results
    return [label, *map(cell.format_map, results), f"{theirs['seconds'] / ours['seconds']:.1f}"]


_REGRESSION = "{seconds:.1f} ({log_likelihood:.3f}, {rmse:.2f})"
_UNITS = "seconds (test log-likelihood of a normal with the predicted moments, test RMSE)"


def dropout():
    rows = [
        _row(f"{name}, {label}", _measure("dropout", name, search), _REGRESSION)
        for name in SETS
        for label, search in (("one given rate", False), ("the best of four rates", True))
    ]
    table(f"Training for MC dropout, in {_UNITS}", ["", "jigo", "PyTorch", "PyTorch / jigo"], rows)


def variational():
    rows = []
    for name in SETS:
        ours = _run("jigo", "variational", name)
        for label, merged in (("AutoNormal", False), ("all weights in one site", True)):
            theirs = _run("peers", "variational", name, merged)
            rows.append(_row(f"{name}, Pyro with {label}", (ours, theirs), _REGRESSION))
    table(f"Training a variational network, in {_UNITS}", ["", "jigo", "Pyro", "Pyro / jigo"], rows)


def vae():
    row = _row("784-400-20", _measure("vae"), "{seconds:.1f} ({elbo:.1f})")
    title = "Training a VAE on 10,000 binarised MNIST images, in seconds (ELBO of 5,000 others)"
    table(title, ["", "jigo", "PyTorch", "PyTorch / jigo"], [row])


def prediction():
    results = _measure("prediction")
    rows = [
        _row(label, [result[label] for result in results], "{milliseconds:.0f} ({sd:.4f})")
        for label in results[0]
    ]
    title = "200 dropout samples of 957 rows with the same weights, in milliseconds (mean sd)"
    table(title, ["", "jigo", "PyTorch", "PyTorch / jigo"], rows)


TASKS = {task.__name__: task for task in (dropout, variational, vae, prediction)}
