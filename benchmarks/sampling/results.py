"""Figures derived from the records of a run."""

import statistics
from collections import defaultdict

from .problems import PROBLEMS


def median(record, key):
    """The median over the record's seeds, or None if no fit has the key."""
    values = [fit[key] for fit in record["fits"] if key in fit]
    return statistics.median(values) if values else None


def rate(record, measure):
    """The median over seeds of the least "bulk" or "tail" ESS per second; 0 with no fit."""
    return statistics.median([fit[measure] / fit["seconds"] for fit in record["fits"]] or [0])


def contest(records, name, measure):
    """jigo's record and that of the best peer by the measure. Either is None if it has no fit."""
    scored = [record for record in records if rate(record, measure) > 0]
    posterior = PROBLEMS[name].same_as or name
    jigo = next((r for r in scored if r["problem"] == name and r["tool"] == "jigo"), None)
    peers = [r for r in scored if r["problem"] == posterior and r["tool"] != "jigo"]
    return jigo, max(peers, key=lambda record: rate(record, measure), default=None)


def ratios(records, measure):
    """jigo's rate over the best peer's, for each problem that has both."""
    contests = {name: contest(records, name, measure) for name in PROBLEMS}
    return {
        name: rate(jigo, measure) / rate(peer, measure)
        for name, (jigo, peer) in contests.items()
        if jigo and peer
    }


def counted_once(by_problem):
    """The ratios with each group replaced by its geometric mean, and second forms left out."""
    groups = defaultdict(list)
    for name, ratio in by_problem.items():
        if not PROBLEMS[name].same_as:
            groups[PROBLEMS[name].group or name].append(ratio)
    return {name: statistics.geometric_mean(group) for name, group in groups.items()}
