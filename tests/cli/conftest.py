import shlex

import pytest
from typer.testing import CliRunner

from jigo.cli import app


@pytest.fixture(scope="session")
def jigo():
    """Runs a command line in this process, and checks its exit code."""

    def run(line, code=0, stdin=None):
        words = shlex.split(line) if isinstance(line, str) else line
        result = CliRunner().invoke(app, words, input=stdin, catch_exceptions=False)
        assert result.exit_code == code, result.stderr
        assert code != 2 or not result.stdout
        return result

    return run
