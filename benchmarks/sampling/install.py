"""Installs the peers into `benchmarks/.work/`, with the standard library alone."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
WORK = ROOT / "benchmarks" / ".work"
PYTHON = WORK / "env" / "bin" / "python"
CONDA = WORK / "cmdstan"
PACKAGES = (
    "arviz-stats",
    "bambi",
    "blackjax",
    "cmdstanpy",
    "diffrax",
    "numpyro",
    "nutpie",
    "pymc",
    "stanli",
)


def child_environment():
    """This process's environment, less the variables that hold OpenBLAS to an older processor."""
    pinned = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
    return {name: value for name, value in os.environ.items() if name not in pinned}


def install_packages():
    """Makes an environment with the peers and an editable jigo, and compiles all its bytecode."""
    requirements = " ".join(PACKAGES) + (ROOT / "pyproject.toml").read_text()
    stamp = WORK / "env" / "requirements"
    if not PYTHON.exists():
        subprocess.run([_recent_python(), "-m", "venv", WORK / "env"], check=True)
    if not stamp.exists() or stamp.read_text() != requirements:
        subprocess.run([PYTHON, "-m", "pip", "install", "-q", *PACKAGES, "-e", ROOT], check=True)
        stamp.write_text(requirements)
    sources = (ROOT / "src", Path(__file__).parent)
    subprocess.run([PYTHON, "-m", "compileall", "-q", *sources], check=False)


def install_cmdstan():
    """Fetches CmdStan from conda-forge, unless one is at hand."""
    if cmdstan_home().exists():
        return
    conda = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    command = [conda, "create", "-y", "-q", "-p", CONDA, "--override-channels", "-c", "conda-forge"]
    if conda is None or subprocess.run([*command, "cmdstan"], check=False).returncode:
        print("CmdStan's runs will fail: set CMDSTAN, or install micromamba, mamba or conda.")


def cmdstan_home():
    return Path(os.environ.get("CMDSTAN") or CONDA / "bin" / "cmdstan")


def build_stan(source, folder):
    """Compiles a Stan program into `folder` unless it is there already, and returns its path.

    The options are those for the fastest program: stanc's O1, no range checks and the host's own
    instructions. They change Eigen's alignment, so CmdStan's main object is rebuilt to match.
    """
    copy, program = folder / source.name, folder / source.stem
    if program.exists() and copy.read_text() == source.read_text():
        return program
    folder.mkdir(parents=True, exist_ok=True)
    program.unlink(missing_ok=True)
    shutil.copy(source, copy)
    options = ["STANCFLAGS=--O1", "STAN_NO_RANGE_CHECKS=true", "PRECOMPILED_HEADERS=true"]
    options.append(f"CMDSTAN_MAIN_O={WORK / 'cmdstan_main.o'}")
    if platform.machine() == "x86_64":
        options.append("CXXFLAGS_OPTIM=-march=native")
    environment = child_environment()
    if cmdstan_home().is_relative_to(CONDA):
        environment["PATH"] = f"{CONDA / 'bin'}{os.pathsep}{environment['PATH']}"
        options += [f"CXX={compiler}" for compiler in (CONDA / "bin").glob("*-conda-*-g++")]
    make = subprocess.run(
        ["make", *options, program],
        cwd=cmdstan_home(),
        env=environment,
        capture_output=True,
        text=True,
        check=False,
    )
    if make.returncode:
        raise RuntimeError(f"{source.name} did not compile:\n{make.stderr[-2000:]}")
    return program


def _recent_python():
    """An interpreter of at least 3.12, which the current PyMC and JAX need."""
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv")) / "versions"
    candidates = [sys.executable]
    for version in ("3.13", "3.12", "3.14"):
        candidates += [shutil.which(f"python{version}"), *pyenv.glob(f"{version}.*/bin/python")]
    test = "import sys; sys.exit(sys.version_info < (3, 12))"
    for python in filter(None, candidates):
        if not subprocess.run([python, "-c", test], capture_output=True, check=False).returncode:
            return python
    sys.exit("The peers need Python 3.12 or later, and none was found on PATH or in pyenv.")
