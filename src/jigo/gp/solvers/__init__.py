"""The linear algebra of a Gaussian process, several ways behind one interface."""

from jigo.gp.solvers.base import (
    Conditioned,
    Observations,
    SingularError,
    Solver,
    blas_threads,
    with_jitter,
)
from jigo.gp.solvers.block_kalman import BlockKalman, state_space_solver
from jigo.gp.solvers.exact import Exact
from jigo.gp.solvers.sgpr import SGPR
from jigo.gp.solvers.state_space import StateSpace
from jigo.gp.solvers.vecchia import Vecchia

SOLVERS = {solver.name: solver for solver in (Exact, StateSpace, Vecchia, SGPR)}

__all__ = [
    "SGPR",
    "SOLVERS",
    "BlockKalman",
    "Conditioned",
    "Exact",
    "Observations",
    "SingularError",
    "Solver",
    "StateSpace",
    "Vecchia",
    "blas_threads",
    "state_space_solver",
    "with_jitter",
]
