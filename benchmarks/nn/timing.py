"""Runs each job with jigo and then with its peer, and prints a Markdown table for each task.

jigo runs in a fresh process, so its time includes every compilation, though no import. It reports
the epochs, batch size and learning rate that it used, and the peer trains the same layers on the
same schedule. Where a job has several splits, the time is the first's and the scores are means.
"""

import json
import subprocess
import sys

from benchmarks.gp.timing import table
from benchmarks.sampling.install import ROOT, child_environment

#: The data, and how many of its splits: a hundred test rows are too few to compare scores on.
SMALL, MEDIUM, LARGE = ("concrete", 3), ("power-plant", 1), ("protein", 1)
DEEP, WIDE, NARROW = (64, 64, 64), (512, 512), (32, 32)
RATE = 0.02

_SCORES = "{log_likelihood:.2f}, {rmse:.2f}"
_UNITS = "Scores are the test log-likelihood of a normal with the predicted moments, and the RMSE."


def _jigo(task, *arguments, **named):
    call = f"from benchmarks.nn.timing_jigo import {task} as task"
    script = f"import json; {call}; print(json.dumps(task(*{arguments!r}, **{named!r})))"
    options = {"cwd": ROOT, "env": child_environment(), "stdout": subprocess.PIPE}
    done = subprocess.run([sys.executable, "-c", script], check=True, **options)
    return json.loads(done.stdout.splitlines()[-1])


def _peers():
    from . import timing_peers

    return timing_peers


def _row(label, ours, theirs, scores=_SCORES):
    seconds = [f"{side['seconds']:.3g}" for side in (ours, theirs)]
    ratio = f"{theirs['seconds'] / ours['seconds']:.2g}×"
    return [label, *seconds, ratio, scores.format_map(ours), scores.format_map(theirs)]


def _table(title, peer, rows):
    header = ["", "jigo, s", f"{peer}, s", "speed-up", "jigo's scores", f"{peer}'s scores"]
    table(title, header, rows)


def dropout():
    rows = []
    for data, layers, label, settings in (
        (SMALL, DEEP, "best of four rates", {}),
        (MEDIUM, DEEP, "best of four rates", {}),
        (SMALL, DEEP, "one rate", {"dropout_rate": RATE}),
        (MEDIUM, DEEP, "one rate", {"dropout_rate": RATE}),
        (LARGE, DEEP, "one rate", {"dropout_rate": RATE}),
        (MEDIUM, WIDE, "one rate", {"dropout_rate": RATE, "epochs": 30, "learning_rate": 0.002}),
    ):
        ours = _jigo("regression", *data, "dropout", layers, **settings)
        theirs = _peers().dropout(*data, layers, ours["rates"], ours["training"])
        rows.append(_row(f"{data[0]}, {'-'.join(map(str, layers))}, {label}", ours, theirs))
        if data == SMALL and settings:
            own = _jigo("own_module", *data, layers, RATE)
            rows.append(_row("the same, building one's own Equinox module", own, theirs))
    _table(f"Training for MC dropout. {_UNITS}", "PyTorch", rows)


def variational():
    rows = []
    for data in SMALL, MEDIUM:
        ours = _jigo("regression", *data, "variational", NARROW)
        for label, merged in ("AutoNormal", False), ("one site and a guide by hand", True):
            theirs = _peers().variational(*data, NARROW, merged, ours["training"])
            rows.append(_row(f"{data[0]}, Pyro with {label}", ours, theirs))
    _table(f"Training a variational 32-32 network. {_UNITS}", "Pyro", rows)


def vae():
    rows = []
    for name, label in ("digits", "1,297 digits of 8 × 8"), ("mnist", "10,000 MNIST images"):
        ours = _jigo("vae", name)
        theirs = _peers().vae(name, ours["training"], **ours["model"])
        rows.append(_row(label, ours, theirs, "{elbo:.1f}"))
    _table("Training the default VAE. The score is the ELBO of other images.", "PyTorch", rows)


def prediction():
    rows = []
    for count, layers in (10, DEEP), (957, DEEP), (957, WIDE):
        ours = _jigo("prediction", count, layers, RATE)
        theirs = _peers().prediction(count, layers, RATE)
        shape = "-".join(map(str, layers))
        rows += [_row(f"{count} rows, {shape}, {k}", ours[k], theirs[k], "{sd:.3f}") for k in ours]
    _table("200 dropout samples, with equal weights. The score is the mean sd.", "PyTorch", rows)


TASKS = {task.__name__: task for task in (dropout, variational, vae, prediction)}
