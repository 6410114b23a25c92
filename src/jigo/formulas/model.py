"""`jg.formula`: a regression as a `Model`, and its recipe for saving."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from jigo.distributions import Distribution
from jigo.errors import ModelError, printable
from jigo.formulas import columns, priors
from jigo.formulas.columns import ModelFrame
from jigo.formulas.factors import Factors
from jigo.formulas.families import FAMILIES, LOCATION, choose_link
from jigo.formulas.names import Names
from jigo.formulas.parser import parse
from jigo.formulas.predictor import LinearPredictor
from jigo.formulas.scope import FormulaScope
from jigo.modelling import Model, deterministic, group, observe
from jigo.wording import suggestion

#: Version 1 codes nested terms and bounds `cc` differently, and predicts an outcome's codes.
_VERSION = 2
_RESERVED = "mean", "Intercept", "Intercept_centred", "chain", "draw"
#: The argument that counts the rows of a model with no predictors.
_ROWS = "rows"


class FormulaModel(Model):
    """What `jg.formula` returns. Its arguments are the columns of the predictors.

    Attributes:
        formula, family, link: as text.
        outcome: the name of the observed variable.
        levels: the label of each code of a bernoulli, ordinal or categorical outcome, else None.
        priors: the distribution of each term.
        estimates: the variables that people read, in order. It leaves out centred intercepts,
            Cholesky factors and the mean of each row.
    """

    rowwise = True

    def __init__(
        self,
        text: str,
        data: Any,
        family: str,
        link: str | None,
        given: Any,
        stored_version: int | None = None,
    ) -> None:
        formula, self._link = parse(text), choose_link(family, link)
        self.formula, self.family, self.link = text, family, self._link.name
        table = data if isinstance(data, ModelFrame) else columns.model_frame(data, formula.columns)
        self._table, self._predictors = table, formula.predictors
        arguments = self._checked(table)
        factors, self._family = Factors(table, stored_version or _VERSION), FAMILIES[family]
        outcome = self._outcome = self._family.outcome(formula, factors, family)
        self._scalars = {k: x.prior for k, x in self._family.parameters.items() if x.prior}
        reserved = [*_RESERVED, *outcome.reserved, *self._scalars]
        chosen = priors.Priors(given, reserved)
        scope = self._scope = FormulaScope(factors, Names(reserved), chosen)
        self.outcome, self.levels = scope.names.claim(outcome.text), outcome.levels
        labels = [str(level) for level in self.levels or ()] if outcome.mean_by_level else None
        self._mean_dims = scope.axis(f"{outcome.text}_level", labels)

        location = LinearPredictor(formula, scope, outcome, self._link, self._family.normal_noise)
        self._linear_predictors = {LOCATION: location}
        self._terms = [term for part in self._linear_predictors.values() for term in part.terms]
        if not any(term.estimates for term in self._terms):
            raise ModelError(f"The formula {text!r:.100} has nothing to estimate. Add a term.")
        # A recipe has every prior, so it needs no pilot.
        dispersion = location.choose_priors(pilot=stored_version is None)
        for name, default in self._scalars.items():
            chosen.positive(name, default(location.outcome_scale.sd, dispersion))
        chosen.require_all_used()
        self.priors: Mapping[str, Distribution] = chosen.chosen
        self.estimates = [
            *(name for term in self._terms for name in term.estimates),
            *self._scalars,
            *(name for term in self._terms for name in term.effects),
        ]
        super().__init__(self._regression, **arguments)
        self.name = " ".join(text.split())

    def _checked(self, table: ModelFrame) -> dict[str, np.ndarray]:
        if not table.rows:
            raise ModelError("The data have no rows. Give at least one.")
        checked = {}
        for name in self._predictors:
            columns.require_complete(table.columns[name], name)
            checked[name] = columns.cast_like(table.columns[name], self._table.columns[name])
        return checked or {_ROWS: np.zeros(table.rows)}

    def _regression(self, /, **data: Any) -> None:
        if unknown := [name for name in data if name not in (self._predictors or [_ROWS])]:
            hint = suggestion(unknown[0], self._predictors or [_ROWS])
            raise ModelError(f"The formula has no predictor {unknown[0]!r:.60}. {hint}")
        table = columns.model_frame(data, data)
        data, rows, values = self._checked(table), table.rows, dict[str, Any]()
        for dim, labels in self._scope.axes.items():
            group(dim, labels)
        for name, predictor in self._linear_predictors.items():
            values |= predictor.declare(name, data, rows)
        values |= {name: self._scope.param(name) for name in self._scalars}
        values |= self._outcome.known(data, rows)
        distribution, mean = self._family.likelihood(self._link, **values)
        deterministic("mean", mean, dims=self._mean_dims)
        observe(self.outcome, distribution, self._outcome.values)

    def simulate(self, draws: int = 1000, *, seed: int | None = None) -> dict[str, np.ndarray]:
        return self.decoded(super().simulate(draws, seed=seed))

    def decoded(self, draws: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The draws, with the outcome's codes replaced by its levels if those are numbers."""
        if self._scope.factors.version < 2 or self.outcome not in draws:
            return draws
        return draws | {self.outcome: self._outcome.decode(draws[self.outcome])}

    def arguments_from(self, table: Any) -> dict[str, Any]:
        return {"data": self._checked(columns.model_frame(table, self._predictors))}

    @property
    def recipe(self) -> dict[str, Any]:
        """The formula, the priors and the training columns, as plain data for `from_recipe`."""
        stored = []
        for name, values in self._table.columns.items():
            places, labels = (
                columns.factorize(values) if columns.is_text(values) else (values, None)
            )
            order = list(self._table.orders.get(name, ()))
            stored.append({"name": name, "values": places, "labels": labels, "order": order})
        return {
            "version": self._scope.factors.version,
            "formula": self.formula,
            "family": self.family,
            "link": self.link,
            "priors": [[name, priors.to_tree(prior)] for name, prior in self.priors.items()],
            "columns": stored,
        }

    def __reduce__(self) -> Any:
        return from_recipe, (self.recipe,)

    def __repr__(self) -> str:
        missing = int((~self._outcome.present).sum())
        rows = f"{self._table.rows:,}" + (f", {missing:,} with no outcome" if missing else "")
        lines = [
            f"Formula: {self.name}",
            f"Family: {self.family}, {self.link} link",
            f"Rows: {rows}",
        ]
        if coding := self._outcome.coding():
            lines.append(f"Outcome: {coding}")
        if groups := self._scope.groups.values():
            counts = (f"{dim} ({len(self.program.levels[dim]):,})" for dim in groups)
            lines.append(f"Groups: {', '.join(counts)}")
        lines.append("Priors:")
        for name, prior in self.priors.items():
            centred = any(name in term.centred for term in self._terms)
            note = ", at the predictors' means" if centred else ""
            lines.append(f"  {name} ~ {priors.format_prior(prior)}{note}")
        return "\n".join(map(printable, lines))


def formula(
    text: str,
    data: Any,
    family: str = "gaussian",
    *,
    link: str | None = None,
    priors: Mapping[str, Distribution] | None = None,
) -> FormulaModel:
    """A regression model, such as `jg.formula("y ~ x + (1 + x | g)", table)`.

    Args:
        data: a pandas or Polars data frame, or a dict of columns.
        family: gaussian, student_t, bernoulli, binomial, poisson, negative_binomial, gamma,
            lognormal, beta, ordinal or categorical.
        link: by default identity, log or logit, whichever suits the family.
        priors: distributions for some terms, under the names that printing the model shows. The
            others are weakly informative, on the scale of the data, and wide enough for whatever
            the data show clearly.
    """
    return FormulaModel(text, data, family, link, priors)


def from_recipe(recipe: Any) -> FormulaModel:
    """The model that gave this `recipe`. Its formula and data are checked like any others."""
    try:
        data, orders = {}, {}
        for column in recipe["columns"]:
            name, values, labels = column["name"], column["values"], column["labels"]
            data[name] = values if labels is None else columns.from_codes(values, labels)
            if column["order"]:
                orders[name] = [columns.label(level) for level in column["order"]]
        given = {name: priors.from_tree(tree) for name, tree in recipe["priors"]}
        text, family, link = recipe["formula"], recipe["family"], recipe["link"]
        if (version := recipe.get("version", 1)) not in range(1, _VERSION + 1):
            raise ValueError(f"version {version} is from a later release")
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise ModelError(
            f"The stored formula is damaged ({error!r:.100}). Fit the model and save it again."
        ) from None
    table = columns.model_frame(data, parse(text).columns)
    table = ModelFrame(table.columns, orders, orders, table.rows)
    return FormulaModel(text, table, family, link, given, version)
