"""Writing a file whole or not at all."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from jigo.errors import ModelError

FilePath = str | os.PathLike[str]


def as_path(path: FilePath) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise ModelError(f"path={path!r:.60} is not valid. Give a file name, such as 'fit.nc'.")
    return Path(path).expanduser()


@contextlib.contextmanager
def replacing(path: FilePath) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` once all of it is on the disk."""
    target = Path(os.path.realpath(as_path(path)))
    draft = target.parent / f".{target.name[:40]}.{os.urandom(6).hex()}.tmp"
    existed = False
    try:
        existed = target.exists()
        if existed and not target.is_file():
            raise OSError(errno.EISDIR if target.is_dir() else errno.EINVAL, "Not a regular file")
        if existed and not os.access(target, os.W_OK):
            raise OSError(errno.EACCES, "The file is read-only")
        with draft.open("x+b") as file:
            if existed:
                # Some file systems have no permissions to set.
                with contextlib.suppress(OSError):
                    shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        outcome = "What was there before is unchanged" if existed else "Nothing was written"
        message = f"Cannot write {os.fspath(path)!r}: {error.strerror}. {outcome}."
        raise OSError(error.errno, message) from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
