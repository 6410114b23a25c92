"""A formula and a table as an ordinary Model, and as plain data from which it can be rebuilt."""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np

from jigo.distributions import Distribution
from jigo.errors import ModelError, printable
from jigo.formulas import columns, priors
from jigo.formulas.columns import Table
from jigo.formulas.factors import Columns, Factors
from jigo.formulas.families import FAMILIES, choose_link
from jigo.formulas.fixed import Fixed
from jigo.formulas.names import Names, suggestion
from jigo.formulas.outcome import Outcome
from jigo.formulas.parts import Setup
from jigo.formulas.syntax import parse
from jigo.formulas.varying import Varying
from jigo.modelling import Model, deterministic, group, observe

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

    def __init__(self, text: str, data: Any, family: str, link: str | None, given: Any) -> None:
        formula = parse(text)
        self.formula, self.family, self.link = text, family, choose_link(family, link)
        table = data if isinstance(data, Table) else columns.read_table(data, formula.columns)
        self._table, self._predictors = table, formula.predictors
        arguments = self._checked(table)
        factors, self._family = Factors(table), FAMILIES[family]
        outcome = self._outcome = Outcome(formula, factors, family, self.link)
        cutpoints = ["cutpoints", "cutpoints_centred"] if family == "ordinal" else []
        reserved = [*_RESERVED, *cutpoints, *self._family.extras]
        names = Names(reserved)
        self.outcome, self.levels = names.claim(outcome.text), outcome.levels

        setup = self._setup = Setup(factors, outcome, names, priors.Priors(given, reserved))
        labels = [str(level) for level in self.levels or ()]
        by_level = family in ("ordinal", "categorical")
        self._mean_dims = setup.axis(f"{outcome.text}_level", labels if by_level else None)
        setup.outputs = setup.axis(
            f"{outcome.text}_logit", labels[1:] if family == "categorical" else None
        )
        self._fixed = Fixed(formula.terms, setup)
        self._varying = [Varying(part, setup) for part in formula.groups]
        if not self._fixed.estimates and not self._varying:
            raise ModelError(f"The formula {text!r:.100} has nothing to estimate. Add a term.")
        for name, default in self._family.extras.items():
            setup.priors.positive(name, default(outcome.spread))
        setup.priors.require_all_used()
        self.priors: Mapping[str, Distribution] = setup.priors.chosen
        self.estimates = [
            *self._fixed.estimates,
            *(name for part in self._varying for name in part.estimates),
            *self._family.extras,
            *(name for part in self._varying for name in part.effects),
        ]
        super().__init__(self._regression, **arguments)
        self.name = " ".join(text.split())

    def _checked(self, table: Table) -> dict[str, np.ndarray]:
        if not table.rows:
            raise ModelError("The data have no rows. Give at least one.")
        checked = {}
        for name in self._predictors:
            columns.require_complete(table.columns[name], name)
            checked[name] = columns.spelt_like(table.columns[name], self._table.columns[name])
        return checked or {_ROWS: np.zeros(table.rows)}

    def _regression(self, /, **data: Any) -> None:
        if unknown := [name for name in data if name not in (self._predictors or [_ROWS])]:
            hint = suggestion(unknown[0], self._predictors or [_ROWS])
            raise ModelError(f"The formula has no predictor {unknown[0]!r:.60}. {hint}")
        table = columns.read_table(data, data)
        data, rows, setup = self._checked(table), table.rows, self._setup
        for dim, labels in setup.axes.items():
            group(dim, labels)
        eta, extras = self._predictor(data, rows)
        extras |= {name: setup.param(name) for name in self._family.extras}
        if self.family == "binomial":
            extras["trials"] = self._outcome.trials(data, rows)
        distribution, mean = self._family.likelihood(eta, self.link, **extras)
        deterministic("mean", mean, dims=self._mean_dims)
        observe(self.outcome, distribution, self._outcome.values)

    def _predictor(self, data: Columns, rows: int) -> tuple[Any, dict[str, Any]]:
        """The linear predictor, and the cutpoints if there are any."""
        setup = self._setup
        codes = [part.codes(data) for part in self._varying]
        intercept, product = self._fixed.declare(data, rows)
        extras = {"cutpoints": intercept} if self._fixed.ordinal else {}
        addends = [
            x for part, at in zip(self._varying, codes, strict=True) for x in part.declare(data, at)
        ]
        # Next to a group's effects, the intercept is recognised as the mean of their population.
        addends.insert(1, None if extras else intercept)
        addends.append(product)
        if np.ndim(offset := self._outcome.offset(data)):
            addends.append(offset[:, None] if setup.outputs else offset)
        present = [x for x in addends if x is not None] or [0.0]
        shape = rows, *(len(setup.axes[dim]) for dim in setup.outputs)
        return jnp.broadcast_to(functools.reduce(operator.add, present), shape), extras

    def arguments_from(self, table: Any) -> dict[str, Any]:
        return {"data": self._checked(columns.read_table(table, self._predictors))}

    @property
    def recipe(self) -> dict[str, Any]:
        """The formula, the priors and the training columns, as plain data for `from_recipe`."""
        stored = []
        for name, values in self._table.columns.items():
            places, labels = columns.distinct(values) if columns.is_text(values) else (values, None)
            order = list(self._table.orders.get(name, ()))
            stored.append({"name": name, "values": places, "labels": labels, "order": order})
        return {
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
        if groups := self._setup.groups.values():
            counts = (f"{dim} ({len(self.program.levels[dim]):,})" for dim in groups)
            lines.append(f"Groups: {', '.join(counts)}")
        lines.append("Priors:")
        for name, prior in self.priors.items():
            centred = name == self._fixed.intercept and self._fixed.dims
            note = ", at the predictors' means" if centred else ""
            lines.append(f"  {name} ~ {priors.shown(priors.to_tree(prior))}{note}")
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
            others are weakly informative, on the scale of the data.
    """
    return FormulaModel(text, data, family, link, priors)


def from_recipe(recipe: Any) -> FormulaModel:
    """The model that gave this `recipe`. Its formula and data are checked like any others."""
    try:
        data, orders = {}, {}
        for column in recipe["columns"]:
            name, values, labels = column["name"], column["values"], column["labels"]
            data[name] = values if labels is None else columns.labelled(values, labels)
            if column["order"]:
                orders[name] = [columns.label(level) for level in column["order"]]
        given = {name: priors.from_tree(tree) for name, tree in recipe["priors"]}
        text, family, link = recipe["formula"], recipe["family"], recipe["link"]
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise ModelError(
            f"The stored formula is damaged ({error!r:.100}). Fit the model and save it again."
        ) from None
    table = columns.read_table(data, parse(text).columns)
    return FormulaModel(text, Table(table.columns, orders, orders, table.rows), family, link, given)
