"""Seeing a run through: how far it goes, where, with what checkpoints, and the verdict."""

from __future__ import annotations

import math
import warnings
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jigo.diagnostics import MIN_DRAWS, Diagnostics, diagnose
from jigo.errors import ModelError, name_some
from jigo.posterior import Posterior, doubts
from jigo.run.continuation import Continuation
from jigo.run.state import DrawBlock, Run
from jigo.runtime import progress_bar, require_above, require_count, usable_cores

if TYPE_CHECKING:
    from jigo.run.checkpoints import Checkpoint
    from jigo.run.distributed import RemoteScheduler
    from jigo.run.executors import TaskRunner

#: `max_draws` is by default this many times `draws`.
_MOST_GROWTH = 20
#: A stage aims this far beyond the draws that the ESS so far calls for, and is between these many
#: times as long as the last. Few looks cost little, and seldom stop on a lucky estimate.
_MARGIN, _LEAST_STEP, _MOST_STEP = 1.1, 1.25, 4.0


class StoppingRule(NamedTuple):
    """How many draws of each chain are wanted at first and at most, and the ESS that is enough."""

    draws: int
    most: int
    ess: float

    @classmethod
    def of(cls, draws: int, target_ess: Any, max_draws: Any) -> StoppingRule:
        if target_ess is None:
            if max_draws is not None:
                raise ModelError(
                    "max_draws= is the limit for target_ess=. Give that too, or draws=."
                )
            return cls(draws, draws, 0)
        require_above("target_ess", target_ess)
        most = _MOST_GROWTH * draws if max_draws is None else max_draws
        require_count("max_draws", most, draws)
        return cls(draws, int(most), float(target_ess))

    def after(self, draws: int, found: Diagnostics) -> int:
        """How many draws to have next, given the diagnostics of so many. It depends on no clock."""
        least = _ess(found).min() if self.ess and draws >= MIN_DRAWS else 0
        if least >= self.ess:
            return draws
        step = max(_LEAST_STEP, _MARGIN * self.ess / least) if least > 0 else _MOST_STEP
        return min(self.most, math.ceil(draws * min(step, _MOST_STEP)))


def _ess(found: Diagnostics) -> np.ndarray:
    """More draws would not help an element that is constant."""
    return np.nan_to_num(np.fmin(found.ess_bulk, found.ess_tail), nan=np.inf, posinf=np.inf)


class Driver:
    """The arguments of `jg.sample` that do not change the draws."""

    def __init__(
        self,
        cores: int | None,
        progress: bool | None,
        executor: Any = None,
        checkpoint: Any = None,
    ) -> None:
        self._cores, self._progress = usable_cores(cores), progress
        self._worker_cores = cores or 1
        self._tasks: TaskRunner | None = None
        self._relay: RemoteScheduler | None = None
        self.checkpoint: Checkpoint | None = None
        if executor is not None:
            from jigo.run import executors

            self._tasks = executors.TaskRunner(executor, usable_cores(None))
        if checkpoint is not None:
            from jigo.run import checkpoints

            self.checkpoint = checkpoints.Checkpoint(checkpoint)

    def follow(self, run: Run, goal: StoppingRule) -> Posterior:
        """The run's posterior, with its doubts, once the goal is reached or after Ctrl-C."""
        messages, draws = [], goal.draws
        try:
            while True:
                run.aim(draws)
                self._finish(run)
                found = diagnose((block := run.block()).packed, threads=self._cores)
                if (draws := goal.after(draws, found)) == run.draws:
                    break
        except KeyboardInterrupt:
            block = run.block()
            if self.checkpoint:
                self.checkpoint.write_progress(run)
            chains, count = block.packed.shape[:2]
            if not count:
                raise
            messages = [
                f"Sampling was interrupted after {count:,} draws in each of {chains} chains."
            ]
            found = diagnose(block.packed, threads=self._cores)
        finally:
            if self._tasks:
                self._tasks.close()
        posterior = _concluded(run, block, found, goal.ess if not messages else 0)
        posterior.doubts[:0] = messages
        if self.checkpoint and not messages:
            self.checkpoint.write_result(run, posterior)
        return posterior

    def _finish(self, run: Run) -> None:
        group, checkpoint = run.group, self.checkpoint
        if run.restarted and not run.finished:
            run.restarted = False
            warnings.warn(
                "The sampler's state was saved by another release of jigo, or laid out for another "
                "machine. The draws so far are kept, and the chains warm up again for the rest.",
                RuntimeWarning,
                stacklevel=4,
            )
        total = len(run.values) * (run.sampler.warmup + run.draws)
        with progress_bar(lambda: group.iterations, total, self._progress) as tick:
            stall = 0.0
            while not run.finished:
                self._advance(run, tick, checkpoint.seconds_left if checkpoint else math.inf)
                if checkpoint and (late := -checkpoint.seconds_left) >= 0 and not run.finished:
                    # Threads idle until the slowest has ended its trajectory, but workers do not.
                    # A stall that comes only once is compilation.
                    checkpoint.write_progress(run, 0.0 if self._tasks else min(late, stall))
                    stall = late

    def _advance(self, run: Run, tick: Any, seconds: float) -> None:
        if self._tasks is None:
            return run.advance(self._cores, tick, seconds)
        if self._relay is None:
            from jigo.run.distributed import RemoteScheduler

            self._relay = RemoteScheduler(run, self._tasks, self._worker_cores)
        return self._relay.advance(tick, seconds)


def _concluded(run: Run, block: DrawBlock, found: Diagnostics, target_ess: float) -> Posterior:
    posterior, sites = run.posterior(block), run.sampler.sites
    if any(site.discrete for site in sites):
        # A discrete parameter may well be certain, and then it has no diagnostics.
        discrete = np.repeat([site.discrete for site in sites], [site.node.size for site in sites])
        for values, perfect in zip(found, (1.0, np.inf, np.inf), strict=True):
            values[discrete & np.isnan(values)] = perfect
    if target_ess and (ess := _ess(found)).min() < target_ess:
        labels = [label for name in posterior.parameters for label in posterior.labels(name)]
        short = [labels[k] for k in np.argsort(ess, kind="stable") if ess[k] < target_ess]
        posterior.doubts.append(
            f"target_ess={target_ess:,.0f} was not reached in {posterior.draws:,} draws of each "
            f"chain: the ESS of {name_some(short)} is down to {ess.min():,.0f}. Raise max_draws=, "
            "or go on with jg.extend."
        )
    posterior.doubts += doubts(posterior, found)
    posterior = run.completed(posterior)
    run.group.forget_warmup()
    posterior.continuation = Continuation.of(run, block, posterior)
    return posterior
