"""The manual is true: its code runs, its messages are jigo's, and its reference is whole."""

import ast
import inspect
import pkgutil
import re
import runpy
import sys
from pathlib import Path

import pytest

import jigo as jg
from docs.pictures import BLOCK, run

ROOT = Path(__file__).resolve().parents[1]
PAGES = {
    page.relative_to(ROOT).as_posix(): page.read_text("utf-8")
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")))
}


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    yield
    if "matplotlib.pyplot" in sys.modules:
        sys.modules["matplotlib.pyplot"].close("all")


@pytest.mark.parametrize("page", [page for page, text in PAGES.items() if BLOCK.search(text)])
def test_page(page):
    run(ROOT / page)


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_example(script, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [str(script)])
    try:
        runpy.run_path(str(script), run_name="__main__")
    except SystemExit as stop:
        complaint = capsys.readouterr().err.strip()
        if stop.code == 2 and "JIGO_DATA" in complaint:
            pytest.skip(complaint)
        assert not stop.code, complaint


def strings_in(path):
    """Each string of a module but its docstrings, with … for the fields of an f-string."""
    nodes = list(ast.walk(ast.parse(path.read_text("utf-8"))))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    for node in nodes:
        if isinstance(node, ast.JoinedStr):
            yield "".join(x.value if isinstance(x, ast.Constant) else "…" for x in node.values)
        elif isinstance(node, ast.Constant) and node not in docstrings:
            yield str(node.value)


def test_troubleshooting_quotes_real_messages():
    source = "\n".join(text for path in ROOT.glob("src/**/*.py") for text in strings_in(path))
    quoted = re.findall(r"(?m)^\| (?!message |--- )(.+?) \|", PAGES["docs/troubleshooting.md"])
    assert len(quoted) > 30

    def occurs(message):
        return re.search(".*".join(re.escape(x.strip()) for x in message.split("…")), source)

    assert [message for message in quoted if not occurs(message)] == []


@pytest.fixture(scope="module")
def reference():
    """The directive and the listed members of each entry, by its full name."""
    entries = {}
    for page in ROOT.glob("docs/reference/*.rst"):
        found = re.findall(r"(?m)^\.\. (\w+):: ([\w.]+).*((?:\n +.+)*)", page.read_text("utf-8"))
        for directive, name, options in found:
            if directive == "currentmodule":
                module = name
            else:
                members = re.findall(r"\w+", re.sub(r":[\w-]+:", "", options))
                entries[name if "." in name else f"{module}.{name}"] = directive, members
    return entries


def test_reference_has_every_public_name(reference):
    def public_names(module):
        for name in module.__all__:
            value = getattr(module, name)
            yield from (
                public_names(value) if inspect.ismodule(value) else [f"{module.__name__}.{name}"]
            )

    assert set(public_names(jg)) - set(reference) == set()


def test_reference_has_a_docstring_for_every_entry(reference):
    bare = []
    for name, (directive, members) in reference.items():
        value = pkgutil.resolve_name(name)
        # A dataclass without a docstring gets its signature as one.
        if directive != "data" and (value.__doc__ or "(").startswith(("(", f"{value.__name__}(")):
            bare.append(name)
        bare += [f"{name}.{x}" for x in members if not inspect.getdoc(getattr(value, x))]
    assert bare == []
