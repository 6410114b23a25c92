"""Driving a run to its end: the stopping rule, the executor, checkpoints and the final checks."""

from __future__ import annotations

import math
import warnings
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jigo.diagnostics import MIN_DRAWS, Diagnostics, diagnose
from jigo.errors import ModelError, name_some
from jigo.methods import METHODS
from jigo.posterior import Posterior, doubts
from jigo.run.continuation import Continuation
from jigo.run.state import DrawBlock, Run
from jigo.run.thinning import MIN_THINNED_DRAWS, next_stride, thin, thin_stats
from jigo.runtime import progress_bar, require_above, require_count, usable_cores
from jigo.wording import counted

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
    #: Whether the chains may run on, and be thinned to `draws`, if they would fail the checks.
    thins: bool = False

    @classmethod
    def of(cls, draws: int, target_ess: Any, max_draws: Any) -> StoppingRule:
        if target_ess is None:
            if max_draws is not None:
                raise ModelError(
                    "max_draws= is the limit for target_ess=. Give that too, or draws=."
                )
            return cls(draws, draws, 0, thins=draws >= MIN_THINNED_DRAWS)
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
        self._scheduler: RemoteScheduler | None = None
        self.checkpoint: Checkpoint | None = None
        if executor is not None:
            from jigo.run import executors

            self._tasks = executors.TaskRunner(executor, usable_cores(None))
        if checkpoint is not None:
            from jigo.run import checkpoints

            self.checkpoint = checkpoints.Checkpoint(checkpoint)

    def follow(self, run: Run, rule: StoppingRule) -> Posterior:
        """The run's posterior, with its doubts, once the rule stops it or after Ctrl-C."""
        messages, draws, stride = [], rule.draws, 1
        # A method that has a thin= of its own is left to it.
        thins = rule.thins and "thin" not in METHODS[run.config.method].defaults
        try:
            while True:
                run.set_draws(draws * stride)
                self._finish(run)
                values = thin((block := run.block()).packed, stride)
                found = diagnose(values, threads=self._cores)
                draws = rule.after(draws, found)
                if thins and (wanted := next_stride(stride, values, found)) > stride:
                    stride = wanted if _has_memory(run, draws * wanted) else stride
                if draws * stride == run.draws:
                    break
        except KeyboardInterrupt:
            block, stride = run.block(), 1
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
        posterior = _checked_posterior(run, block, stride, found, rule.ess if not messages else 0)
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
        if self._scheduler is None:
            from jigo.run.distributed import RemoteScheduler

            self._scheduler = RemoteScheduler(run, self._tasks, self._worker_cores)
        return self._scheduler.advance(tick, seconds)


def _has_memory(run: Run, draws: int) -> bool:
    """Whether the run can grow to this many draws, and still be copied once, as saving does."""
    try:
        run.config._replace(draws=2 * draws).require_memory(run.stats.itemsize // 8, 0)
    except ModelError:
        return False
    return True


def _thinned(full: Posterior, stride: int) -> Posterior:
    draws = {name: thin(full[name], stride) for name in full.parameters}
    stats = thin_stats(full.stats, stride)
    posterior = Posterior(full.model, draws, stats, backend=full.backend, method=full.method)
    posterior.doubts = full.doubts
    return posterior


def _describe(run: Run, posterior: Posterior, stride: int) -> list[str]:
    """The lines of `Posterior.explain` that follow the model's variables."""
    size = f"{counted(posterior.chains, 'chain')} of {counted(posterior.draws, 'draw')}"
    notes = [size]
    if restarts := sum(run.group.restarts):
        notes.append(f"{counted(restarts, 'restart')} in warm-up, of a chain with negligible mass")
    if refined := np.sum(posterior.stats.get("n_refined", 0)):
        notes.append(f"{counted(refined, 'step')} refined, where the energy error was large")
    if stride > 1:
        notes.append(
            f"the first {posterior.draws:,} iterations were too correlated, so each chain ran on "
            f"to {stride * posterior.draws:,} and was thinned to one in {stride}"
        )
    description = run.sampler.description or [f"Backend: {posterior.backend}"]
    return [*description, "Run:", *(f"  {note}" for note in notes)]


def _checked_posterior(
    run: Run, block: DrawBlock, stride: int, found: Diagnostics, target_ess: float
) -> Posterior:
    """`block` holds every iteration, and `found` is the diagnostics of those that are kept."""
    posterior, sites = run.posterior(block), run.sampler.sites
    if stride > 1:
        # The continuation holds all the iterations, and takes none from the posterior.
        posterior = _thinned(posterior, stride)
        block = DrawBlock([], {"draws": {}, "stats": {}}, block.packed[:0])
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
    posterior.notes = _describe(run, posterior, stride)
    run.group.forget_warmup()
    posterior.continuation = Continuation.of(run, block, posterior)
    return posterior
