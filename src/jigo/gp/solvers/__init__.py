"""The linear algebra of a Gaussian process, four ways behind one interface."""

from .base import Conditioned, Observations, SingularError, Solver, with_jitter
from .exact import Exact
from .sgpr import SGPR
from .state_space import StateSpace
from .vecchia import Vecchia

__all__ = [
    "SGPR",
    "Conditioned",
    "Exact",
    "Observations",
    "SingularError",
    "Solver",
    "StateSpace",
    "Vecchia",
    "with_jitter",
]
