"""Runs the set-ups one at a time, and writes each result as it arrives.

A record holds the problem, the set-up, a status and one entry in `fits` for each seed. A set-up
that fails or runs out of time gets a record that says so, and the run goes on.
"""

import contextlib
import json
import os
import platform
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from importlib import metadata
from pathlib import Path

import numpy as np

from . import plan
from .install import PACKAGES, WORK, build_stan, child_environment, cmdstan_home
from .problems import PROBLEMS
from .results import rate
from .scoring import Means, reference_means, score
from .tools import stan_source
from .worker import Worker

# Effective sizes that no set-up reaches in its worst quantity with 4,000 draws. A run that takes
# longer than these allow can no longer beat the best peer so far.
GENEROUS_ESS = {"bulk": 10_000, "tail": 5_000}

# Seconds. Stopping a run costs a new process and compilation, which a short one is not worth.
SHORTEST_LIMIT = 2
FIRST_POSTERIOR_LIMIT = 20
COMPILE_LIMIT = 300

# The models that fill each tool's caches. None of them is timed from a cold start.
PRIMERS = (("jigo", "sblri", None), ("jigo", "radon_mn", None), ("nutpie", "sblri", "diagonal"))


class Run:
    """The benchmark of some tools, with its results in the JSON file `path`."""

    def __init__(self, path, tools, *, limit, exhaustive, update):
        self.path, self.tools, self.limit, self.exhaustive = path, tools, limit, exhaustive
        self.results = {"sittings": [], "records": []}
        if update and path.exists():
            self.results = json.loads(path.read_text())
        self.results["machine"] = _machine()
        for folder in ("logs", "means"):
            (WORK / folder).mkdir(parents=True, exist_ok=True)

    def all(self, names, command):
        start = time.perf_counter()
        sitting = {"date": time.strftime("%Y-%m-%d"), "command": command, "minutes": 0}
        self.results["sittings"].append(sitting)
        self._prepare(names)
        if "jigo" in self.tools:
            with _survive("timing an edited model"):
                self.results["edit"] = self._time_edits()
        for name in names:
            with _survive(name):
                self._problem(name)
            sitting["minutes"] = (time.perf_counter() - start) / 60
            self._write()
            print(f"{sitting['minutes']:.1f} minutes so far", flush=True)

    def _prepare(self, names):
        """Does what each tool does once per installation, and compiles the Stan programs."""
        if "cmdstan" in self.tools:
            for name in names:
                for form in {s.form for s in self._planned(name) if s.tool == "cmdstan"}:
                    with _survive(f"compiling {name}"):
                        build_stan(stan_source(name, form), WORK / "stan")
        for tool, name, metric in PRIMERS:
            if tool in self.tools:
                with _survive(f"priming {tool}"), _worker(tool, name, "prime") as worker:
                    worker.ask(COMPILE_LIMIT, "compile", form=None, metric=metric)
                    worker.ask(COMPILE_LIMIT, "fit", seed=0)

    def _planned(self, name):
        setups = (setup for setup in plan.setups(name) if setup.tool in self.tools)
        return [s for s in setups if not plan.reason_to_skip(name, s, self.exhaustive)]

    def _time_edits(self):
        script = "import time; t = time.perf_counter(); import jax; print(time.perf_counter() - t)"
        imports = [float(subprocess.check_output([sys.executable, "-c", script])) for _ in range(5)]
        with _worker("jigo", "linear", "warm") as worker:
            edits = [worker.ask(COMPILE_LIMIT, "edit", seed=seed)["seconds"] for seed in range(6)]
        return {"import_jax": statistics.median(imports), "edit": statistics.median(edits[1:])}

    def _problem(self, name):
        records = self.results["records"]
        records[:] = [r for r in records if r["problem"] != name or r["tool"] not in self.tools]
        for setup in plan.setups(name):
            reason = plan.reason_to_skip(name, setup, self.exhaustive)
            if reason and setup.tool in self.tools:
                records.append(_record(name, setup) | {"status": "skipped", "reason": reason})
        planned, measured = self._planned(name), []
        for tool in dict.fromkeys(setup.tool for setup in planned):
            for record, means in self._tool(name, [s for s in planned if s.tool == tool]):
                records.append(record)
                measured.append((record, means))
                self._write()
                _announce(record)
        _compare_means(name, measured)

    def _tool(self, name, setups):
        """Measures one tool's set-ups, in one process for as long as that process survives."""
        cold = PROBLEMS[name].core
        while setups:
            caches = "cold" if cold else "warm"
            with _worker(setups[0].tool, name, caches) as worker:
                while setups:
                    setup = setups.pop(0)
                    record, means = _record(name, setup), []
                    try:
                        self._measure(worker, setup, record, means, cold)
                    except TimeoutError:
                        record["status"] = "timed out"
                    except Exception as error:
                        record |= {"status": "failed", "reason": str(error)}
                    yield record, means
                    # Another form is another model, which the lasting caches have compiled.
                    leave_cold = caches == "cold" and setups and setups[0].form != setup.form
                    cold = False
                    if record["status"] != "finished" or leave_cold:
                        break

    def _measure(self, worker, setup, record, means, cold):
        """Fills in the record seed by seed, so that an interruption loses only the last."""
        name = record["problem"]
        useful = self._useful_time(name, setup)
        limit = min(max(useful, SHORTEST_LIMIT), self.limit)
        if cold:
            limit = max(limit, FIRST_POSTERIOR_LIMIT)
        record |= {"limit": limit, "could_not_win": limit >= useful}
        worker.ask(COMPILE_LIMIT, "compile", form=setup.form, metric=setup.metric)
        if cold:
            record["first_posterior_above"] = time.time() - worker.started + limit
        seed = 0
        reply = worker.ask(limit, "fit", seed=seed)
        if cold:
            del record["first_posterior_above"]
            record["first_posterior"] = reply["finished"] - worker.started
            record["peak_megabytes"] = reply["peak_megabytes"]
        # A first fit includes one-off costs, and for jigo its compilation. Only a long one counts.
        counts = reply["seconds"] > (30 if setup.tool == "jigo" else 2)
        while True:
            if counts:
                facts = worker.ask(COMPILE_LIMIT, "save", path=str(worker.scratch / "draws.npz"))
                worst, mean = score(name, dict(np.load(worker.scratch / "draws.npz")))
                record["fits"].append({"seed": seed, "seconds": reply["seconds"]} | facts | worst)
                means.append(mean)
                if _enough([fit["seconds"] for fit in record["fits"]], useful):
                    return
            seed, counts = seed + 1, True
            reply = worker.ask(limit, "fit", seed=seed)

    def _useful_time(self, name, setup):
        """The seconds after which a peer's fit can beat neither best rate so far."""
        peers = [r for r in self.results["records"] if r["problem"] == name and r["tool"] != "jigo"]
        best = {key: max((rate(r, key) for r in peers), default=0) for key in GENEROUS_ESS}
        if setup.tool == "jigo" or not all(best.values()):
            return float("inf")
        return max(GENEROUS_ESS[key] / best[key] for key in best)

    def _write(self):
        self.path.parent.mkdir(parents=True, exist_ok=True)
        draft = self.path.with_suffix(".part")
        draft.write_text(json.dumps(self.results, indent=1))
        draft.replace(self.path)


def _enough(seconds, useful):
    """Nine seeds for the quickest fits, three for most, and one for the slow or the hopeless."""
    if len(seconds) == 1:
        return seconds[0] > min(6, 2 * useful)
    return len(seconds) % 2 == 1 and (sum(seconds) > 0.6 or len(seconds) == 9)


def _record(name, setup):
    return {"problem": name, **setup._asdict(), "status": "finished", "fits": []}


@contextlib.contextmanager
def _worker(tool, name, caches):
    """A worker whose model caches are "warm" (kept between runs), "cold", or there to "prime".

    Cold caches hold what is compiled once per installation: Numba's cache of jigo's sampler,
    CmdStan's precompiled header and main object, and the PyTensor operations of one other model.
    """
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        scratch = Path(folder)
        environment = child_environment() | {"TMPDIR": folder}
        pytensor = {"warm": WORK / "pytensor", "prime": WORK / "primed"}.get(caches, scratch / "pt")
        if tool == "nutpie" and caches == "cold" and (WORK / "primed").exists():
            shutil.copytree(WORK / "primed", pytensor)
        environment["PYTENSOR_FLAGS"] = f"base_compiledir={pytensor}"
        environment["STAN_PROGRAMS"] = str(scratch if caches == "cold" else WORK / "stan")
        environment.pop("JAX_COMPILATION_CACHE_DIR", None)
        if tool == "numpyro" and caches == "warm":
            environment["JAX_COMPILATION_CACHE_DIR"] = str(WORK / "xla")
        if tool == "nutpie":
            # Its chains already fill the cores. `pm.sample` limits BLAS in the same way.
            environment["OPENBLAS_NUM_THREADS"] = "1"
        worker = Worker(tool, name, environment, scratch)
        try:
            yield worker
        finally:
            worker.close()


def _compare_means(name, measured):
    """Gives each fit its distance from the reference, or else from the best of another tool."""
    fits = [
        (record["tool"], fit, mean)
        for record, means in measured
        for fit, mean in zip(record["fits"], means, strict=True)
    ]
    for tool, fit, mean in sorted(fits, key=lambda entry: entry[1]["bulk"]):
        np.savez(WORK / "means" / f"{name}-{tool}.npz", bulk=fit["bulk"], **mean._asdict())
    best = {path.stem: dict(np.load(path)) for path in (WORK / "means").glob(f"{name}-*.npz")}
    reference = reference_means(name)
    for tool, fit, mean in fits:
        others = [saved for key, saved in best.items() if key != f"{name}-{tool}"]
        if reference is not None:
            fit["distance"] = mean.distance(reference)
        elif others:
            other = max(others, key=lambda saved: saved["bulk"])
            fit["distance"] = mean.distance(Means(other["value"], other["error"]))


@contextlib.contextmanager
def _survive(task):
    try:
        yield
    except Exception as error:
        print(f"{task} failed: {error!r}", flush=True)


def _announce(record):
    setup = ", ".join(filter(None, (record["tool"], record["metric"], record["form"])))
    outcome = f"{record['status']} {record.get('reason', '')}"
    if record["fits"]:
        seconds = statistics.median(fit["seconds"] for fit in record["fits"])
        outcome = f"{seconds:8.3f} s {rate(record, 'bulk'):12,.1f} bulk ESS/s"
    print(f"{record['problem']:26}{setup:32}{outcome}", flush=True)


def _machine():
    processor = platform.processor()
    with contextlib.suppress(OSError, IndexError):
        processor = Path("/proc/cpuinfo").read_text().split("model name")[1].splitlines()[0]
    versions = {"Python": platform.python_version()}
    for package in ("jigo", "jax", "numba", "llvmlite", *PACKAGES):
        versions[package] = metadata.version(package)
    with contextlib.suppress(OSError, IndexError):
        makefile = (cmdstan_home() / "makefile").read_text()
        versions["CmdStan"] = makefile.split("CMDSTAN_VERSION :=")[1].split()[0]
    return {
        "processor": processor.strip("\t: "),
        "cores": os.cpu_count(),
        "system": f"{platform.system()} {platform.machine()}",
        "versions": versions,
    }
