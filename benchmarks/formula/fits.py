"""One regression, described by plain data, as a model of jigo's or of Bambi's.

A case has a formula, a family, a link and priors, all in jigo's words. A prior is the name of a
distribution followed by its arguments.
"""

import re

FAMILIES = {"student_t": "t", "negative_binomial": "negativebinomial", "ordinal": "cumulative"}
PARAMETERS = {
    "concentration": "alpha",
    "shape": "alpha",
    "precision": "kappa",
    "cutpoints": "threshold",
}
ARGUMENTS = {
    "Normal": ("mu", "sigma"),
    "LogNormal": ("mu", "sigma"),
    "HalfNormal": ("sigma",),
    "Exponential": ("lam",),
    "Gamma": ("alpha", "beta"),
}


def jigo_model(case, table):
    import jigo as jg

    priors = {term: getattr(jg, name)(*values) for term, (name, *values) in case["priors"].items()}
    return jg.formula(case["formula"], table, case["family"], link=case["link"], priors=priors)


def bambi_name(name):
    return re.sub(r"^sd\((.*)\)$", r"\1_sigma", PARAMETERS.get(name, name))


def bambi_model(case, table):
    import bambi
    import numpy as np
    from pymc.distributions.transforms import ordered

    priors = {}
    for term, (name, *values) in case["priors"].items():
        arguments = dict(zip(ARGUMENTS[name], map(np.array, values), strict=True))
        extra = {"transform": ordered} if term == "cutpoints" else {}
        prior = bambi.Prior(name, **arguments, **extra)
        if term.startswith("sd("):
            priors[term[3:-1]] = bambi.Prior("Normal", mu=0, sigma=prior)
        else:
            priors[bambi_name(term)] = prior
    # Bambi's varying slopes are always uncorrelated.
    formula = re.sub(r"(\w+) \| trials\((\w+)\)", r"p(\1, \2)", case["formula"]).replace("||", "|")
    family = FAMILIES.get(case["family"], case["family"])
    return bambi.Model(formula, table, family, priors, link=case["link"], auto_scale=False)
