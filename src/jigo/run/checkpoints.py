"""`jg.sample(checkpoint=path)`: a posterior file that is rewritten as the run goes on."""

from __future__ import annotations

import contextlib
import os
import time
import warnings

from jigo import storage
from jigo.errors import ModelError
from jigo.methods import SampleConfig
from jigo.modelling import Fingerprint
from jigo.posterior import Posterior
from jigo.run.continuation import Continuation, code_of, first_change, resumed, settings_of
from jigo.run.state import Run
from jigo.storage import LockedError, as_path, locked

#: The time between two writes is at least this, and this many times as long as the last took.
_LEAST_SECONDS, _PAUSE_PER_WRITE = 5.0, 30.0
#: Until there are draws, the file holds no posterior.
_KINDS = "posterior", "warm-up"
_UNFINISHED = "This is the checkpoint of an unfinished run"
_REMEDY = "Give checkpoint= another path, or delete the file to start again."


class Checkpoint:
    """As a context manager, it keeps other runs from the file."""

    def __init__(self, path: storage.FilePath) -> None:
        self._path, self._name = as_path(path).resolve(), repr(os.fspath(path))
        self._lock = contextlib.ExitStack()
        self._due = time.monotonic() + _LEAST_SECONDS
        #: The draws in the file that was resumed: in all, and of each chain in its posterior.
        self._written: tuple[int, int] | None = None
        self._unfinished = self._warned = False

    def __enter__(self) -> None:
        try:
            if self._path.is_file():
                self._path.open("r+b").close()
            self._lock.enter_context(locked(self._path))
        except LockedError:
            raise ModelError(
                f"checkpoint={self._name} is in use by another run. Wait for that one to end, or "
                "give each run a file of its own."
            ) from None
        except OSError as error:
            raise ModelError(
                f"checkpoint={self._name} cannot be written: {error.strerror}. Give a file in a "
                "folder that exists, and that you may write to."
            ) from None

    def __exit__(self, *error: object) -> None:
        self._lock.close()

    def resume(self, config: SampleConfig, any_seed: bool) -> Run | None:
        """The run that the file holds, if there is a file."""
        # An empty file, such as `tempfile` makes, holds nothing that could be lost.
        if not self._path.exists() or (self._path.is_file() and not self._path.stat().st_size):
            return None
        try:
            stored = storage.read(self._path)
        except ModelError as error:
            raise ModelError(f"checkpoint={self._name} cannot be resumed. {error}") from None
        with storage.interpreting(self._path):
            saved = stored.contents["continuation"] if stored.kind in _KINDS else None
            if saved is None:
                raise ModelError(f"checkpoint={self._name} holds no run of jg.sample. {_REMEDY}")
            old = saved["settings"]
            config = config._replace(seed=old["seed"]) if any_seed else config
            if name := first_change(old, new := settings_of(config)):
                was, now = (
                    f"{name}={x[name]!r}" if name in x else f"the default {name}"
                    for x in (old, new)
                )
                raise ModelError(
                    f"checkpoint={self._name} holds a run with {was}, but this one has {now}. Use "
                    f"the same settings to resume it. {_REMEDY}"
                )
            if found := Fingerprint(**saved["model"]).diff(config.model):
                raise ModelError(f"checkpoint={self._name} holds a run of {found.text}. {_REMEDY}")
            [(releases, code)] = code_of(config).items()
            if name := first_change(saved.get("code", {}).get(releases, code), code):
                raise ModelError(
                    f"checkpoint={self._name} holds a run with another {name}. {_REMEDY}"
                )
            draws, stats = stored.contents["draws"], stored.contents["stats"]
            run = resumed(config, draws, stats, saved)
            # A file that has every draw but no diagnostics yet counts as one draw short.
            unfinished = any(x.startswith(_UNFINISHED) for x in stored.contents.get("doubts", ()))
            self._written = sum(run.kept), stats["lp"].shape[1] - unfinished
            self._unfinished = unfinished
        return run

    @property
    def seconds_left(self) -> float:
        return self._due - time.monotonic()

    def write_progress(self, run: Run, stall: float = 0.0) -> None:
        """`stall` is the time that it took to bring all chains to a halt."""
        began, block = time.monotonic(), run.block()
        posterior = run.completed(run.posterior(block))
        posterior.doubts.insert(
            0,
            f"{_UNFINISHED}, with {posterior.draws:,} of "
            f"{run.draws:,} draws in each chain. Call jg.sample again to finish it.",
        )
        posterior.continuation = Continuation.of(run, block, posterior)
        self._write(posterior, derived=[])
        now = time.monotonic()
        self._due = now + max(_LEAST_SECONDS, _PAUSE_PER_WRITE * (now - began + stall))

    def write_result(self, run: Run, posterior: Posterior) -> None:
        """Unless the file already has these draws, and perhaps more."""
        # An unfinished file is not thinned yet.
        draws = run.draws if self._unfinished else posterior.draws
        if self._written is None or self._written < (sum(run.kept), draws):
            self._write(posterior)

    def _write(self, posterior: Posterior, derived: list[str] | None = None) -> None:
        self._written = None
        try:
            if posterior.draws:
                posterior.save(self._path, derived=derived)
            else:
                contents = {
                    "draws": {name: posterior[name] for name in posterior.parameters},
                    "stats": posterior.stats,
                    "continuation": posterior.continuation,
                }
                storage.write(self._path, "warm-up", contents)
        except OSError as error:
            if not self._warned:
                self._warned = True
                message = f"The checkpoint is out of date, but the run goes on. {error.strerror}"
                warnings.warn(message, RuntimeWarning, stacklevel=1)
