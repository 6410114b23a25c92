"""Runs every benchmark in turn, which takes about an hour, and keeps each one's output."""

import argparse
import subprocess
import sys
import time

from .sampling import install

#: Those that need other peers, the Gaussian processes and the networks, install them themselves.
BENCHMARKS = (
    "features",
    "formula",
    "multilevel",
    "many",
    "metropolis",
    "variational",
    "mixture",
    "clustering",
    "conjugate",
    "animation",
    "diagnostics",
    "loo",
    "saving",
    "scaling",
    "gp",
    "nn",
    "sampling",
)
RESULTS = install.WORK / "results"


def run(name):
    """Whether it ended well. Its tables go to the terminal and to a file."""
    python = sys.executable if name in ("gp", "nn") else install.PYTHON
    command = [python, "-u", "-m", f"benchmarks.{name}"]
    options = {"cwd": install.ROOT, "env": install.child_environment(), "encoding": "utf-8"}
    with (
        (RESULTS / f"{name}.md").open("w", buffering=1, encoding="utf-8") as file,
        subprocess.Popen(command, stdout=subprocess.PIPE, **options) as process,
    ):
        for line in process.stdout:
            print(line, end="", flush=True)
            file.write(line)
    return process.returncode == 0


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    for option in "--only", "--skip":
        parser.add_argument(option, nargs="+", choices=BENCHMARKS, default=(), metavar="NAME")
    parser.epilog = f"The names are {', '.join(BENCHMARKS)}."
    options = parser.parse_args()
    install.install_packages()
    RESULTS.mkdir(exist_ok=True)
    failed = []
    for name in options.only or BENCHMARKS:
        if name not in options.skip:
            print(f"\n## {name}\n", flush=True)
            start = time.perf_counter()
            if not run(name):
                failed.append(name)
            print(f"\n{name} took {time.perf_counter() - start:.0f} s.")
    sys.exit(f"These failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
