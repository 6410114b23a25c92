"""Checks on the files that a command will write, made before its work."""

from __future__ import annotations

import contextvars
import os
import stat
import sys
import tempfile
from collections.abc import Container, Hashable, Iterable, Mapping
from pathlib import Path
from typing import IO, Any

from jigo.errors import ModelError

TEXT, EXCEL, PARQUET = (".csv", ".tsv", ".tab"), (".xlsx", ".xlsm", ".xls"), (".parquet", ".pq")
FITS, PAGES = (".nc",), (".html", ".htm")
_KNOWN = *TEXT, *EXCEL, *PARQUET, *FITS, *PAGES
#: The files that the running command will write, by option.
_outputs: contextvars.ContextVar[dict[str, Path]] = contextvars.ContextVar("outputs")


def _identity(file: Path | IO[Any]) -> Hashable:
    """A key that is equal for all paths and streams that refer to one regular file."""
    real = Path(os.path.realpath(file.expanduser())) if isinstance(file, Path) else None
    try:
        status = real.stat() if real else os.fstat(file.fileno())  # type: ignore[union-attr]
    except (OSError, ValueError, AttributeError):
        return real or object()
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else object()


def read_input(path: Path) -> bytes:
    """The bytes of a file or of stdin. A pipe hides its source, so contents are compared."""
    data = sys.stdin.buffer.read() if str(path) == "-" else path.expanduser().read_bytes()
    if data and (str(path) == "-" or not path.expanduser().is_file()):
        for option, output in _outputs.get({}).items():
            if (
                output.is_file()
                and output.stat().st_size == len(data)
                and output.read_bytes() == data
            ):
                raise ModelError(
                    f"{option} is {str(output)!r}, which is also an input. Give it another name."
                )
    return data


def check_outputs(
    outputs: Mapping[str, tuple[Path | None, Container[str]]], inputs: Iterable[Path]
) -> None:
    """Refuse an output that is also an input, cannot be written, or has a misleading suffix.

    Args:
        outputs: for each option, its path and the endings that belong to what is written there.
    """
    taken = {_identity(sys.stdin if str(path) == "-" else path): "an input" for path in inputs}
    if _identity(sys.stdout) in taken:
        raise ModelError("stdout is redirected to an input. Redirect it to another file.")
    for option, (path, own) in outputs.items():
        if path is None:
            continue
        subject = f"{option} is {str(path)!r}"
        if role := taken.get(_identity(path)):
            raise ModelError(f"{subject}, which is also {role}. Give it another name.")
        if (suffix := path.suffix.lower()) in _KNOWN and suffix not in own:
            raise ModelError(
                f"{subject}, but what is written there is no {path.suffix} file. Give it a name "
                "with another ending."
            )
        if obstacle := _obstacle(Path(os.path.realpath(path.expanduser()))):
            raise ModelError(f"{subject}, which cannot be written: {obstacle}. Give another path.")
        taken[_identity(path)] = option
        _outputs.set(_outputs.get({}) | {option: path.expanduser()})


def _obstacle(path: Path) -> str | None:
    try:
        if not path.parent.is_dir():
            return "its folder does not exist"
        if path.exists():
            if not path.is_file():
                return "it is a folder" if path.is_dir() else "it is no ordinary file"
            path.open("r+b").close()
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        return str(error.strerror).lower()
    return None
