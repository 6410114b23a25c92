"""The measurements as a Markdown table."""

from .measure import LIMIT

HEADER = (
    "| feature | size | clock | jigo | fastest peer | its time | ratio | jigo's MB | its MB |\n"
    "| --- | ---: | --- | ---: | --- | ---: | ---: | ---: | ---: |"
)
NOTES = f"""
A ratio above 1 means that jigo is faster, and one below is in bold. Both sides have the same clock:

- **process**: a whole Python process, with its imports. MB is its peak memory.
- **first**: the first call in a process, with any compilation but no imports. MB is what that call
  adds to the peak.
- **again**: the best of the later calls, with whatever was compiled kept.

Caches on disk are kept between runs. A peer is stopped after {LIMIT} s.
"""


def duration(seconds):
    unit, size = ("s", 1) if seconds >= 0.9995 else ("ms", 1e-3)
    return f"{seconds / size:.3g} {unit}"


def line(feature, size, clock, sides):
    """A row, from what `measure` found for each side."""
    cells = [feature.name, f"{size:,} {feature.unit}" if feature.unit else "", clock]
    ours, peers = sides["jigo"], {k: x for k, x in sides.items() if k != "jigo"}
    failed = [name for name, found in sides.items() if "error" in found]
    times = {name: x.get(clock, LIMIT) for name, x in peers.items() if name not in failed}
    if clock not in ours or not times:
        cells += ["", f"failed: {', '.join(failed or ['jigo'])}", "", "", "", ""]
        return f"| {' | '.join(cells)} |"
    best = min(times, key=times.get)
    ratio, bound = times[best] / ours[clock], "> " * (clock not in peers[best])
    shown = f"{bound}{ratio:,.{0 if ratio >= 20 else 1 if ratio >= 1 else 2}f}×"
    cells += [
        duration(ours[clock]),
        best + "".join(f" ({name} failed)" for name in failed),
        bound + duration(times[best]),
        shown if ratio >= 1 else f"**{shown}**",
        *(f"{x['megabytes']:,.0f}" if "megabytes" in x else "" for x in (ours, peers[best])),
    ]
    return f"| {' | '.join(cells)} |"
