"""Installs the peers, times them beside jigo, and writes the tables and the chart."""

import argparse
import subprocess
import sys
from pathlib import Path

from . import install

TOOLS = ("jigo", "nutpie", "numpyro", "cmdstan", "stanli")


def _parser():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sampling", description=__doc__)
    add = parser.add_argument
    add("step", nargs="?", choices=("run", "report"), default="run", help="report runs nothing")
    add("--models", nargs="+", metavar="NAME", help="the problems to run (default: all)")
    add("--tools", nargs="+", choices=TOOLS, default=TOOLS)
    add("--quick", action="store_true", help="run the subset that is meant for tuning")
    add("--exhaustive", action="store_true", help="run every set-up on the slow posteriors too")
    add("--limit", type=float, help="seconds allowed to a fit (default: 240; 1800 if exhaustive)")
    add("--update", action="store_true", help="keep the earlier results of what is not run")
    add(
        "--results",
        type=Path,
        default=install.WORK / "sampling.json",
        help="the JSON file; the tables (.md) and the chart (.svg) are written beside it",
    )
    return parser


def main():
    parser = _parser()
    options = parser.parse_args()
    if Path(sys.prefix).resolve() != install.PYTHON.parents[1].resolve():
        install.install_packages()
        if options.step == "run" and "cmdstan" in options.tools:
            install.install_cmdstan()
        command = [install.PYTHON, "-m", __package__, *sys.argv[1:]]
        sys.exit(subprocess.run(command, env=install.child_environment(), check=False).returncode)

    from .problems import PROBLEMS
    from .report import write_report
    from .run import Run

    if options.step == "run":
        names = options.models or [n for n, p in PROBLEMS.items() if p.quick or not options.quick]
        try:
            for name in names:
                PROBLEMS[name].data()
        except KeyError:
            parser.error(f"there is no model {name!r}; choose from {', '.join(PROBLEMS)}")
        except FileNotFoundError as error:
            parser.error(str(error))
        run = Run(
            options.results,
            set(options.tools),
            limit=options.limit or (1800 if options.exhaustive else 240),
            exhaustive=options.exhaustive,
            update=options.update,
        )
        run.all(names, " ".join([parser.prog, *sys.argv[1:]]))
    if not options.results.exists():
        parser.error(f"{options.results} does not exist; run the benchmark first")
    print("Wrote", *write_report(options.results))


if __name__ == "__main__":
    main()
