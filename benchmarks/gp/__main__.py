"""Times jigo's Gaussian processes beside the peers, which it installs, or scores their accuracy."""

import argparse
import os
import subprocess
import sys
from importlib import metadata
from pathlib import Path

from benchmarks.sampling.install import child_environment

from . import install, timing


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gp", description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=timing.TASKS, default=list(timing.TASKS))
    parser.add_argument("--accuracy", action="store_true", help="score predictions instead")
    options = parser.parse_args()
    if Path(sys.prefix).resolve() != install.ENVIRONMENT.resolve():
        install.install_packages()
        command = [install.PYTHON, "-m", __package__, *sys.argv[1:]]
        sys.exit(subprocess.run(command, env=child_environment(), check=False).returncode)

    from . import accuracy, data, small

    if (options.accuracy or {"fit", "protein"} & set(options.tasks)) and not data.FOLDER.is_dir():
        parser.error(f"{data.FOLDER} does not exist; set JIGO_DATA to the folder that holds uci/")
    packages = ("jigo", "jax", "scipy", *(name.split("=")[0] for name in install.PACKAGES))
    print(f"{os.cpu_count()} cores;", ", ".join(f"{p} {metadata.version(p)}" for p in packages))
    if options.accuracy:
        small.run()
        accuracy.run()
        return
    for name in options.tasks:
        timing.TASKS[name]()


if __name__ == "__main__":
    main()
