"""Saving and resuming a run: what it needs besides its posterior, as plain values and arrays.

Only "states" is tied to the layout of a chain's state, by "tag". The rest is stored by name.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from jigo.errors import ModelError
from jigo.ir import function_tokens
from jigo.methods import SampleConfig
from jigo.modelling import Fingerprint, digest, releases
from jigo.posterior import Posterior, probe_points
from jigo.run.state import Columns, DrawBlock, Run, layout_tag


def settings_of(config: SampleConfig) -> dict[str, Any]:
    """The arguments of `jg.sample`, with a stand-in for those that hold functions."""
    settings = {
        "method": config.method,
        "chains": config.chains,
        "seed": config.seed,
        "rewrite": config.rewrite,
        "backend": "native" if config.native else "xla",
        **config.options,
    }
    if config.device:
        settings["device"] = config.device
    if "proposal" in settings:
        settings["proposal"] = "a function"
    if isinstance(conditionals := settings.pop("conditionals", None), Mapping) and conditionals:
        settings["conditionals"] = sorted(conditionals)
    return settings


def first_change(old: Mapping[str, Any], new: Mapping[str, Any]) -> str | None:
    return next((name for name in {**old, **new} if old.get(name) != new.get(name)), None)


def code_of(config: SampleConfig) -> dict[str, dict[str, str]]:
    """A digest of each of the user's update functions, under the releases for which it holds."""
    conditionals = config.options.get("conditionals") or {}
    functions = {f"conditional for {name!r}": x for name, x in conditionals.items()}
    functions["proposal"] = config.options.get("proposal")
    return {releases(): {name: digest(function_tokens(x)) for name, x in functions.items() if x}}


class Continuation(Mapping[str, Any]):
    """`Posterior.continuation` of a run that has stopped. Each part is made when it is read.

    Attributes:
        run: the run itself, if it was made in this process.
    """

    def __init__(self, parts: Mapping[str, Callable[[], Any]], run: Run | None = None) -> None:
        self._parts, self.run = parts, run

    @classmethod
    def of(cls, run: Run, block: DrawBlock, posterior: Posterior) -> Continuation:
        config = run.config
        unshown = {k: x for k, x in block.columns["stats"].items() if k not in posterior.stats}
        parts: dict[str, Callable[[], Any]] = {
            "settings": lambda: settings_of(config),
            "model": _fingerprinter(posterior),
            "code": lambda: code_of(config),
            "kept": lambda: run.kept,
            # The chains that the posterior's draws are from, and the stats of those that it lacks.
            # A thinned posterior lists no chain, so that all its iterations are "ahead".
            "chains": lambda: block.chains,
            "stats": lambda: unshown,
            # The draws beyond those, one chain's after another's.
            "ahead": lambda: _ahead(run, block),
            "tag": lambda: layout_tag(run.sampler, config.seed),
            "states": lambda: [run.group.snapshot(k) for k in range(config.chains)],
        }
        return cls(parts, run)

    @classmethod
    def received(cls, sent: Mapping[str, Any], posterior: Posterior) -> Continuation:
        """From all the parts but "model", as a worker sends them."""
        parts = {key: functools.partial(sent.get, key) for key in sent}
        return cls({**parts, "model": _fingerprinter(posterior)})

    def __getitem__(self, key: str) -> Any:
        return self._parts[key]()

    def __iter__(self) -> Iterator[str]:
        return iter(self._parts)

    def __len__(self) -> int:
        return len(self._parts)

    def __reduce__(self) -> Any:
        return dict, (dict(self),)


def live_config(saved: Mapping[str, Any]) -> SampleConfig | None:
    """The config behind a continuation, unless that came from a file or from a worker."""
    return saved.run.config if isinstance(saved, Continuation) and saved.run else None


def _fingerprinter(posterior: Posterior) -> Callable[[], dict[str, Any]]:
    """It holds views and not the posterior, which a cycle of references would keep in memory."""
    model, points = (
        posterior.model,
        probe_points({name: posterior[name] for name in posterior.parameters}),
    )
    return lambda: Fingerprint.of(model, points)._asdict()


def _ahead(run: Run, block: DrawBlock) -> Columns:
    spans = _spans(run.kept, block.chains, block.packed.shape[1])
    values, stats = (np.concatenate([x[span] for span in spans]) for x in (run.values, run.stats))
    return run.columns(values, stats)


def _spans(kept: list[int], chains: list[int], count: int) -> list[tuple[int, slice]]:
    """For each chain, its draws that are not among the `count` that `chains` have in common."""
    return [(k, slice(count if k in chains else 0, end)) for k, end in enumerate(kept)]


def resumed(
    config: SampleConfig,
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
        len(kept) != config.chains
        or chains != sorted(set(chains) & set(range(config.chains)))
        or min(lengths) < 0
        or sum(lengths) != len(ahead["stats"]["lp"])
    ):
        raise ValueError("the counts of draws do not add up")

    run = Run(config._replace(draws=max(config.draws, *kept)), max(kept))
    table = run.columns(run.values, run.stats)
    if unsampled := sorted((table["draws"].keys() & draws.keys()) - ahead["draws"].keys()):
        raise ModelError(
            f"These draws are from a release that did not sample {unsampled[0]!r} in its chains, "
            "so this one cannot continue them. Fit the model again with jg.sample."
        )
    for group, columns in table.items():
        for name, column in columns.items():
            if group == "stats" and name not in ahead[group]:
                # The release that wrote the file did not keep this count.
                column[...] = 0
                continue
            if chains:
                shape = len(chains), count, *column.shape[2:]
                column[chains, :count] = block[group][name].reshape(shape)
            parts = np.split(ahead[group][name], np.cumsum(lengths)[:-1])
            for span, part in zip(spans, parts, strict=True):
                column[span] = part

    if live_config(saved) or saved["tag"] == layout_tag(run.sampler, config.seed):
        for k, snapshot in zip(range(config.chains), saved["states"], strict=True):
            run.group.restore(k, snapshot)
        if run.kept != kept:
            raise ValueError("the chains' states do not go with their draws")
    else:
        _start_afresh(run, kept)
    return run


def _start_afresh(run: Run, kept: list[int]) -> None:
    if any(kept):
        run.start([run.config.seed, sum(kept)])
        run.restarted = True
    run.group.skip(kept)
