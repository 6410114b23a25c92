"""Refusing a job that cannot fit in memory, before it starts."""

from decimal import Decimal

from jigo.errors import ModelError
from jigo.runtime.cgroups import memory_limits

#: A job of fewer bytes is not worth the time that it takes to ask the system.
_SMALL = 2**26


def require_memory(doubles: int, what: str, remedy: str) -> None:
    """Refuse a job that needs room for this many more 8-byte numbers than there is."""
    needed = 8 * int(doubles)
    if needed > _SMALL and needed > (room := spare_memory()):
        raise ModelError(
            f"{what} would take {_gigabytes(needed)}, but this process has room for "
            f"{_gigabytes(room)}. {remedy}"
        )


def spare_memory() -> int:
    """The bytes that this process may still take, under the machine's, a container's and its limit.

    What other processes hold is ignored, so that a refusal does not depend on the moment.
    """
    import psutil

    process = psutil.Process()
    used = process.memory_info()
    # The system can drop the pages of mapped files, which Linux counts as shared.
    held = used.rss - getattr(used, "shared", 0)
    room = min([psutil.virtual_memory().total, *memory_limits()]) - held
    if hasattr(process, "rlimit") and (addresses := process.rlimit(psutil.RLIMIT_AS)[0]) > 0:
        room = min(room, addresses - used.vms)
    return max(room, 0)


def _gigabytes(count: int) -> str:
    # An absurd count is too large for a float.
    return f"{Decimal(count) / 10**9:{',.1f' if count < 10**18 else '.1e'}} GB"
