"""What a file keeps of a posterior, and how it gets its model back."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from jigo import storage
from jigo.ir import Deterministic, Parameter
from jigo.posterior import model_record
from jigo.posterior.arviz import to_groups
from jigo.posterior.model_stub import ModelStub
from jigo.posterior.posterior import Posterior
from jigo.posterior.summary import LARGEST_DERIVED
from jigo.storage import Tree

#: Large derived quantities may add this many numbers to a file, or as many as the parameters have.
_DERIVED_ROOM = 1_000_000


def save(post: Posterior, path: storage.FilePath, derived: str | Iterable[str] | None) -> None:
    names = _affordable(post) if derived is None else post.select(derived)
    draws = {name: post[name] for name in [*post.parameters, *names]}
    continuation = post.continuation and dict(post.continuation)
    contents = {
        "type": post._TYPE,
        "method": post.method,
        "backend": post.backend,
        "model": model_record.describe(post, continuation or {}),
        "parameters": post.parameters,
        "draws": draws,
        "stats": post.stats,
        "results": {name: getattr(post, attribute) for name, attribute in post._RESULTS.items()},
        "doubts": [str(doubt) for doubt in post.doubts],
        "continuation": continuation,
    }
    storage.write(path, "posterior", contents, to_groups(post.model.program, draws, post.stats))


def restore(contents: Tree, kind: type[Posterior]) -> Posterior:
    """The posterior with an outline of its model."""
    draws, stats = dict(contents["draws"]), dict(contents["stats"])
    model = ModelStub(contents["model"], draws)
    sizes = {x.shape[:2] for x in [*draws.values(), *stats.values()]}
    names = {site.name for site in model.program.of(Parameter)}
    if len(sizes) != 1 or names != set(contents["parameters"]):
        raise ValueError("the draws do not belong together")
    parameters = {name: draws[name] for name in contents["parameters"]}
    about = {key: str(contents[key]) for key in ("backend", "method")}
    post = kind(model, parameters, stats, **about)
    post._draws |= draws
    post.doubts, post.continuation = list(map(str, contents["doubts"])), contents["continuation"]
    for name, attribute in kind._RESULTS.items():
        setattr(post, attribute, contents["results"][name])
    return post


def attach(post: Posterior, given: Any) -> None:
    """Give a restored posterior the model that it came from, as a Model or as its function."""
    outline = post.model
    assert isinstance(outline, ModelStub)
    model = model_record.bound(given, outline.record)
    if not isinstance(model, ModelStub):
        model = model_record.with_stored_levels(model, outline.record)
        post._mismatch = model_record.require_same(model, outline.record, _last(post))
        post.model = model
        # The model may define them otherwise by now.
        post._draws = {name: post[name] for name in post.parameters}


def _last(post: Posterior) -> Mapping[str, np.ndarray]:
    return {name: post[name][-1, -1, ...] for name in post.parameters}


def _affordable(post: Posterior) -> list[str]:
    """The derived quantities of the summary, and from the smallest up those that have room."""
    sizes = {site.name: math.prod(site.shape) for site in post.model.program.of(Deterministic)}
    room = max(_DERIVED_ROOM, sum(post[name].size for name in post.parameters))
    for name in sorted(sizes, key=sizes.__getitem__):
        if sizes[name] > LARGEST_DERIVED and not isinstance(post.model, ModelStub):
            room -= sizes[name] * post.chains * post.draws
            if room < 0:
                del sizes[name]
    return list(sizes)
