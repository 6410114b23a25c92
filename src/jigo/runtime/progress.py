"""A progress bar that appears only in long runs."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

#: A run that is over sooner than this shows nothing.
_DELAY_SECONDS = 1.0


def _interactive() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


@contextlib.contextmanager
def progress_bar(
    done: Callable[[], int], total: int, show: bool | None, label: str = "Sampling"
) -> Iterator[Callable[[], None]]:
    """Yields a function to call now and then. The bar appears once the run proves long."""
    began = time.monotonic()
    bar: Any = None

    def tick() -> None:
        nonlocal bar
        if bar is None:
            wanted = _interactive() if show is None else show
            if not wanted or time.monotonic() - began < _DELAY_SECONDS or not done():
                return
            from rich.console import Console
            from rich.progress import Progress

            # Rich's own notebook display needs a widget library; its terminal one works there too.
            console = Console(stderr=True, force_terminal=True, force_jupyter=False)
            bar = Progress(console=console, transient=True, auto_refresh=False)
            bar.add_task(label, total=total)
            bar.start()
        bar.update(bar.task_ids[0], completed=done(), refresh=True)

    try:
        yield tick
    finally:
        if bar is not None:
            bar.stop()
