"""Help is instant, and the demo is right."""

import re
import subprocess
import sys

COMMANDS = "fit", "summary", "predict", "compare", "report", "animate", "demo"


def test_help_and_version_import_neither_jax_nor_pandas():
    program = f"""
import sys
sys.modules.update(jax=None, pandas=None, numpy=None)
from jigo.cli import app
for words in ["--help"], ["--version"], *([name, "--help"] for name in {COMMANDS}):
    assert not app(words, prog_name="jigo", standalone_mode=False)
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert re.search(r"jigo \d+\.\d+", result.stdout)
    for name in COMMANDS:
        assert re.search(rf"Examples?:\n +jigo {name}\b", result.stdout)


def test_the_demo_fits_eight_schools(jigo):
    result = jigo("demo")
    assert "theta[school: 8] ~ Normal" in result.output and "theta[H]" in result.output
    assert re.search(r"First fit.* s\nSecond fit.* s\n", result.output)
    # The posterior means, by quadrature over mu and tau with the effects integrated out.
    for name, expected in ("mu", 4.40), ("tau", 3.60):
        row = re.search(rf"^{name} +(-?\d.*)$", result.output, re.MULTILINE)[1].split()
        assert abs(float(row[0]) - expected) < 4.5 * float(row[4]) + 0.01
