"""The look that animations share with plots."""

import subprocess
import sys
import warnings

import pytest

from jigo.plots import theme


def drawn(string):
    figure = theme.figure(2, 1)
    text = theme.literal(theme.style(figure.add_subplot()).set_xlabel(""), string)
    assert figure._repr_png_().startswith(b"\x89PNG")
    return text


def test_dollars_stay_text():
    assert drawn(r"$\notacommand$ <b>").get_text() == r"$\notacommand$ <b>"
    assert drawn("a\x1b\ud800").get_text() == r"a\x1b\ud800"


def test_japanese_uses_a_font_that_has_it():
    if not theme._has_glyph("事"):
        pytest.skip("no Japanese font is installed")
    text = drawn("事後 ok")
    assert text.get_fontfamily()[0] == theme.FONT
    with warnings.catch_warnings(action="error"):
        text.draw(text.figure.canvas.get_renderer())


def test_characters_without_a_font_are_reported_once(caplog):
    theme._report_missing_font.cache_clear()
    for _ in range(2):
        drawn("\U000e0fff\U000e0ffe")
    assert [record.name for record in caplog.records] == ["jigo"]


def test_no_global_state_changes(tmp_path):
    program = """
import sys, matplotlib, jigo
before = list(dict.items(matplotlib.rcParams))
jigo.animate(jigo.conjugate.BetaBernoulli(), [1], "a.gif").still()._repr_png_()
assert list(dict.items(matplotlib.rcParams)) == before
assert "matplotlib.pyplot" not in sys.modules
"""
    subprocess.run([sys.executable, "-W", "error", "-c", program], cwd=tmp_path, check=True)
