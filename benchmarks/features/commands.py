"""Whole processes: imports, and the command line beside the scripts that it replaces."""

from . import inputs, models
from .inputs import FOLDER, ROWS
from .measure import Clock, Feature

PROCESS = (Clock.PROCESS,)


def script(*words):
    return lambda rows: ["-m", f"{__package__}.scripts", *words, str(rows)]


def command(name, files, *words):
    return lambda rows: ["-m", "jigo.cli", name, *(inputs.path(rows, f) for f in files), *words]


def python(*words):
    return lambda size: words


def importing(name, **sides):
    return Feature(name, "", (1,), PROCESS, {k: python("-c", code) for k, code in sides.items()})


def feature(name, files, words, peer, task):
    sides = {"jigo": command(name, files, *words), peer: script(task)}
    return Feature(f"jigo {name}", "rows", ROWS, PROCESS, sides)


FEATURES = [
    importing("import", jigo="import jigo", stanli="import stanli"),
    importing(
        "import, with the sampler",
        jigo="from jigo import Normal, model, sample",
        NumPyro="import numpyro.infer",
    ),
    Feature(
        "ready to fit",
        "rows",
        ROWS,
        PROCESS,
        {name: script("ready", name) for name in ("jigo", "stanli")},
    ),
    Feature(
        "ready to fit, among models in Python",
        "rows",
        ROWS,
        PROCESS,
        {name: script("ready", name) for name in ("jigo", "NumPyro")},
    ),
    Feature(
        "jigo --help",
        "",
        (1,),
        PROCESS,
        {
            "jigo": python("-m", "jigo.cli", "--help"),
            "import pandas": python("-c", "import pandas"),
        },
    ),
    feature(
        "fit",
        ["table.csv"],
        [models.FORMULA, "--seed", "0", "--out", FOLDER / "fit.nc"],
        "Bambi, nutpie",
        "fit",
    ),
    feature("summary", ["jigo.nc"], [], "ArviZ", "summary"),
    feature(
        "predict", ["jigo.nc", "new.csv"], ["--out", FOLDER / "predictions.csv"], "Bambi", "predict"
    ),
    feature("report", ["jigo.nc"], ["--out", FOLDER / "report.html"], "Bambi, ArviZ", "page"),
]
