"""Renders a run's results as Markdown tables and a chart."""

import json
import statistics
from collections import defaultdict

from .problems import PROBLEMS
from .results import contest, counted_once, median, rate, ratios

NAMES = {
    "jigo": "jigo",
    "nutpie": "PyMC + nutpie",
    "numpyro": "NumPyro",
    "cmdstan": "CmdStan",
    "stanli": "stanli",
}
MEASURES = ("bulk", "tail")

# Standard errors. The largest of some thousands of honest differences is about 4.
LARGEST_DISTANCE = 5


def write_report(path):
    """Writes the tables and the chart beside the JSON file, and returns their paths."""
    results = json.loads(path.read_text())
    records = results["records"]
    sections = {
        "Effective samples per second": _speed(records),
        "Geometric means of the ratios": _geometric_means(records),
        "From a fresh process to the first posterior": _first_posterior(records, results),
        "Every set-up": _every_setup(records),
        "Hardware and versions": _machine(results),
    }
    tables, chart = path.with_suffix(".md"), path.with_suffix(".svg")
    tables.write_text("\n".join(f"## {title}\n\n{text}\n" for title, text in sections.items()))
    by_problem = counted_once(ratios(records, "bulk"))
    if not by_problem:
        return [tables]
    _chart(by_problem, chart)
    return [tables, chart]


def _speed(records):
    rows = []
    for name in PROBLEMS:
        (jigo, peer), (_, tail_peer) = (contest(records, name, measure) for measure in MEASURES)
        if not any(record["problem"] == name for record in records):
            continue
        best = _label(peer) if peer else "none finished"
        if tail_peer and tail_peer is not peer:
            best += f"; tail: {_label(tail_peer)}"
        row = [name + "*" * PROBLEMS[name].held_back, best]
        for measure, rival in zip(MEASURES, (peer, tail_peer), strict=True):
            theirs, ours = (record and rate(record, measure) for record in (rival, jigo))
            row += [_number(theirs), _number(ours), _times(theirs and ours and ours / theirs)]
        rows.append([*row, _doubts(jigo), _doubts(peer)])
    columns = [f"{m}: {who}" for m in MEASURES for who in ("peer", "jigo", "ratio")]
    return (
        "The least ESS of any parameter, per second: 4 chains of 1,000 draws on 2 cores, already "
        "compiled, with each tool's default warm-up included, as the median over seeds. Each ratio "
        "is against the best peer by that measure. Models marked * are held back from the subset "
        "used for tuning.\n\n"
    ) + _table(["model", "best peer", *columns, "jigo's fit", "peer's fit"], rows)


def _geometric_means(records):
    subsets = {
        "all": lambda name: True,
        "all but the ODE": lambda name: not PROBLEMS[name].ode,
        "all but uk_drivers, where no peer converges": lambda name: name != "uk_drivers",
        "the ten core models": lambda name: PROBLEMS[name].core,
        "the core models but GARCH": lambda name: PROBLEMS[name].core and name != "garch",
        "held back from tuning": lambda name: PROBLEMS[name].held_back,
    }
    measured = [ratios(records, measure) for measure in MEASURES]
    rows = []
    for title, includes in subsets.items():
        bulk, tail = (counted_once({n: r for n, r in m.items() if includes(n)}) for m in measured)
        if bulk and tail:
            total = len(counted_once(dict.fromkeys(filter(includes, PROBLEMS), 1)))
            means = [_times(statistics.geometric_mean(m.values())) for m in (bulk, tail)]
            worst = min(bulk, key=bulk.get)
            rows.append(
                [title, f"{len(bulk)} of {total}", *means, f"{_times(bulk[worst])} ({worst})"]
            )
    group = ", ".join(name for name, problem in PROBLEMS.items() if problem.group)
    return (
        f"The near-identical regressions ({group}) count once, through their own geometric mean. "
        "Eight schools counts once, in its centred form. The core models are those of the next "
        "table.\n\n"
    ) + _table(["models", "measured", "bulk", "tail", "least bulk ratio"], rows)


def _first_posterior(records, results):
    seconds, cells = defaultdict(dict), defaultdict(dict)
    for record in records:
        name, tool = record["problem"], record["tool"]
        if "first_posterior" in record:
            seconds[tool][name] = record["first_posterior"]
            cells[name][tool] = f"{seconds[tool][name]:.1f} s, {record['peak_megabytes']:,.0f} MB"
        elif "first_posterior_above" in record and record["status"] == "timed out":
            seconds[tool][name] = record["first_posterior_above"]
            cells[name][tool] = f"over {seconds[tool][name]:.0f} s"
    rows = [[name, *(by_tool.get(tool, "") for tool in NAMES)] for name, by_tool in cells.items()]
    sooner = ["time over jigo's, geometric mean"]
    for tool in NAMES:
        both = [seconds[tool][n] / own for n, own in seconds["jigo"].items() if n in seconds[tool]]
        sooner.append(_times(both and statistics.geometric_mean(both)))
    text = (
        "Time, and the peak memory of the largest process (for CmdStan, the C++ compiler). No tool "
        "has seen the model before, and each has what it builds once per installation: jigo the "
        "Numba cache of its sampler, CmdStan its precompiled header, and PyMC the cached "
        "operations of another model. Each peer uses the set-up likeliest to be its fastest, and a "
        "run that was stopped counts at the time it had taken.\n\n"
    ) + _table(["model", *NAMES.values()], [*rows, sooner])
    if "edit" in results:
        edit, import_jax = results["edit"]["edit"], results["edit"]["import_jax"]
        text += (
            f"\n\nIn a running process, jigo takes {edit:.2f} s from an edited linear regression "
            f"to its posterior. `import jax` takes {import_jax:.2f} s."
        )
    return text


def _every_setup(records):
    rows, skipped = [], defaultdict(dict)
    for record in records:
        if record["status"] == "skipped":
            skipped[record["reason"]][record["problem"]] = None
            continue
        row = [record["problem"], _label(record), str(len(record["fits"]))]
        if record["fits"]:
            row += [_number(median(record, "seconds"))]
            row += [_number(rate(record, measure)) for measure in MEASURES]
            row += [_number(median(record, "divergences")), f"{median(record, 'r_hat'):.3f}"]
            distance = median(record, "distance")
            row += ["" if distance is None else f"{distance:.1f}"]
        else:
            row += [""] * 6
        rows.append([*row, _interruption(record)])
    columns = ["model", "set-up", "seeds", "seconds", "bulk ESS/s", "tail ESS/s", "divergences"]
    notes = [f"- {reason}: {', '.join(names)}" for reason, names in skipped.items()]
    return (
        "Medians over seeds. The error is the largest difference between a posterior mean and "
        "posteriordb's reference, or else the best fit of another tool, in standard errors.\n\n"
        + _table([*columns, "largest R-hat", "error", "note"], rows)
        + ("\n\nSet-ups that were skipped:\n\n" + "\n".join(notes) if notes else "")
    )


def _machine(results):
    machine = results["machine"]
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    sittings = [
        f"- `{sitting['command']}` on {sitting['date']}, {sitting['minutes']:.0f} minutes"
        for sitting in results["sittings"]
    ]
    hardware = f"{machine['processor']}, {machine['cores']} cores, {machine['system']}"
    return f"{hardware}. {versions}.\n\n" + "\n".join(sittings)


def _chart(by_problem, path):
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    names = sorted(by_problem, key=by_problem.get)
    values = [by_problem[name] for name in names]
    mean = statistics.geometric_mean(values)
    figure = Figure(figsize=(6.4, 1.1 + 0.21 * len(names)), layout="constrained")
    axes = figure.subplots()
    colours = ["#2b6cb0" if value >= 1 else "#c05621" for value in values]
    bars = axes.barh(names, [value - 1 for value in values], left=1, height=0.66, color=colours)
    axes.bar_label(bars, map(_times, values), padding=3, fontsize=8)
    axes.axvline(1, color="#444444", linewidth=0.8)
    axes.set(xscale="log", xlim=(min(1, min(values) / 1.8), max(1, *values) * 1.8))
    axes.margins(y=0.01)
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.tick_params(which="both", length=0, labelsize=8.5)
    axes.tick_params(which="minor", labelbottom=False)
    axes.spines[:].set_visible(False)
    axes.grid(axis="x", color="#e5e5e5")
    axes.set_axisbelow(True)
    title = f"jigo's bulk ESS per second over the best peer's\nGeometric mean {_times(mean)}"
    axes.set_title(title, loc="left", fontsize=10)
    with rc_context({"svg.hashsalt": "jigo"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def _doubts(record):
    """How many of a set-up's fits are sound, and what is wrong with its median fit."""
    if record is None:
        return "no result"
    divergences, r_hat = median(record, "divergences"), median(record, "r_hat")
    distance = median(record, "distance")
    doubts = {
        f"{divergences:,.0f} divergent": divergences >= 1,
        f"R-hat {r_hat:.2f}": not r_hat < 1.015,
        "means differ": distance is not None and not distance < LARGEST_DISTANCE,
        "means unchecked": distance is None,
        "through XLA": record["fits"][0].get("backend") == "xla",
    }
    sound = sum(not fit["divergences"] and fit["r_hat"] < 1.015 for fit in record["fits"])
    share = f"{sound} of {len(record['fits'])} sound"
    return ", ".join([share, *(doubt for doubt, holds in doubts.items() if holds)])


def _interruption(record):
    if record["status"] == "timed out":
        verdict = ", too late to win" if record["could_not_win"] else ""
        return f"timed out after {record['limit']:.0f} s{verdict}"
    if record["status"] == "failed":
        return "failed: " + " ".join(record["reason"].replace("|", " ").split())
    return ""


def _label(record):
    form = record["form"] and record["form"].replace("noncentred", "non-centred")
    return ", ".join(filter(None, (NAMES[record["tool"]], record["metric"], form)))


def _number(value):
    """Three significant figures, without an exponent."""
    if value is None:
        return ""
    return f"{float(f'{value:.3g}'):,.0f}" if value >= 100 else f"{value:.3g}"


def _times(ratio):
    if not ratio:
        return ""
    return f"{ratio:,.0f}×" if ratio >= 100 else f"{ratio:.1f}×" if ratio >= 1 else f"{ratio:.2f}×"


def _table(columns, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in [columns, ["---"] * len(columns), *rows])
