"""Installs the peers into an environment of their own, with the standard library alone."""

import subprocess
import sys

from benchmarks.sampling.install import ROOT, WORK

ENVIRONMENT = WORK / "gp-env"
PYTHON = ENVIRONMENT / "bin" / "python"
PACKAGES = ("torch==2.13.0", "gpytorch", "tinygp", "celerite2", "scikit-learn")


def install_packages():
    """Makes an environment with the peers and an editable jigo, unless it is up to date."""
    requirements = " ".join(PACKAGES) + (ROOT / "pyproject.toml").read_text()
    stamp = ENVIRONMENT / "requirements"
    if not PYTHON.exists():
        subprocess.run([sys.executable, "-m", "venv", ENVIRONMENT], check=True)
    if not stamp.exists() or stamp.read_text() != requirements:
        subprocess.run([PYTHON, "-m", "pip", "install", "-q", *PACKAGES, "-e", ROOT], check=True)
        stamp.write_text(requirements)
