"""What a run needs besides its posterior to go on, as plain values and arrays, and going on.

Only "states" is tied to a release of jigo, by "tag". Everything else is stored by name.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from jigo.inference.chains import Request
from jigo.inference.fingerprints import fingerprint
from jigo.inference.runs import Block, Columns, Run, layout_tag
from jigo.posterior import Posterior


def settings_of(request: Request) -> dict[str, Any]:
    """The arguments of `jg.sample`, with a stand-in for those that hold functions."""
    settings = {
        "method": request.method,
        "chains": request.chains,
        "seed": request.seed,
        "rewrite": request.rewrite,
        "backend": "native" if request.native else "xla",
        **request.options,
    }
    if request.device:
        settings["device"] = request.device
    if "proposal" in settings:
        settings["proposal"] = "a function"
    if isinstance(conditionals := settings.pop("conditionals", None), Mapping) and conditionals:
        settings["conditionals"] = sorted(conditionals)
    return settings


class Continuation(Mapping[str, Any]):
    """`Posterior.continuation` of a run that has stopped. Each part is made when it is read."""

    def __init__(self, run: Run, block: Block, posterior: Posterior) -> None:
        self.request, self._run, self._block = run.request, run, block
        self._draws = {name: posterior[name] for name in posterior.parameters}
        self._unshown = {
            k: x for k, x in block.columns["stats"].items() if k not in posterior.stats
        }

    def __getitem__(self, key: str) -> Any:
        return self._PARTS[key](self)

    def __iter__(self) -> Iterator[str]:
        return iter(self._PARTS)

    def __len__(self) -> int:
        return len(self._PARTS)

    def __reduce__(self) -> Any:
        return dict, (dict(self),)

    def _fingerprint(self) -> dict[str, Any]:
        count = self._block.packed.shape[1]
        places = [(0, 0), (0, count // 2), (-1, -1)] if count else []
        points = [{name: x[(*at, ...)] for name, x in self._draws.items()} for at in places]
        return fingerprint(self.request.model, points)

    def _ahead(self) -> Columns:
        run, block = self._run, self._block
        spans = _spans(run.kept, block.chains, block.packed.shape[1])
        values, stats = (np.concatenate([x[at] for at in spans]) for x in (run.values, run.stats))
        return run.columns(values, stats)

    _PARTS: Mapping[str, Any] = {
        "settings": lambda self: settings_of(self.request),
        "model": _fingerprint,
        "kept": lambda self: self._run.kept,
        # The chains that the posterior's draws are from, and the stats of those that it lacks.
        "chains": lambda self: self._block.chains,
        "stats": lambda self: self._unshown,
        # The draws beyond those, one chain's after another's.
        "ahead": _ahead,
        "tag": lambda self: layout_tag(self._run.sampler, self.request.seed),
        "states": lambda self: [chain.snapshot() for chain in self._run.chains],
    }


def _spans(kept: list[int], chains: list[int], count: int) -> list[tuple[int, slice]]:
    """For each chain, its draws that are not among the `count` that `chains` have in common."""
    return [(k, slice(count if k in chains else 0, end)) for k, end in enumerate(kept)]


def resumed(
    request: Request,
    draws: Mapping[str, np.ndarray],
    stats: Mapping[str, np.ndarray],
    saved: Mapping[str, Any],
) -> Run:
    """The run that has this posterior and this continuation. Nothing in them is trusted."""
    block = {"draws": draws, "stats": {**stats, **saved["stats"]}}
    kept, chains, ahead, count = (
        saved["kept"],
        saved["chains"],
        saved["ahead"],
        stats["lp"].shape[1],
    )
    spans = _spans(kept, chains, count)
    lengths = [span.stop - span.start for _, span in spans]
    if (
        len(kept) != request.chains
        or chains != sorted(set(chains) & set(range(request.chains)))
        or min(lengths) < 0
        or sum(lengths) != len(ahead["stats"]["lp"])
    ):
        raise ValueError("the counts of draws do not add up")

    run = Run(request._replace(draws=max(request.draws, *kept)), max(kept))
    for group, columns in run.columns(run.values, run.stats).items():
        for name, column in columns.items():
            if group == "stats" and name not in block[group]:
                # An earlier release did not record it.
                column[...] = np.nan if column.dtype.kind == "f" else -1
                continue
            column[chains, :count] = block[group][name].reshape(
                len(chains), count, *column.shape[2:]
            )
            parts = np.split(ahead[group][name], np.cumsum(lengths)[:-1])
            for span, part in zip(spans, parts, strict=True):
                column[span] = part

    if isinstance(saved, Continuation) or saved["tag"] == layout_tag(run.sampler, request.seed):
        for chain, snapshot in zip(run.chains, saved["states"], strict=True):
            chain.restore(snapshot)
        if run.kept != kept:
            raise ValueError("the chains' states do not go with their draws")
    else:
        _start_afresh(run, kept)
    return run


def _start_afresh(run: Run, kept: list[int]) -> None:
    if any(kept):
        run.start([run.request.seed, sum(kept)])
        run.restarted = True
    for chain, count in zip(run.chains, kept, strict=True):
        chain.state["kept"] = count
