"""Runs each tool on each task, one process at a time, and prints a Markdown table for each task."""

import json
import subprocess
import sys

from benchmarks.sampling.install import ROOT, child_environment

EXACT_PEERS = ("GPyTorch", "scikit-learn", "tinygp")


def table(title, header, rows):
    lines = [header, ["---"] * len(header), *rows]
    print(f"\n{title}\n\n" + "\n".join(f"| {' | '.join(line)} |" for line in lines), flush=True)


def _measure(task, *tools):
    def run(tool):
        command = [sys.executable, "-m", "benchmarks.gp.measure", task, tool]
        options = {"cwd": ROOT, "env": child_environment(), "stdout": subprocess.PIPE}
        return json.loads(subprocess.run(command, check=True, **options).stdout.splitlines()[-1])

    return {tool: run(tool) for tool in tools}


def _lead(results, peers):
    return f"{min(results[peer]['seconds'] for peer in peers) / results['jigo']['seconds']:.1f}"


def gradient():
    found = _measure("gradient", "jigo", *EXACT_PEERS, "GPyTorch, approximate")
    rows = []
    for size in filter(str.isdigit, found["jigo"]):
        results = {tool: found[tool][size] for tool in found}
        gap = max(abs(results[p]["value"] / results["jigo"]["value"] - 1) for p in EXACT_PEERS)
        if gap > 1e-6:
            sys.exit(f"The exact tools disagree on the value at {size} rows: {results}")
        times = [f"{1e3 * result['seconds']:,.1f}" for result in results.values()]
        rows.append([f"{int(size):,}", *times, _lead(results, EXACT_PEERS)])
    rows.append(["peak memory, n² doubles", *(f"{r['matrices']:.1f}" for r in found.values()), ""])
    header = ["rows", *found, "fastest exact peer / jigo"]
    table("One marginal likelihood with its gradient, 8 inputs, in milliseconds", header, rows)


def fit():
    found = _measure("fit", "jigo", *EXACT_PEERS)
    rows = []
    for name, ours in found["jigo"].items():
        results = {tool: found[tool][name] for tool in found}
        cells = [f"{result['seconds']:.2f} ({result['value']:.2f})" for result in results.values()]
        rows.append([f"{name}, {ours['rows']} rows", *cells, _lead(results, EXACT_PEERS)])
    header = ["data", *found, "fastest peer / jigo"]
    table("A whole fit, in seconds, with the log marginal likelihood that it reached", header, rows)


def series():
    peers = ("celerite2", "tinygp")
    found = _measure("series", "jigo", *peers)
    rows = [
        [
            "milliseconds",
            *(f"{1e3 * r['seconds']:,.0f}" for r in found.values()),
            _lead(found, peers),
        ],
        ["value", *(f"{r['value']:,.3f}" for r in found.values()), ""],
    ]
    title = "One marginal likelihood with its gradient, one input, 1,000,000 rows"
    table(title, ["", *found, "faster peer / jigo"], rows)


def protein():
    rows = [
        [
            f"{tool}, {record['label']}",
            f"{record['seconds']:.1f}",
            f"{record['log_likelihood']:.3f}",
            f"{record['rmse']:.3f}",
            f"{result['peak'] / 1e9:.2f}",
        ]
        for tool, result in _measure("protein", "jigo", "GPyTorch").items()
        for record in result["records"]
    ]
    header = ["", "seconds", "test log-likelihood", "test RMSE", "peak GB"]
    table("Protein, first split: fitting 41,157 rows and predicting 4,573", header, rows)


TASKS = {task.__name__: task for task in (gradient, fit, series, protein)}
