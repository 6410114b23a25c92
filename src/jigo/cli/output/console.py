"""Standard output, messages and exit codes."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import gc
import io
import json
import math
import re
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TextIO

import typer

FAILED, BAD_INPUT, DOUBTFUL, INTERRUPTED = 1, 2, 3, 130
#: More than importing JAX, Numba and pandas creates.
_OBJECTS_PER_COLLECTION = 500_000
_KEYWORDS = re.compile(
    r"\b(target_accept\b|(?:family|link|draws|chains|seed|warmup|checkpoint|target_ess|max_draws"
    r"|prob)=)"
)


def show(text: str, file: TextIO | None = None) -> None:
    """Print a result."""
    from jigo.errors import visible

    print(visible(text, keep="\t\n"), file=file)


def tell(text: str) -> None:
    """Print a message."""
    show(text, sys.stderr)


def as_json(value: Any, indent: int | None = None) -> str:
    """Strict JSON, with null for NaN and the infinities."""

    def finite(item: Any) -> Any:
        if isinstance(item, dict):
            return {key: finite(x) for key, x in item.items()}
        if isinstance(item, list):
            return [finite(x) for x in item]
        return None if isinstance(item, float) and not math.isfinite(item) else item

    return json.dumps(finite(value), allow_nan=False, indent=indent, default=str)


def in_options(message: str) -> str:
    """A message of the library, with the command line's options in place of its keywords."""

    def option(found: re.Match[str]) -> str:
        has_value = found[0].endswith("=") and re.match(r"[-\w']", message[found.end() :])
        return "--" + found[0].rstrip("=").replace("_", "-") + " " * bool(has_value)

    return re.sub(r"\bjg\.(?=[A-Z])", "", _KEYWORDS.sub(option, message))


def finish(doubts: Sequence[str]) -> None:
    """Print the fit's warnings, and exit with `DOUBTFUL` if it has any."""
    for doubt in doubts:
        tell(f"Warning: {in_options(doubt)}")
    if doubts:
        raise typer.Exit(DOUBTFUL)


@contextlib.contextmanager
def _rare_collections() -> Iterator[None]:
    """Collect garbage rarely: imports create many objects, and none of them is garbage."""
    usual = gc.get_threshold()
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    try:
        yield
    finally:
        # The process ends next, and would take them apart first. Every output is closed by now.
        gc.freeze()
        gc.set_threshold(*usual)


def command(function: Callable[..., None]) -> Callable[..., None]:
    """Turn warnings and the errors that a user can cause into messages and exit codes."""

    @functools.wraps(function)
    def run(**options: Any) -> None:
        from jigo.errors import ConvergenceWarning, ModelError

        if isinstance(sys.stdout, io.TextIOWrapper):
            # What is piped on or kept must not lose the letters that the locale lacks.
            encoding = None if sys.stdout.isatty() else "utf-8"
            sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")
        try:
            with _rare_collections(), warnings.catch_warnings():
                # Doubts are read from the fit, and come after the results.
                warnings.simplefilter("ignore", ConvergenceWarning)
                warnings.showwarning = lambda message, *_, **__: tell(f"Warning: {message}")
                return contextvars.copy_context().run(function, **options)
        except BrokenPipeError:
            raise
        except ModelError as error:
            message, code = in_options(str(error)), BAD_INPUT
        except OSError as error:
            message, code = error.strerror or str(error), FAILED
        except MemoryError:
            message, code = "Memory ran out. Take fewer draws, or fewer rows.", FAILED
        except KeyboardInterrupt:
            message, code = "Interrupted.", INTERRUPTED
        tell(f"Error: {message}")
        raise typer.Exit(code)

    return run
