"""Checks on the files that a command will write, made before its work."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Container, Iterable, Mapping
from pathlib import Path

from jigo.errors import ModelError

TEXT, EXCEL, PARQUET = (".csv", ".tsv", ".tab"), (".xlsx", ".xlsm", ".xls"), (".parquet", ".pq")
FITS, PAGES = (".nc",), (".html", ".htm")
_KNOWN = *TEXT, *EXCEL, *PARQUET, *FITS, *PAGES


def same_file(one: Path, other: Path) -> bool:
    one, other = (Path(os.path.realpath(path.expanduser())) for path in (one, other))
    try:
        return one.samefile(other)
    except OSError:
        return one == other


def check_outputs(
    outputs: Mapping[str, tuple[Path | None, Container[str]]], inputs: Iterable[Path]
) -> None:
    """Each output must be a file of its own that can be written, and not pass for another kind.

    Args:
        outputs: for each option, its path and the endings that belong to what is written there.
    """
    taken = [(path, "an input") for path in inputs]
    for option, (path, own) in outputs.items():
        if path is None:
            continue
        subject = f"{option} is {str(path)!r}"
        for other, role in taken:
            if same_file(path, other):
                raise ModelError(f"{subject}, which is also {role}. Give it another name.")
        if (suffix := path.suffix.lower()) in _KNOWN and suffix not in own:
            raise ModelError(
                f"{subject}, but what is written there is no {path.suffix} file. Give it a name "
                "with another ending."
            )
        if obstacle := _obstacle(Path(os.path.realpath(path.expanduser()))):
            raise ModelError(f"{subject}, which cannot be written: {obstacle}. Give another path.")
        taken.append((path, option))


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
