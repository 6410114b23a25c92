"""What a file keeps of a state: the original prior, and the sufficient statistics since."""

from typing import Any

from jigo import storage
from jigo.conjugate.counts import BetaBernoulli, GammaExponential, GammaPoisson
from jigo.conjugate.dirichlet import DirichletCategorical
from jigo.conjugate.linear import LinearRegression, NormalWishart
from jigo.conjugate.normal import NormalGamma, NormalKnownVariance
from jigo.conjugate.state import Conjugate
from jigo.storage import objects

FAMILIES = {
    "BetaBernoulli": BetaBernoulli,
    "DirichletCategorical": DirichletCategorical,
    "GammaExponential": GammaExponential,
    "GammaPoisson": GammaPoisson,
    "LinearRegression": LinearRegression,
    "NormalGamma": NormalGamma,
    "NormalKnownVariance": NormalKnownVariance,
    "NormalWishart": NormalWishart,
}


def save(state: Conjugate, path: storage.FilePath) -> None:
    contents = {
        "family": objects.name_in(FAMILIES, state),
        "prior": objects.arguments_of(state.prior),
        "statistics": None if state.prior is state else state.statistics._asdict(),
    }
    storage.write(path, "conjugate", contents)


def restore(contents: storage.Tree) -> Any:
    prior = objects.choose(FAMILIES, contents["family"])(**contents["prior"])
    if contents["statistics"] is None:
        return prior
    # Merging with no data would cost a triangular factor its last bits.
    return prior._after(type(prior.statistics)(**contents["statistics"]))
