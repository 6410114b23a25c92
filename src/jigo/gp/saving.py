"""What a file keeps of a GPRegressor: the data, the hyperparameters and the solver's choices.

Factors are computed again on loading, so a file grows with the rows and not with their square.
"""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from jigo import storage
from jigo.errors import ModelError
from jigo.gp import averaging
from jigo.gp.hyperparameters import Bounded, Fixed
from jigo.gp.kernel import Constant, Kernel, Product, Sum
from jigo.gp.kernels import RBF, Linear, Matern, Periodic, RationalQuadratic, White
from jigo.gp.objective import Data, problem
from jigo.gp.regressor import GPRegressor
from jigo.gp.search_space import Process
from jigo.gp.solvers import (
    SGPR,
    Conditioned,
    Exact,
    StateSpace,
    Vecchia,
    state_space_solver,
    with_jitter,
)
from jigo.gp.solvers.vecchia import VecchiaConditioned
from jigo.gp.threads import blas_threads
from jigo.runtime import require_memory
from jigo.storage import Record, Tree, Unstorable, objects

_KERNELS = Constant, Linear, Matern, Periodic, Product, RationalQuadratic, RBF, Sum, White
_CATALOGUE = objects.Catalogue(
    {
        kind.__name__: objects.Entry.of_dataclass(kind)
        for kind in (*_KERNELS, Fixed, Bounded, Exact, StateSpace, Vecchia, SGPR)
    }
)
_FITTED = (
    *("X_train", "y_train", "known_noise"),
    *("noise_variance", "mean", "solver", "jitter", "log_marginal_likelihood"),
)
#: A kernel of the user's own is recognised by its values among this many training rows.
_PROBE_ROWS = 8


def save(gp: GPRegressor, path: storage.FilePath) -> None:
    objects.name_in({"GPRegressor": GPRegressor}, gp)
    check_is_fitted(gp, "conditioned_")
    state: Any = gp.conditioned_
    contents = {
        "settings": _CATALOGUE.settings(gp, _pack_own),
        "kernel": _CATALOGUE.pack(gp.kernel_, _pack_own),
        "fitted": objects.fitted(gp, _FITTED),
        "inducing_points": state.inducing if gp.solver_ == SGPR.name else None,
        "prediction_neighbours": state.count if gp.solver_ == Vecchia.name else None,
        "distant_neighbours": state.distant if gp.solver_ == Vecchia.name else None,
        "draws": _pack_draws(state.draws) if isinstance(state, averaging.Averaged) else None,
        "probe": gp.kernel_(gp.X_train_[:_PROBE_ROWS]) if _own_parts(gp.kernel_) else None,
    }
    storage.write(path, "gp", contents)


def restore(contents: Tree, model: Any = None) -> GPRegressor:
    """`model` is a kernel with the user's own classes in it, or a GPRegressor that has one."""
    given = model.kernel if isinstance(model, GPRegressor) else model
    gp = GPRegressor(**_CATALOGUE.unpack(contents["settings"], _unpacker(given)))
    objects.set_fitted(gp, _FITTED, contents["fitted"])
    gp.kernel_ = _CATALOGUE.unpack(contents["kernel"], _unpacker(given))
    if (probe := contents["probe"]) is not None:
        found = gp.kernel_(gp.X_train_[: len(probe)])
        if not np.allclose(found, probe, rtol=1e-9, atol=1e-12 * np.abs(probe).max()):
            raise ModelError(
                f"With model= the kernel is {gp.kernel_}, but its covariances differ from those "
                "of the fit. Give the kernel with the formula that it had then."
            )
    with blas_threads(len(gp.y_train_)):
        gp.conditioned_ = _conditioned(gp, contents)
    return gp


def _conditioned(gp: GPRegressor, contents: Tree) -> Conditioned:
    X = gp.X_train_
    if X.shape != (len(gp.y_train_), gp.n_features_in_):
        raise ValueError("the inputs and the outcomes do not match")
    training = Data(X, gp.y_train_, gp.known_noise_)
    if (stored := contents.get("draws")) is not None:
        draws = _unpack_draws(stored, gp.kernel_)
        what = f"The covariances of {len(X):,} rows"
        require_memory(len(draws.kernels) * len(X) ** 2, what, "Load it on a larger machine.")
        return averaging.condition(draws, training, gp.mean_, gp.log_marginal_likelihood_)
    covariance, data = problem(Process(gp.kernel_, gp.noise_variance_, gp.mean_), training)
    if gp.jitter_:
        data = data._replace(noise=data.noise + gp.jitter_ * np.mean(covariance.diagonal(X)))
    if gp.solver_ == Vecchia.name:
        count = min(contents["prediction_neighbours"], len(X))
        distant = bool(contents.get("distant_neighbours"))
        return VecchiaConditioned(gp.kernel_, *data, count, gp.log_marginal_likelihood_, distant)
    solver = objects.choose({s.name: s for s in (Exact, StateSpace, SGPR)}, gp.solver_)()
    plan = contents["inducing_points"]
    if isinstance(solver, StateSpace):
        solver = state_space_solver(gp.kernel_, X)
    else:
        size = len(plan if isinstance(solver, SGPR) else X)
        require_memory(size**2, f"The covariance of {size:,} rows", "Load it on a larger machine.")
    if not isinstance(solver, SGPR):
        plan = solver.plan(gp.kernel_, X, np.random.default_rng(0))
    return with_jitter(solver.condition, plan, covariance, data)[0]


def _pack_draws(draws: averaging.Draws) -> Tree:
    """Each kernel becomes a row of its hyperparameters."""
    return draws._asdict() | {"kernels": np.array([k.flatten()[1] for k in draws.kernels])}


def _unpack_draws(stored: Tree, kernel: Kernel) -> averaging.Draws:
    structure, _ = kernel.flatten()
    return averaging.Draws(**{**stored, "kernels": tuple(map(structure.build, stored["kernels"]))})


def _own_parts(kernel: Any) -> list[Kernel]:
    parts = kernel.parts if isinstance(kernel, Kernel) else ()
    return [part for part in parts if type(part) not in _KERNELS]


def _pack_own(part: Any) -> Record:
    """The fields of a user's kernel. One that no file can hold will come from `model=`."""
    if not isinstance(part, Kernel):
        raise Unstorable.of(part)
    fields = {}
    for name, value in objects.arguments_of(part).items():
        with contextlib.suppress(Unstorable):
            fields[name] = _CATALOGUE.pack(value)
    return Record("own", {"class": type(part).__name__, "fields": fields})


def _unpacker(given: Any) -> Callable[[Record], Kernel]:
    """Puts stored values into the user's parts of `given`, from left to right."""
    parts = _own_parts(given)

    def unpack(record: Record) -> Kernel:
        stored = objects.choose({"own": record.fields}, record.name)
        name = stored["class"]
        if not (alike := [part for part in parts if type(part).__name__ == name]):
            raise ModelError(
                f"The kernel has a part of your own class {name!r:.60}, and a file holds no code. "
                "Pass the kernel, with any values for its hyperparameters: "
                "jg.load(path, model=kernel)."
            )
        if len(alike) > 1:
            parts.remove(alike[0])
        fields = _CATALOGUE.unpack(stored["fields"])
        if unknown := fields.keys() - objects.arguments_of(alike[0]).keys():
            raise ModelError(f"The kernel in model= lacks the fields {sorted(unknown)} of the fit.")
        return alike[0].replace(**fields)

    return unpack
