"""Times jigo's features on a usual and a large input, beside the fastest peer or a baseline."""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

from ..sampling import install


def chosen(features, words):
    return [f for name, f in features.items() if not words or any(w in name for w in words)]


def run(features, stem):
    """Measure each, and rewrite both files after every row. Returns how many sides failed."""
    from . import measure, table

    lines, records, failures = [table.HEADER], [], 0
    print(table.HEADER, flush=True)
    for feature in features:
        for size in feature.sizes:
            sides = {side: measure.measure(feature, side, size) for side in feature.sides}
            for side, found in sides.items():
                if "error" in found:
                    failures += 1
                    print(f"{feature.name}, {side}: {found['error'][-1500:]}", file=sys.stderr)
            records.append({"feature": feature.name, "size": size, "sides": sides})
            for clock in feature.clocks:
                lines.append(table.line(feature, size, clock, sides))
                print(lines[-1], flush=True)
            stem.with_suffix(".json").write_text(json.dumps(records, indent=1))
            stem.with_suffix(".md").write_text("\n".join([*lines, table.NOTES]), "utf-8")
    print(table.NOTES)
    return failures


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.features", description=__doc__)
    parser.add_argument("--only", nargs="+", metavar="TEXT", help="features with this in the name")
    options = parser.parse_args()
    environment = install.child_environment()
    if Path(sys.prefix).resolve() != install.PYTHON.parents[1].resolve():
        install.install_packages()
    elif environment == dict(os.environ):
        return measure_all(parser, options.only)
    command = [install.PYTHON, "-m", __package__, *sys.argv[1:]]
    return subprocess.call(command, cwd=install.ROOT, env=environment)


def measure_all(parser, only):
    from . import inputs, measure
    from .catalogue import FEATURES

    if not (features := chosen(FEATURES, only)):
        parser.error(f"no feature matches; the names are: {'; '.join(FEATURES)}")
    start = time.perf_counter()
    os.environ["MPLBACKEND"] = "agg"
    measure.start_server()
    if failure := measure.forked(inputs.prepare):
        sys.exit(f"The inputs could not be made: {failure.get('error')}")
    # A partial run leaves the last whole table alone.
    failures = run(features, install.WORK / ("features-partial" if only else "features"))
    print(f"{os.cpu_count()} cores, {time.perf_counter() - start:.0f} s in all.")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
