"""From the variables that a peer samples to those that are scored, and from rows to a table.

The benchmark applies these outside the timed part, so a peer pays nothing for derived quantities.
"""

import numpy as np


def answer_table(item, person, y):
    """The answers as (items, persons), given that every person answered every item."""
    table = np.zeros((item.max() + 1, person.max() + 1), int)
    table[item, person] = y
    return table


def with_derived(problem, draws, data):
    """`draws`, each of shape (chain, draw, ...), with the scored variables that they imply."""
    derived = {}
    if any(name.endswith("_raw") for name in draws):
        derived = CENTRE[problem](draws)
    draws = draws | derived
    if problem == "sat" and "xi" not in draws:
        draws["xi"] = np.stack([draws["xi1"], draws["xi2"]], axis=-1)
    if problem == "ovarian" and "beta" not in draws:
        scale = draws["tau"][..., None] * draws["lambda"]
        slab = data["slab_scale"] ** 2 * draws["caux"][..., None]
        draws["beta"] = draws["z"] * scale / np.sqrt(1 + scale**2 / slab)
    return draws


def _effects(**populations):
    """Each keyword names an effect, and gives the names of its location (or None) and scale."""

    def centre(d):
        return {
            name: (d[loc][..., None] if loc else 0) + d[scale][..., None] * d[f"{name}_raw"]
            for name, (loc, scale) in populations.items()
        }

    return centre


def _irt(d):
    effects = _effects(theta=(None, "sigma_theta"), a=(None, "sigma_a"), b=("mu_b", "sigma_b"))(d)
    return effects | {"a": np.exp(effects["a"])}


def _sat(d):
    r = d["r"][..., None]
    standard = np.stack([d["xi1_raw"], r * d["xi1_raw"] + np.sqrt(1 - r**2) * d["xi2_raw"]], -1)
    return {"xi": d["mu"][..., None, :] + d["tau"][..., None, :] * standard}


def _uk_drivers(d):
    year_totals = d["sigma"][..., :1] * d["seasonal_raw"]
    seasonal = list(np.moveaxis(d["seasonal_start"], -1, 0))
    for total in np.moveaxis(year_totals, -1, 0):
        seasonal.append(total - sum(seasonal[-11:]))
    return {"seasonal": np.stack(seasonal, axis=-1)}


CENTRE = {
    "hierarchical": _effects(theta=("mu", "tau")),
    "eight_schools": _effects(theta=("mu", "tau")),
    "glmm_poisson": _effects(eps=(None, "sigma")),
    "radon_mn": _effects(alpha=("mu_alpha", "sigma_alpha"), beta=("mu_beta", "sigma_beta")),
    "radon_all": _effects(alpha=("mu_alpha", "sigma_alpha")),
    "irt": _irt,
    "sat": _sat,
    "uk_drivers": _uk_drivers,
}
