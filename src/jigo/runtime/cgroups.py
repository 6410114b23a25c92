"""The limits of this process's control groups, on Linux.

Docker, Kubernetes, Slurm and systemd all set theirs there, and psutil does not read them.
"""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath


def _folders(controller: str, root: Path) -> Iterator[tuple[int, Path]]:
    """The version and the folder of this process's group, and of each one above it.

    A container sees only part of the path, so some do not exist.
    """
    groups = root / "proc/self/cgroup"
    for line in groups.read_text("utf-8", "replace").splitlines() if groups.exists() else ():
        _, controllers, group = line.split(":", 2)
        # Version 2 has one hierarchy, without a name.
        if not controllers or controller in controllers.split(","):
            mount = root / "sys/fs/cgroup" / (controllers and controller)
            own = PurePosixPath(group.lstrip("/"))
            yield from ((1 if controllers else 2, mount / part) for part in (own, *own.parents))


def memory_limits(root: Path = Path("/")) -> Iterator[int]:
    """Each limit, in bytes."""
    for version, folder in _folders("memory", root):
        # "max" stands for no limit.
        with suppress(OSError, ValueError):
            name = "memory.max" if version == 2 else "memory.limit_in_bytes"
            yield int((folder / name).read_bytes())


def cpu_quotas(root: Path = Path("/")) -> Iterator[float]:
    """Each quota, in cores."""
    for version, folder in _folders("cpu", root):
        names = ["cpu.max"] if version == 2 else ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        # "max" and -1 stand for no limit.
        with suppress(OSError, ValueError):
            text = b" ".join((folder / name).read_bytes() for name in names)
            quota, period = map(int, text.split())
            if quota > 0:
                yield quota / period
