"""Imports run one way, and heavy libraries load only when they are needed."""

import ast
import functools
import graphlib
import importlib.util
import subprocess
import sys
from pathlib import Path

import jigo

SOURCE = Path(jigo.__file__).parent
#: A package imports only from those in later rows.
LAYERS = [
    ["cli"],
    ["loading"],
    ["reporting"],
    ["animation", "formulas"],
    ["gp", "nn", "mixture"],
    ["plots"],
    ["inference"],
    ["run"],
    ["methods"],
    ["criticism"],
    ["posterior"],
    ["prediction"],
    ["modelling"],
    ["gibbs"],
    ["passes"],
    ["ir"],
    ["approximations"],
    ["mcmc", "diagnostics"],
    ["compiler"],
    ["conjugate"],
    ["storage"],
    ["distributions"],
    ["data"],
    ["runtime"],
    ["errors", "wording", "lazy", "_typing"],
]
DEPTH = {package: depth for depth, layer in enumerate(LAYERS) for package in layer}
#: The modules that other packages may use, of packages whose `__init__` lists the public names.
INTERNAL_INTERFACES = {
    "conjugate": {"statistics"},
    "distributions": {"conditioning", "linalg", "ops", "parameters", "special", "supports"},
    "plots": {"theme"},
}


def name_of(path):
    parts = path.relative_to(SOURCE.parent).with_suffix("").parts
    return ".".join(parts[:-1] if path.stem == "__init__" else parts)


FILES = {name_of(path): path for path in SOURCE.rglob("*.py")}


@functools.cache
def imports(path):
    """Pairs of a module and a name in it, wherever they are imported, types included."""
    package, found = ".".join(path.relative_to(SOURCE.parent).parts[:-1]), []
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            found += [(alias.name, "") for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            found += [(module, alias.name) for alias in node.names]
    return found


def exports(package):
    """The module that each name of a package comes from."""
    stub = FILES[package].with_suffix(".pyi")
    return {name: module for module, name in imports(stub if stub.exists() else FILES[package])}


def source_of(module, name):
    """The file that defines a name."""
    if f"{module}.{name}" in FILES:
        return f"{module}.{name}"
    inner = exports(module).get(name) if FILES[module].stem == "__init__" else None
    return source_of(inner, name) if inner in FILES and inner != module else module


def own_imports():
    for importer, path in FILES.items():
        for module, name in imports(path):
            if module in FILES and importer != "jigo":
                yield importer, module, name


def package_of(module):
    return [*module.split("."), ""][1]


def test_packages_import_only_from_lower_layers():
    upward = [
        f"{importer} imports {source}"
        for importer, module, name in own_imports()
        if (other := package_of(source := source_of(module, name)))
        and other != package_of(importer)
        and DEPTH[other] <= DEPTH[package_of(importer)]
    ]
    assert not upward


def test_no_files_or_subpackages_import_each_other():
    files, folders = graphlib.TopologicalSorter(), graphlib.TopologicalSorter()
    for importer, module, name in own_imports():
        source = source_of(module, name)
        if source != importer:
            files.add(importer, source)
        first, second = (FILES[x].parent for x in (importer, source))
        if not first.is_relative_to(second) and not second.is_relative_to(first):
            folders.add(first, second)
    files.prepare()
    folders.prepare()


def test_no_import_reaches_past_the_exports_of_another_package():
    deep = []
    for importer, module, name in own_imports():
        other, inner = [*source_of(module, name).split("."), "", ""][1:3]
        if other == package_of(importer) or not inner:
            continue
        exported = module in ("jigo", f"jigo.{other}") and name in exports(module)
        if not exported and inner not in INTERNAL_INTERFACES.get(other, ()):
            deep.append(f"{importer} imports {name} from {module}")
    assert not deep


def test_only_public_jax_is_imported():
    for path in FILES.values():
        assert not any(module.startswith("jax._src") for module, _ in imports(path)), path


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
