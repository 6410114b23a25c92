"""Times jigo's networks beside PyTorch and Pyro, which it installs."""

import argparse
import os
import subprocess
import sys
from importlib import metadata, util
from pathlib import Path

from benchmarks.gp import install
from benchmarks.sampling.install import child_environment

from . import timing


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.nn", description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=timing.TASKS, default=list(timing.TASKS))
    options = parser.parse_args()
    if Path(sys.prefix).resolve() != install.ENVIRONMENT.resolve():
        install.install_packages()
        command = [install.PYTHON, "-m", __package__, *sys.argv[1:]]
        sys.exit(subprocess.run(command, env=child_environment(), check=False).returncode)
    if util.find_spec("pyro") is None:
        subprocess.run([sys.executable, "-m", "pip", "install", "-q", "pyro-ppl"], check=True)

    from .timing_problems import DATA

    if not DATA.is_dir():
        parser.error(f"{DATA} does not exist; set JIGO_DATA to the folder that holds uci/")
    packages = ("jigo", "jax", "equinox", "torch", "pyro-ppl")
    print(f"{os.cpu_count()} cores;", ", ".join(f"{p} {metadata.version(p)}" for p in packages))
    for name in options.tasks:
        timing.TASKS[name]()


if __name__ == "__main__":
    main()
