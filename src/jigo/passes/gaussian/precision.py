"""Finding the parameters that are jointly normal given the rest, and their sparse precision.

The terms that are quadratic in the block x add up to -½ x̃ᵀ A x̃, where x̃ is x followed by 1. So A
holds the precision Q and, in its last row, minus the linear coefficient b.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jigo.distributions import Flat, LogNormal, MultivariateNormal, Normal
from jigo.distributions.linalg import inverse_factor
from jigo.ir import (
    Affine,
    AffineAnalysis,
    Degrees,
    Evaluator,
    Factor,
    Node,
    Observation,
    Parameter,
    Program,
    Site,
    TooDense,
    Value,
    ancestors,
    depends,
    derive,
    distinct,
    inputs_of,
    log_prob,
    nodes_in,
    positions,
    terms_with,
)

#: A covariance that is not a number times a known matrix is inverted up to this order.
LONGEST_VECTOR = 10
#: No term is multiplied out into more products than this.
_MOST_PRODUCTS = 200_000_000
Products = Iterator[tuple[Affine, Affine]]


class Entries(NamedTuple):
    """Addends of the lower triangle of A: coefficient times monomial, at a row and a column."""

    rows: np.ndarray
    columns: np.ndarray
    monomials: np.ndarray
    coefficients: np.ndarray


def is_candidate(site: Parameter) -> bool:
    prior = site.distribution
    if type(prior) is Flat:
        # One bound means a log scale, on which nothing is near quadratic.
        return not depends(prior) and (prior.support.low is None) == (prior.support.high is None)
    return prior.is_gaussian and site.free_shape == site.shape


def is_bounded(site: Parameter) -> bool:
    return type(site.distribution) is Flat and site.distribution.support.low is not None


class QuadraticTerms:
    """The terms of a program, with the log density of each as a graph where that is needed."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self._graphs: dict[Site, Value] = {}

    def graph(self, site: Site) -> Value:
        if isinstance(site, Factor):
            return site.value
        if site not in self._graphs:
            nodes = list(dict.fromkeys(nodes_in(inputs_of(site))))

            def pointwise(*arrays: Any) -> Any:
                return log_prob.pointwise(
                    site, Evaluator({}, dict(zip(nodes, arrays, strict=True)))
                )

            self._graphs[site] = derive(pointwise, *nodes)
        return self._graphs[site]

    def is_quadratic(self, site: Site, degree: Degrees) -> bool:
        if isinstance(site, Factor):
            return degree(site.value) <= 2
        d, value = inputs_of(site)
        if type(d) is Flat:
            return isinstance(site, Parameter) and not depends(d) & degree.bits
        if type(d) is LogNormal and isinstance(value, np.ndarray):
            return degree(d.loc) <= 1 and not degree(d.scale)
        if type(d) in (Normal, MultivariateNormal):
            gaps = site.event_ndim and isinstance(value, np.ndarray) and np.isnan(value).any()  # type: ignore[attr-defined]
            fixed = not depends(d.replace(loc=None)) & degree.bits
            return fixed and not gaps and max(degree(d.loc), degree(value)) <= 1
        return d.is_gaussian and degree(self.graph(site)) <= 2

    def largest_block(self, candidates: Sequence[Parameter]) -> list[Parameter]:
        """Take the candidates in turn, unless one spoils a term that was quadratic."""
        block: list[Parameter] = []
        needed: list[Site] = []
        for site in candidates:
            degree = Degrees(depends([x.node for x in (*block, site)]))
            terms = terms_with(self.program, site.node.depends)
            quadratic = [term for term in terms if self.is_quadratic(term, degree)]
            if all(x in quadratic for x in terms if x in needed or isinstance(x, Parameter)):
                block.append(site)
                needed += quadratic
        return block


class Precision:
    """The quadratic terms of a block.

    Attributes:
        entries: what they add to A.
        integrated: the parameters that are differences of their variables, since the model takes
            their running sum.
        others: the terms that depend on the block and are not quadratic.
        predictors: the affine values through which those depend on it.
    """

    def __init__(self, terms: QuadraticTerms, sites: Sequence[Parameter]) -> None:
        self.sites, self._terms = sites, terms
        self.starts = np.cumsum([0, *(site.node.size for site in sites)])
        self.size = int(self.starts[-1])
        touched = terms_with(terms.program, depends([site.node for site in sites]))
        nodes = list(ancestors(nodes_in([inputs_of(term) for term in touched])))
        summed = [node for node in nodes if node.made_by("cumsum")]
        self.integrated = [site for site in sites if any(_sums_up(x, site) for x in summed)]
        variables = {s.node: self._variable(s, k) for s, k in zip(sites, self.starts, strict=False)}
        self.analysis = analysis = AffineAnalysis(variables, self.size)
        self.others = [term for term in touched if not terms.is_quadratic(term, analysis.degree)]
        self.predictors = _frontier(self.others, analysis.degree)
        self._quadratic = [term for term in touched if term not in self.others]

    def _variable(self, site: Parameter, start: int) -> Affine:
        columns = start + np.arange(site.node.size)[:, None]
        if site not in self.integrated:
            return Affine(columns, np.zeros((1, 1), int), np.ones((1, 1)))
        signs = np.c_[np.ones(len(columns)), -1.0 * (columns > start)]
        return Affine(np.c_[columns, np.maximum(columns - 1, start)], np.zeros((1, 2), int), signs)

    def entries(self) -> Entries:
        return self._entries(pair for term in self._quadratic for pair in self._products(term))

    def pseudo_entries(self, precisions: Sequence[Any], intercepts: Sequence[Any]) -> Entries:
        """Those of `intercept * v - precision * v**2 / 2` for each of the `predictors` v."""
        analysis, pairs = self.analysis, []
        for node, q, b in zip(self.predictors, precisions, intercepts, strict=True):
            form = analysis(node)
            slope = analysis.times(form, analysis.constant(0.5 * q))
            pairs.append(
                (form.with_rows(node.size), analysis.difference(analysis.constant(b), slope))
            )
        return self._entries(iter(pairs))

    def _products(self, site: Any) -> Products:
        analysis, (d, value) = self.analysis, inputs_of(site)
        if type(d) in (Normal, LogNormal):
            present: Any = 1.0
            if isinstance(site, Observation) and isinstance(value, np.ndarray):
                present = ~np.isnan(value)
                value = np.nan_to_num(np.log(value) if type(d) is LogNormal else value)
            residual = analysis.difference(analysis(value), analysis(d.loc, site.shape))
            weight = analysis.factor(d.scale, site.shape, -1)
            weight = analysis.times(
                weight, analysis.times(weight, analysis.constant(-0.5 * present))
            )
            yield analysis.times(residual, weight).with_rows(math.prod(site.shape)), residual
        elif type(d) is MultivariateNormal:
            residual = analysis.difference(analysis(value), analysis(d.loc, site.shape))
            first, second, weight = self._inverse_covariance(d, site.shape)
            weight = analysis.times(weight, analysis.constant(-0.5))
            yield (
                analysis.times(residual.take(first), weight).with_rows(first.size),
                residual.take(second),
            )
        elif type(d) is not Flat:
            graph = self._terms.graph(site)
            yield from analysis.products(graph, np.arange(graph.size), analysis.constant(1.0))

    def _inverse_covariance(self, d: Any, shape: tuple[int, ...]) -> tuple[Any, Any, Affine]:
        """Pairs of elements of a value, and the entry of the precision matrix for each."""
        analysis, order = self.analysis, shape[-1]
        elements = positions(shape).reshape(-1, order)
        if found := scaled_matrix(d, order):
            scale, power, known = found
            i, j = np.nonzero(known)
            weight = analysis.constant(np.tile(known[i, j], len(elements)))
            for _ in range(abs(power)):
                weight = analysis.times(weight, analysis.factor(scale, (), np.sign(power)))
            return elements[:, i], elements[:, j], weight
        if order > LONGEST_VECTOR:
            raise TooDense
        matrix, power = _matrix_of(d)
        precision = matrix if power > 0 else derive(_INVERSES[power], matrix)
        weight = analysis.factor(precision, (*shape, order))
        return np.repeat(elements, order, 1), np.tile(elements, order), weight

    def _entries(self, products: Products) -> Entries:
        from scipy import sparse

        def matrix(form: Affine, rows: int) -> tuple[Any, np.ndarray, np.ndarray]:
            """A column for each distinct monomial and variable."""
            monomials, numbers = distinct(form.monomials, len(self.analysis.monomials.table))
            pairs, index = distinct(numbers * count + form.columns, len(monomials) * count)
            values, index = (
                np.broadcast_to(x, (rows, form.width)).ravel() for x in (form[2], index)
            )
            starts = np.arange(rows + 1) * form.width
            found = sparse.csr_array((values, index, starts), (rows, len(pairs)))
            return found, monomials[pairs // count], pairs % count

        parts, count = [Entries._make([*np.zeros((3, 0), int), np.zeros(0)])], self.size + 1
        for pair in products:
            rows = max(len(x) for form in pair for x in form)
            if rows * pair[0].width * pair[1].width > _MOST_PRODUCTS:
                raise TooDense
            (left, m, i), (right, n, j) = (matrix(form, rows) for form in pair)
            product = (left.T.tocsr() @ right).tocoo()
            kept = np.minimum(i[product.row], j[product.col]) < self.size
            first, second, values = product.row[kept], product.col[kept], product.data[kept]
            i, j, monomials = (
                i[first],
                j[second],
                self.analysis.monomials.product(m[first], n[second]),
            )
            parts.append(
                Entries(np.maximum(i, j), np.minimum(i, j), monomials, -values * (1 + (i == j)))
            )
        return join(parts)


def join(parts: Sequence[Entries]) -> Entries:
    return Entries(*map(np.concatenate, zip(*parts, strict=True)))


def _inverse_of_root(root: Any) -> Any:
    inverse = inverse_factor(root)
    return inverse.mT @ inverse


_INVERSES = {-2: _inverse_of_root, -1: lambda x: _inverse_of_root(jnp.linalg.cholesky(x))}


def _matrix_of(d: Any) -> tuple[Value, int]:
    """A multivariate normal's matrix, and the power of it that has the units of a precision."""
    given = (d.covariance_matrix, -1), (d.scale_tril, -2), (d.precision_matrix, 1)
    return next(pair for pair in given if pair[0] is not None)


def scaled_matrix(d: Any, order: int) -> tuple[Value, int, np.ndarray] | None:
    """s, p and a known matrix Q for which the precision of a multivariate normal is s**p * Q."""
    matrix, power = _matrix_of(d)
    scale: Any = np.ones(())
    if isinstance(matrix, Node) and (operands := matrix.made_by("mul")):
        scale, matrix = sorted(operands, key=lambda x: x.ndim)
    if scale.ndim or isinstance(matrix, Node) or matrix.size != order**2:
        return None
    known = matrix.reshape(order, order)
    try:
        known = known if power > 0 else np.linalg.inv(known @ known.T if power == -2 else known)
    except np.linalg.LinAlgError:
        return None
    # The inverse of a Markov process's covariance is sparse but for rounding.
    sizes = np.sqrt(np.abs(np.diag(known)))
    return scale, power, np.where(np.abs(known) > 1e-11 * np.outer(sizes, sizes), known, 0.0)


def _sums_up(total: Node, site: Parameter) -> bool:
    """Whether `total` is a running sum of a vector that is `site` shifted and scaled."""
    pending = nodes_in(total.made_by("cumsum")) if len(site.shape) == 1 else []
    while pending and site.node not in pending:
        inputs = [x.made_by("add", "sub", "mul", "div", "neg") for x in pending]
        pending = [x for x in nodes_in(inputs) if x.shape == site.shape]
    return bool(pending)


def _frontier(terms: Sequence[Site], degree: Degrees) -> list[Node]:
    """The affine values that go straight into these terms, or into a step that is not affine."""
    found, pending = {}, nodes_in([inputs_of(term) for term in terms])
    while pending:
        if (node := pending.pop()) not in found:
            found[node] = degree(node)
            pending += nodes_in(node.step.inputs) if node.step and found[node] > 1 else []
    return [node for node, power in found.items() if power == 1]
