"""The probability that each independent arm is best, by composite Gauss-Legendre quadrature.

Arm k is best with probability ∫ fₖ ∏ⱼ Fⱼ over j ≠ k, and those integrands add up to the density of
the best value. The integrals run on the logit or log scale, where no density is infinite, and
where floating point can hold the half of Gamma(0.001, 1) that lies below 1e-300.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.polynomial import legendre

from jigo.errors import ModelError
from jigo.runtime import require_choice

_NODES, _WEIGHTS = legendre.leggauss(16)
# Values at the nodes times this matrix are the integrals from a panel's left end to each node.
_RUNNING = np.linalg.solve(
    legendre.legvander(_NODES, 15).T, legendre.legval(_NODES, legendre.legint(np.eye(16), lbnd=-1))
)
# Panel edges in an arm's own widths. They grow geometrically, to 1e130, to cover power-law tails.
_EDGES = np.sinh(np.arange(-750, 751) * 0.4)
_NEGLIGIBLE = -40.0  # The log of a mass too small to change a float64 sum.


class _Unconstrained(NamedTuple):
    """Arms on an unbounded scale z. `log_kernel` takes z minus the arm's centre."""

    centre: np.ndarray
    width: np.ndarray
    log_kernel: Callable[[np.ndarray], np.ndarray]
    value: Callable[[np.ndarray], np.ndarray]
    mean: np.ndarray


def _beta(a: np.ndarray, b: np.ndarray) -> _Unconstrained:
    # Adding 1 centres a small parameter's panels on its density's sharp side.
    centre = np.log((a + 1) / (b + 1))

    def log_kernel(u: np.ndarray) -> np.ndarray:
        return -a * np.logaddexp(0, -centre - u) - b * np.logaddexp(0, centre + u)

    width = np.sqrt(1 / (a + 1) + 1 / (b + 1))
    return _Unconstrained(centre, width, log_kernel, lambda z: 1 / (1 + np.exp(-z)), a / (a + b))


def _gamma(shape: np.ndarray, _: np.ndarray, scale: np.ndarray) -> _Unconstrained:
    def log_kernel(u: np.ndarray) -> np.ndarray:
        return shape * u - (shape + 1) * np.expm1(u)

    return _Unconstrained(
        np.log((shape + 1) * scale), (shape + 1) ** -0.5, log_kernel, np.exp, shape * scale
    )


def _normal(loc: np.ndarray, scale: np.ndarray) -> _Unconstrained:
    centre = loc - loc[np.argmin(scale)]  # Only differences matter, and they keep their digits.
    return _Unconstrained(centre, scale, lambda u: -((u / scale) ** 2) / 2, np.positive, centre)


def _student(df: np.ndarray, loc: np.ndarray, scale: np.ndarray) -> _Unconstrained:
    def log_kernel(u: np.ndarray) -> np.ndarray:
        return -(df + 1) / 2 * np.log1p((u / scale) ** 2 / df)

    width = scale * np.sqrt(df / (df + 1))
    return _normal(loc, scale)._replace(width=width, log_kernel=log_kernel)


_UNCONSTRAINED: dict[str, Callable[..., _Unconstrained]] = {
    "beta": _beta,
    "gamma": _gamma,
    "norm": _normal,
    "t": _student,
}


class ArmMarginals(NamedTuple):
    """A SciPy family's name, and its parameters with the competing arms on the last axis."""

    family: str
    parameters: tuple[np.ndarray, ...]

    @classmethod
    def of(cls, marginal: Any, arms_ndim: int, component: Any) -> Self:
        parameters = marginal.args
        event = parameters[0].shape[arms_ndim:]
        if not event and component is not None:
            raise ModelError(f"component is {component!r}, but the parameter is one number.")
        if event:
            if component not in range(-event[0], event[0]):
                raise ModelError(
                    f"component is {component!r}; expected which of the parameter's {event[0]} "
                    "elements to compare, such as component=0."
                )
            parameters = tuple(parameter[..., int(component)] for parameter in parameters)
        return cls(marginal.dist.name, parameters)

    def unconstrained(self) -> Iterator[tuple[tuple[int, ...], _Unconstrained]]:
        for at in np.ndindex(self.parameters[0].shape[:-1]):
            yield at, _UNCONSTRAINED[self.family](*(p[at][:, None] for p in self.parameters))


def probability_best(marginals: ArmMarginals, best: str) -> np.ndarray:
    result = np.empty(marginals.parameters[0].shape)
    for at, arms in marginals.unconstrained():
        result[at] = _mass_where_best(arms, _sign(best), moment=0)[1].sum(axis=1)
    return np.minimum(result, 1)


def expected_loss(marginals: ArmMarginals, best: str) -> np.ndarray:
    result, sign = np.empty(marginals.parameters[0].shape), _sign(best)
    for at, arms in marginals.unconstrained():
        z, mass = _mass_where_best(arms, sign, moment=int(marginals.family == "t"))
        mass = mass.sum(axis=0)
        with np.errstate(over="ignore"):
            winner = np.sum(mass[mass > 0] * arms.value(z[mass > 0]))
        result[at] = sign * (winner - arms.mean[:, 0])
    return np.maximum(result, 0)


def _sign(best: str) -> int:
    require_choice("best", best, ("highest", "lowest"))
    return 1 if best == "highest" else -1


@np.errstate(over="ignore")
def _mass_where_best(arms: _Unconstrained, sign: int, moment: int) -> tuple[np.ndarray, np.ndarray]:
    """Nodes z, and for each arm and node the probability that the arm is there and is best."""
    edges, competitive = _panels(arms, sign, moment)
    half = np.diff(edges)[:, None] / 2
    z = sign * (edges[:-1, None] + half * (1 + _NODES)).ravel()
    log_density = arms.log_kernel(z - arms.centre)[competitive]
    density = np.exp(log_density - log_density.max(axis=1, keepdims=True))
    density = density.reshape(len(density), -1, len(_NODES)) * half
    density /= np.sum(density @ _WEIGHTS, axis=1)[:, None, None]
    panel = density @ _WEIGHTS
    cdf = np.clip((np.cumsum(panel, axis=1) - panel)[..., None] + density @ _RUNNING, 0, 1)
    wins = density * _WEIGHTS
    wins[1:] *= np.cumprod(cdf[:-1], axis=0)
    wins[:-1] *= np.cumprod(cdf[:0:-1], axis=0)[::-1]
    mass = np.zeros((len(competitive), z.size))
    mass[competitive] = wins.reshape(len(wins), -1)
    return z, mass / mass.sum()


def _panels(arms: _Unconstrained, sign: int, moment: int) -> tuple[np.ndarray, np.ndarray]:
    """Edges along sign · z that resolve every arm able to win, and which arms those are."""
    spacing = np.gradient(_EDGES)
    log_mass = arms.log_kernel(sign * arms.width * _EDGES) + (1 + moment) * np.log(spacing)
    needed = log_mass > log_mass.max(axis=1, keepdims=True) + _NEGLIGIBLE
    if (unbounded := needed[:, 0] | needed[:, -1]).any():
        raise ModelError(
            f"The posterior of arm {np.argmax(unbounded)} has tails too heavy for this comparison "
            "to be finite or computable. Give it more data, or a prior with a larger shape."
        )
    needed[:, 1:-1] |= needed[:, :-2] | needed[:, 2:]
    # On a lattice of powers of two, similar arms share their edges instead of multiplying them.
    lattice = 2 ** np.floor(np.log2(arms.width * spacing / 2))
    edges = np.round((sign * arms.centre + arms.width * _EDGES) / lattice) * lattice
    lowest = np.min(edges, axis=1, where=needed, initial=np.inf)
    competitive = np.max(edges, axis=1, where=needed, initial=-np.inf) > lowest.max()
    return np.unique(edges[needed & competitive[:, None]]), competitive
