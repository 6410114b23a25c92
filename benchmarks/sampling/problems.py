"""The benchmark's posteriors: their data, reference draws and scored variables.

All but three small simulated ones come from posteriordb (https://github.com/stan-dev/posteriordb).
Its clone is read from `posteriordb/` in the folder that `JIGO_DATA` names.
"""

import json
import os
import zipfile
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]


@dataclass(frozen=True)
class Problem:
    """One posterior, the same for every tool.

    `scored` names the variables whose effective sample size counts, in their centred meaning.
    `prepare` turns the fields of posteriordb's data file into the model's arguments.
    `group` is shared by near-identical problems, which count once in a geometric mean.
    `same_as` names a problem with this posterior in another form, whose peers' runs serve both.
    `core` marks the ten problems on which the first posterior is timed, `quick` the subset for
    tuning, and `held_back` those that tuning must never see.
    """

    posteriordb: str | None
    prepare: Callable[[dict], dict]
    scored: tuple[str, ...]
    dimension: int
    group: str | None = None
    same_as: str | None = None
    core: bool = False
    quick: bool = False
    held_back: bool = False
    ode: bool = False

    def data(self):
        """The model's arguments, with indices that start at 0."""
        if self.posteriordb is None:
            return self.prepare({})
        fields = _read_zip("data/data", self._entry()["data_name"])
        return self.prepare({name: np.asarray(value) for name, value in fields.items()})

    def reference(self):
        """posteriordb's 10,000 draws, as name -> (draws, *shape), or None if it has none."""
        name = self.posteriordb and self._entry()["reference_posterior_name"]
        if not name:
            return None
        chains = _read_zip("reference_posteriors/draws/draws", name)
        draws, vectors = {}, defaultdict(list)
        for label in chains[0]:
            column = np.concatenate([chain[label] for chain in chains])
            if "[" in label:
                vectors[label.partition("[")[0]].append(column)
            else:
                draws[label] = column
        return draws | {name: np.column_stack(columns) for name, columns in vectors.items()}

    def _entry(self):
        return json.loads((_database() / "posteriors" / f"{self.posteriordb}.json").read_text())


def _database():
    folder = Path(os.environ.get("JIGO_DATA", ROOT.parent / "shared" / "data")) / "posteriordb"
    if not folder.is_dir():
        raise FileNotFoundError(
            f"{folder} does not exist. Set JIGO_DATA to a folder that holds a clone of "
            "https://github.com/stan-dev/posteriordb."
        )
    return folder / "posterior_database"


def _read_zip(folder, name):
    with zipfile.ZipFile(_database() / folder / f"{name}.json.zip") as archive:
        return json.loads(archive.read(f"{name}.json"))


def _reals(*names):
    return lambda d: {name: d[name].astype(float) for name in names}


def _with_intercept(y, *columns):
    return {"X": np.column_stack([np.ones(len(y)), *columns]), "y": y.astype(float)}


def _linear(_):
    rng = np.random.RandomState(42)
    x = rng.randn(100)
    return {"x": x, "y": 1.5 + 2.3 * x + 0.5 * rng.randn(100)}


def _logistic(_):
    rng = np.random.RandomState(42)
    X = rng.randn(200, 4)
    probability = 1 / (1 + np.exp(-X @ [2.0, -1.0, 0.5, 0.0]))
    return {"X": X, "y": (rng.rand(200) < probability).astype(int)}


def _hierarchical(_):
    rng = np.random.RandomState(42)
    group = np.repeat(np.arange(5), 20)
    return {"group": group, "y": 2 * rng.randn(5)[group] + rng.randn(100)}


def _earn_height(d):
    return _with_intercept(d["earn"], d["height"])


def _logearn(d):
    return _with_intercept(np.log(d["earn"]), d["height"], d["male"], d["height"] * d["male"])


def _kidiq(d):
    return _with_intercept(d["kid_score"], d["mom_hs"], d["mom_iq"], d["mom_hs"] * d["mom_iq"])


def _mesquite(d):
    names = ("diam1", "diam2", "canopy_height", "total_height", "density", "group")
    return _with_intercept(d["weight"], *(d[name] for name in names))


def _diamonds(d):
    X = d["X"][:, 1:]
    return {"X": X - X.mean(axis=0), "y": d["Y"]}


def _autoregression(d):
    y, order = d["y"], int(d["K"])
    return {"X": np.column_stack([y[order - k : -k] for k in range(1, order + 1)]), "y": y[order:]}


def _wells(d):
    distance, arsenic = (d["dist"] - d["dist"].mean()) / 100, d["arsenic"] - d["arsenic"].mean()
    X = np.column_stack([distance, arsenic, distance * arsenic, d["assoc"], d["educ"] / 4])
    return {"X": X, "y": d["switched"]}


def _ovarian(d):
    constants = ("scale_icept", "scale_global", "nu_global", "nu_local", "slab_scale", "slab_df")
    return {"X": d["x"], "y": d["y"]} | {name: float(d[name]) for name in constants}


def _radon_mn(d):
    floor = d["floor_measure"].astype(float)
    return {"county": d["county_idx"] - 1, "floor": floor, "y": d["log_radon"]}


def _radon_all(d):
    return _radon_mn(d) | {"log_uppm": d["log_uppm"]}


def _sat(d):
    return {"item": d["ii"] - 1, "person": d["jj"] - 1, "y": d["y"]}


def _bym2(d):
    return {
        "node1": d["node1"] - 1,
        "node2": d["node2"] - 1,
        "exposure": d["E"].astype(float),
        "scaling_factor": float(d["scaling_factor"]),
        "y": d["y"],
    }


def _hmm_drive(d):
    return _reals("u", "v", "alpha")(d) | {"tau": float(d["tau"]), "rho": float(d["rho"])}


def _regression(posteriordb, prepare, dimension, **flags):
    return Problem(posteriordb, prepare, ("beta", "sigma"), dimension, "regressions", **flags)


PROBLEMS = {
    "linear": Problem(None, _linear, ("alpha", "beta", "sigma"), 3, core=True, quick=True),
    "logistic": Problem(None, _logistic, ("alpha", "beta"), 5, core=True, quick=True),
    "hierarchical": Problem(
        None, _hierarchical, ("mu", "tau", "theta", "sigma"), 8, core=True, quick=True
    ),
    "eight_schools": Problem(
        "eight_schools-eight_schools_centered",
        _reals("y", "sigma"),
        ("mu", "tau", "theta"),
        10,
        core=True,
        quick=True,
    ),
    "eight_schools_noncentered": Problem(
        "eight_schools-eight_schools_noncentered",
        _reals("y", "sigma"),
        ("mu", "tau", "theta"),
        10,
        same_as="eight_schools",
    ),
    "earn_height": _regression("earnings-earn_height", _earn_height, 3),
    "logearn_interaction": _regression("earnings-logearn_interaction", _logearn, 5),
    "kidiq": _regression("kidiq-kidscore_interaction", _kidiq, 5, quick=True),
    "mesquite": _regression("mesquite-mesquite", _mesquite, 8),
    "sblri": _regression("sblri-blr", _reals("X", "y"), 6),
    "diamonds": Problem(
        "diamonds-diamonds", _diamonds, ("b", "Intercept", "sigma"), 26, core=True, quick=True
    ),
    "arK": Problem("arK-arK", _autoregression, ("alpha", "beta", "sigma"), 7, held_back=True),
    "wells": Problem(
        "wells_data-wells_daae_c_model", _wells, ("alpha", "beta"), 6, core=True, quick=True
    ),
    "mixture": Problem(
        "low_dim_gauss_mix-low_dim_gauss_mix",
        _reals("y"),
        ("mu", "sigma", "theta"),
        5,
        core=True,
        quick=True,
    ),
    "garch": Problem(
        "garch-garch11",
        lambda d: {"y": d["y"], "sigma1": float(d["sigma1"])},
        ("mu", "alpha0", "alpha1", "beta1"),
        4,
        core=True,
        quick=True,
    ),
    "gp_regression": Problem(
        "gp_pois_regr-gp_regr", _reals("x", "y"), ("rho", "alpha", "sigma"), 3, quick=True
    ),
    "hmm_example": Problem(
        "hmm_example-hmm_example", _reals("y"), ("theta1", "theta2", "mu"), 4, quick=True
    ),
    "hmm_drive": Problem(
        "bball_drive_event_1-hmm_drive_1",
        _hmm_drive,
        ("theta1", "theta2", "phi", "lambda"),
        6,
        held_back=True,
    ),
    "glmm_poisson": Problem(
        "GLMM_Poisson_data-GLMM_Poisson_model",
        lambda d: {"year": d["year"], "y": d["C"]},
        ("alpha", "beta", "sigma", "eps"),
        45,
        quick=True,
    ),
    "radon_mn": Problem(
        "radon_mn-radon_variable_intercept_slope_noncentered",
        _radon_mn,
        ("mu_alpha", "mu_beta", "sigma_alpha", "sigma_beta", "sigma_y", "alpha", "beta"),
        175,
        held_back=True,
    ),
    "radon_all": Problem(
        "radon_all-radon_hierarchical_intercept_noncentered",
        _radon_all,
        ("mu_alpha", "sigma_alpha", "sigma_y", "alpha", "beta"),
        391,
        core=True,
    ),
    "irt": Problem(
        "irt_2pl-irt_2pl",
        lambda d: {"y": d["y"]},
        ("sigma_theta", "sigma_a", "sigma_b", "mu_b", "theta", "a", "b"),
        144,
        core=True,
    ),
    "sat": Problem("sat-hier_2pl", _sat, ("theta", "mu", "tau", "r", "xi"), 669, held_back=True),
    "uk_drivers": Problem(
        "uk_drivers-state_space_stochastic_level_stochastic_seasonal",
        _reals("x", "w", "y"),
        ("sigma", "beta", "lambda", "mu", "seasonal"),
        389,
    ),
    "ovarian": Problem(
        "ovarian-logistic_regression_rhs",
        _ovarian,
        ("beta0", "beta", "lambda", "tau", "caux"),
        3075,
    ),
    "bym2": Problem(
        "traffic_accident_nyc-bym2_offset_only",
        _bym2,
        ("beta0", "sigma", "rho", "theta", "phi"),
        3845,
        held_back=True,
    ),
    "lotka_volterra": Problem(
        "hudson_lynx_hare-lotka_volterra",
        _reals("ts", "y_init", "y"),
        ("theta", "z_init", "sigma"),
        8,
        ode=True,
    ),
}
