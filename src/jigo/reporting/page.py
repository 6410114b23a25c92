"""`jg.report`: the verdict and the sections, rendered by Jinja."""

from __future__ import annotations

import base64
import hashlib
import math
from importlib import metadata, resources
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from jigo import storage
from jigo.criticism import present_rows
from jigo.errors import printable
from jigo.methods import METHODS
from jigo.posterior import Posterior, require_posterior
from jigo.reporting.components import Finding
from jigo.reporting.computation import computation
from jigo.reporting.criticism import criticise
from jigo.reporting.description import describe
from jigo.reporting.estimates import estimates
from jigo.runtime import require_probability
from jigo.wording import counted


def report(
    post: Posterior, path: storage.FilePath, *, title: str | None = None, prob: float = 0.95
) -> Path:
    """Write one HTML page: a verdict on the fit, then its model, estimates and checks.

    The page needs no other file, no network and no JavaScript. The same fit gives the same page.

    Args:
        title: the heading. By default the formula, or the name of the model.
        prob: the probability in the intervals of the estimates.
    """
    require_posterior(post, "jg.report")
    require_probability("prob", prob)
    # A path that cannot be written is refused before the work.
    with storage.replacing(path) as file:
        file.write(render(post, title, prob).encode())
    return Path(path).expanduser()


def render(post: Posterior, title: str | None = None, prob: float = 0.95) -> str:
    with np.errstate(all="ignore"):
        model, computed, criticism = describe(post), computation(post), criticise(post)
        groups = estimates(post, computed.finding.level == "bad", prob)
    findings = [computed.finding, *criticism.findings]
    style = resources.files(__package__).joinpath("templates/style.css").read_text("utf-8")
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        finalize=_visible,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return pages.get_template("page.html").render(
        title=str(title or post.model.name),
        facts=_facts(post),
        verdict=_verdict(findings),
        findings=findings,
        model=model,
        estimates=groups,
        computation=computed,
        criticism=criticism,
        style=style,
        style_hash=base64.b64encode(hashlib.sha256(style.encode()).digest()).decode(),
        version=metadata.version("jigo"),
    )


def _visible(value: Any) -> Any:
    """Escaping leaves control characters, which could hide or reverse the text around them."""
    is_text = isinstance(value, str) and not hasattr(value, "__html__")
    return printable(value) if is_text and not value.isprintable() else value


def _facts(post: Posterior) -> list[str]:
    titles = post.titles or {name: method.title for name, method in METHODS.items()}
    rows = sum(len(present_rows(site)) for site in post.model.program.outcomes.values())
    size = sum(math.prod(post[name].shape[2:]) for name in post.parameters)
    return [
        *([counted(rows, "observation")] if rows else []),
        counted(size, "parameter"),
        titles.get(post.method, post.method),
        f"{counted(post.chains, 'chain')} of {counted(post.draws, 'draw')}",
    ]


def _verdict(findings: list[Finding]) -> Finding:
    levels = {finding.level for finding in findings}
    if "bad" in levels:
        text = "The draws may not represent the posterior, so any number below could be wrong."
        return Finding("bad", "Do not trust this fit yet", [text])
    if "warn" in levels:
        text = "The computation is sound, but the checks against the data raise a doubt."
        return Finding("warn", "Use this fit with care", [text])
    if "none" in levels:
        text = "Some checks against the data could not be made, so they say nothing either way."
        return Finding("none", "The computation can be trusted", [text])
    text = (
        "The computation is sound, and the model reproduces the data in every way that was tested. "
        "No check can tell whether it answers your question."
    )
    return Finding("good", "This fit passed every check", [text])
