"""Whose code a stack frame or an equation comes from: the user's, or a library's."""

from __future__ import annotations

import inspect
import os
import sys
import sysconfig
import traceback
from pathlib import PurePath

import jax
from jax.extend import core, source_info_util

import jigo

_INSTALLED = (sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"), *jigo.__path__)
#: Code that lets indices fall out of range on purpose: solvers, and JAX's own array functions.
_SOLVERS = ("diffrax", "equinox", "lineax", "optimistix")
_JAX_SUBPACKAGES = {"numpy", "scipy", "image", "random", "experimental"}
#: The files among those that only pass the user's indices on.
_JAX_INDEXING = {"indexing.py", "array_methods.py"}


def in_package(file: str, *packages: str) -> bool:
    """Whether a source file lies in the folder of one of these packages, if that is imported."""
    roots = (root for name in packages for root in getattr(sys.modules.get(name), "__path__", ()))
    return file.startswith(tuple(root + os.sep for root in roots))


def in_library(equation: core.JaxprEqn) -> bool:
    """Whether a library computed this equation's indices itself, as `jnp.histogram` does."""
    for frame in getattr(equation.source_info.traceback, "frames", ()):
        if not in_package(frame.file_name, "jax"):
            return in_package(frame.file_name, *_SOLVERS)
        path = PurePath(frame.file_name)
        if path.parent.name in _JAX_SUBPACKAGES and path.name not in _JAX_INDEXING:
            return True
    return False


def in_one_hot(equation: core.JaxprEqn) -> bool:
    code = inspect.unwrap(jax.nn.one_hot).__code__
    frames = getattr(equation.source_info.traceback, "frames", ())
    return any((f.file_name, f.function_name) == (code.co_filename, code.co_name) for f in frames)


def line_of(equation: core.JaxprEqn) -> str:
    return source_info_util.summarize(equation.source_info)


def place_of(error: Exception) -> str:
    """The user's line that raised an error, as the opening of a message."""
    frames, folders = traceback.extract_tb(error.__traceback__), [x + os.sep for x in _INSTALLED]
    own = [frame for frame in frames if not frame.filename.startswith(tuple(folders))]
    line = f", `{own[-1].line}`" if own and own[-1].line else ""
    return f"In line {own[-1].lineno}{line}: " if own else ""
