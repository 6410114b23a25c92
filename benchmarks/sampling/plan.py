"""Which set-ups run on each problem, and in what order."""

from typing import NamedTuple

from .problems import PROBLEMS


class Setup(NamedTuple):
    tool: str
    metric: str | None = None
    form: str | None = None


# Peers that compile quickly go first, since each finished run limits the time of the later ones.
METRICS = {
    "stanli": ("dense", "diagonal"),
    "numpyro": ("dense", "diagonal"),
    "nutpie": ("low rank", "diagonal"),
    "cmdstan": ("dense", "diagonal"),
}

# Posteriors with little correlation, where the diagonal metric is the likelier winner.
DIAGONAL_FIRST = ("linear", "logistic", "hierarchical", "eight_schools", "mixture", "glmm_poisson")

# Above this dimension Stan's last window of 500 draws is too short for a covariance matrix, and
# nutpie's low-rank fit takes many times longer than all the sampling with a diagonal metric.
MANY_DIMENSIONS = 100

# The likelier winner first.
FORMS = {
    "hierarchical": ("centred", "noncentred"),
    "eight_schools": ("noncentred", "centred"),
    "glmm_poisson": ("noncentred", "centred"),
    "radon_mn": ("noncentred", "centred"),
    "radon_all": ("centred", "noncentred"),
    "irt": ("centred", "noncentred"),
    "sat": ("centred", "noncentred"),
    "uk_drivers": ("noncentred", "centred"),
}


def _diagonal(**forms):
    return [Setup(tool, "diagonal", form) for tool in forms for form in forms[tool]]


# Contenders on the slow posteriors. NumPyro, CmdStan and stanli adapt alike, so among them the
# cheapest gradient wins; nutpie adapts differently and always runs. A core problem keeps one
# set-up of every tool, to time its first posterior.
SHORT_LISTS = {
    "radon_all": _diagonal(
        nutpie=FORMS["radon_all"], stanli=["centred"], numpyro=["centred"], cmdstan=["centred"]
    ),
    "irt": _diagonal(
        numpyro=FORMS["irt"], nutpie=FORMS["irt"], stanli=["centred"], cmdstan=["centred"]
    ),
    "sat": _diagonal(numpyro=["centred"], nutpie=["centred"]),
    "uk_drivers": _diagonal(
        nutpie=FORMS["uk_drivers"], numpyro=FORMS["uk_drivers"], stanli=["noncentred"]
    ),
    "ovarian": _diagonal(numpyro=[None], nutpie=[None]),
    "bym2": _diagonal(nutpie=[None], numpyro=[None]),
}


def setups(name):
    """Every set-up on the problem, with those of one tool and form next to each other."""
    peers = [
        Setup(tool, metric, form)
        for tool, metrics in METRICS.items()
        for form in FORMS.get(name, (None,))
        for metric in (metrics[::-1] if name in DIAGONAL_FIRST else metrics)
    ]
    if PROBLEMS[name].same_as:
        peers = []
    short_list = SHORT_LISTS.get(name, [])
    return [Setup("jigo"), *short_list, *(setup for setup in peers if setup not in short_list)]


def reason_to_skip(name, setup, exhaustive):
    """Why the set-up is not run, or None if it is."""
    problem = PROBLEMS[name]
    large = problem.dimension > MANY_DIMENSIONS
    if setup.metric == "dense" and large:
        return f"A dense metric in more than {MANY_DIMENSIONS} dimensions"
    if setup.tool == "nutpie" and problem.ode:
        return "PyMC, which has no compiled ODE solver"
    if setup.tool == "jigo" or exhaustive:
        return None
    if setup.metric == "low rank" and large:
        return f"A low-rank metric in more than {MANY_DIMENSIONS} dimensions (see `--exhaustive`)"
    if name in SHORT_LISTS and setup not in SHORT_LISTS[name]:
        return "Those off the short list of a slow posterior (see `--exhaustive`)"
    return None
