"""Imports run one way, and heavy libraries load only when they are needed."""

import ast
import importlib.util
import subprocess
import sys
from pathlib import Path

import jigo

SOURCE = Path(jigo.__file__).parent
LAYERS = [
    ["cli"],
    ["loading"],
    ["reporting"],
    ["animation", "formulas"],
    ["plots"],
    ["gp", "nn", "mixture"],
    ["estimators"],
    ["inference"],
    ["posterior"],
    ["approximations"],
    ["samplers"],
    ["modelling"],
    ["compiler"],
    ["conjugate"],
    ["storage"],
    ["distributions"],
    ["_look", "caching", "devices", "labels", "lazy", "machine", "memory"],
    ["cgroups", "errors"],
]
DEPTH = {package: depth for depth, layer in enumerate(LAYERS) for package in layer}


def imports(path):
    package = ".".join(path.relative_to(SOURCE.parent).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def test_imports_run_one_way_and_use_only_public_jax():
    for path in set(SOURCE.rglob("*.py")) - {SOURCE / "__init__.py"}:
        own = path.relative_to(SOURCE).parts[0].removesuffix(".py")
        for name in imports(path):
            assert not name.startswith("jax._src"), path
            top, other, *_ = [*name.split("."), ""]
            if top == "jigo" and other in DEPTH and other != own:
                assert DEPTH[other] > DEPTH[own], f"{path} imports {name}"
                assert other != "modelling" or own not in ("samplers", "approximations")


def test_a_fit_loads_no_library_that_it_does_not_need_and_changes_no_setting():
    script = """
import sys, jigo as jg
assert "jax" not in sys.modules
jg.sample(jg.model(lambda: jg.param("x", jg.Normal(0, 1)))(), seed=0)
assert not sys.modules["jax"].config.jax_enable_x64
for name in "pandas", "xarray", "matplotlib", "sklearn", "scipy.stats", "scipy.optimize":
    assert name not in sys.modules, name
"""
    subprocess.run([sys.executable, "-c", script], check=True)
