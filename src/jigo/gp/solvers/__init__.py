"""The linear algebra of a Gaussian process, several ways behind one interface."""

from .base import Conditioned, Observations, SingularError, Solver, with_jitter
from .block_kalman import BlockKalman, state_space_solver
from .exact import Exact
from .sgpr import SGPR
from .state_space import StateSpace
from .vecchia import Vecchia

__all__ = [
    "SGPR",
    "BlockKalman",
    "Conditioned",
    "Exact",
    "Observations",
    "SingularError",
    "Solver",
    "StateSpace",
    "Vecchia",
    "state_space_solver",
    "with_jitter",
]
