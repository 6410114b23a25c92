"""An advisory lock on a path, which the operating system releases when its process ends."""

from __future__ import annotations

import contextlib
import os
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

#: POSIX record locks do not keep the threads of one process apart.
_HELD: dict[tuple[int, Path], object] = {}


class LockedError(Exception):
    """Another process or thread has the lock."""


def _acquire(file: BinaryIO) -> None:
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            # Unlike `flock`, this is not inherited by forked workers, which may outlive a kill.
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        raise LockedError from None
    except OSError:
        # Some network file systems have no locks, and a run there still needs its checkpoint.
        return


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold the lock on a resolved `path`. It is on a file beside it, since `path` is replaced."""
    # The checksum tells apart long names that begin alike.
    name = f".{path.name[:40]}.{zlib.crc32(os.fsencode(path.name)):08x}.lock"
    lock, token = path.with_name(name), object()
    if _HELD.setdefault(key := (os.getpid(), lock), token) is not token:
        raise LockedError
    try:
        while True:
            with lock.open("ab") as file:
                _acquire(file)
                # The last holder may have deleted the file between the opening and the locking.
                if lock.exists() and os.path.samestat(os.fstat(file.fileno()), lock.stat()):
                    try:
                        yield
                    finally:
                        with contextlib.suppress(OSError):
                            lock.unlink()
                    return
    finally:
        del _HELD[key]
