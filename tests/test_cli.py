"""The `jigo` command."""

import re
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from jigo.cli import app


@pytest.mark.parametrize(("option", "shown"), [("--help", "demo"), ("--version", r"jigo \d+\.\d+")])
def test_help_and_version_do_not_import_jax(option, shown):
    program = "import sys; sys.modules['jax'] = None; from jigo.cli import app; app()"
    result = subprocess.run([sys.executable, "-c", program, option], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert re.search(shown, result.stdout)


def test_the_demo_fits_eight_schools():
    result = CliRunner().invoke(app, ["demo"], catch_exceptions=False)
    assert result.exit_code == 0
    assert "theta[school: 8] ~ Normal" in result.output and "theta[H]" in result.output
    assert re.search(r"First fit.* s\nSecond fit.* s\n", result.output)
    # The posterior means, by quadrature over mu and tau with the effects integrated out.
    for name, expected in ("mu", 4.40), ("tau", 3.60):
        row = re.search(rf"^{name} +(-?\d.*)$", result.output, re.MULTILINE)[1].split()
        assert abs(float(row[0]) - expected) < 4.5 * float(row[4]) + 0.01
