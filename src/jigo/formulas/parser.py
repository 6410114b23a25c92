"""Parsing a formula into its outcome, terms, offsets and group terms.

formulaic parses and expands Wilkinson's operators. It sees placeholders only, because it would
evaluate anything else as Python.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

from formulaic.errors import FormulaicError
from formulaic.parser import DefaultOperatorResolver, types
from formulaic.parser.types import ASTNode, FormulaParser, Operator, OrderedSet, Token

from jigo.errors import ModelError, printable
from jigo.formulas.expressions import (
    ColumnRef,
    Expression,
    FunctionCall,
    Placeholders,
    calls,
    columns_of,
)
from jigo.formulas.functions import FUNCTIONS

_LONGEST, _DEEPEST, _MOST_TERMS, _MOST_FACTORS, _MOST_GROUP_TERMS = 20_000, 20, 1_000, 8, 50
_EXAMPLE = "y ~ x + `floor area` + (1 | g)"

#: The factors of a term, which are multiplied. The intercept has none.
Product = tuple[Expression, ...]
_Terms: TypeAlias = OrderedSet[types.Term]
_INTERCEPT = types.Term([])
_ALGEBRA = {operator.symbol: operator for operator in DefaultOperatorResolver().operators}


@dataclass(frozen=True)
class GroupTerm:
    terms: tuple[Product, ...]
    group: Product
    correlated: bool


@dataclass(frozen=True)
class ParsedFormula:
    outcome: Expression
    trials: FunctionCall | None
    terms: tuple[Product, ...]
    offsets: tuple[Expression, ...]
    groups: tuple[GroupTerm, ...]

    @property
    def predictors(self) -> list[str]:
        """The columns that a prediction needs."""
        grouped = (term for part in self.groups for term in (*part.terms, part.group))
        parts = [self.trials, *itertools.chain(*self.terms, self.offsets, *grouped)]
        return list(dict.fromkeys(name for part in parts for name in columns_of(part)))

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([*columns_of(self.outcome), *self.predictors]))


def term_label(term: Product) -> str:
    return ":".join(factor.text for factor in term) or "1"


class _Operators(types.OperatorResolver):
    @property
    def operators(self) -> list[Operator]:
        def in_brackets(context: list[Any]) -> bool:
            return any(isinstance(item, Token) for item in context)

        ranks = {"+": 1, "-": 1, "*": 2, "/": 2, ":": 3, "**": 4}
        return [
            *(Operator(s, arity=2, precedence=n, associativity="left") for s, n in ranks.items()),
            *(Operator(s, arity=1, precedence=1, fixity="prefix") for s in "+-"),
            *(Operator(s, arity=2, precedence=0, accepts_context=in_brackets) for s in ("|", "||")),
        ]

    def resolve(self, token: Token) -> Any:
        for symbol in re.findall(r"\|\||\*\*|.", token.token):
            yield from super().resolve(token.copy_with_attrs(token=symbol))


def _require_at_most(count: int, most: int, what: str) -> None:
    if count > most:
        raise ModelError(
            f"The formula has more than {most:,} {what}. Simplify it, or write a model function."
        )


def parse(text: str) -> ParsedFormula:
    """Parse and validate a formula. Nothing in it is run as Python."""
    if not isinstance(text, str):
        raise ModelError(f"The formula is {text!r:.60}, but it must be text, like {_EXAMPLE!r}.")
    _require_at_most(len(text), _LONGEST, "characters")
    words = Placeholders(text)
    _check_brackets(words.skeleton)
    left, *right = words.skeleton.split("~")
    if len(right) != 1 or not left.strip() or not right[0].strip():
        raise ModelError(
            f"The formula {text!r:.100} needs an outcome, one ~ and then the predictors, as in "
            f"{_EXAMPLE!r}."
        )
    try:
        tree = FormulaParser(_Operators()).get_ast(right[0])
    except (FormulaicError, SyntaxError, RecursionError, MemoryError) as error:
        cause = str(error).partition("\n")[0] if isinstance(error, FormulaicError) else ""
        remedy = f"Group terms need brackets, and a name with spaces backticks, as in {_EXAMPLE!r}."
        sentences = f"The formula {text!r:.100} cannot be read.", words.spell(cause)[:200], remedy
        raise ModelError(printable(" ".join(filter(None, sentences)))) from None
    expansion = _Expansion(words)
    terms = expansion.terms(tree, outermost=True)
    offsets = [term[0] for term in terms if len(term) == 1 and calls(term[0], "offset")]
    terms = [term for term in terms if len(term) != 1 or term[0] not in offsets]
    formula = ParsedFormula(*_left_side(words, left), (*terms,), (*offsets,), (*expansion.groups,))
    _check_places(formula)
    return formula


def _check_brackets(skeleton: str) -> None:
    brackets = re.sub(r"[^()\[\]]", "", skeleton)
    for _ in range(_DEEPEST):
        brackets = re.sub(r"\(\)|\[\]", "", brackets)
    if brackets:
        raise ModelError(
            f"The formula has a bracket with no partner, or more than {_DEEPEST} brackets inside "
            "one another. Close it, or simplify the formula."
        )


def _left_side(words: Placeholders, code: str) -> tuple[Expression, FunctionCall | None]:
    first, bar, second = code.partition("|")
    outcome, trials = words.read(first), words.read(second) if bar else None
    single = isinstance(outcome, ColumnRef) or getattr(outcome, "function", None) in FUNCTIONS
    if not single or not any(columns_of(outcome)) or (bar and not calls(trials, "trials")):
        raise ModelError(
            f"The formula has {words.spell(code)!r:.100} before the ~, but that must be one "
            "outcome, such as y, log(y), I(a / b) or successes | trials(n)."
        )
    return outcome, trials


def _check_places(formula: ParsedFormula) -> None:
    grouped = [term for part in formula.groups for term in (*part.terms, part.group)]
    for factor in itertools.chain([formula.outcome], *formula.terms, *grouped):
        if calls(factor, "offset") or calls(factor, "trials"):
            raise ModelError(
                f"{factor.text!r:.100} is out of place. Write y | trials(n) ~ x + offset(z)."
            )
    if any(formula.outcome in term for term in (*formula.terms, *grouped)):
        raise ModelError(
            f"The outcome {formula.outcome.text!r:.60} is also a predictor. Remove it there."
        )


def _operator(node: Any) -> str:
    return node.operator.symbol if isinstance(node, ASTNode) else ""


class _Expansion:
    """Applies formulaic's operators to a syntax tree, checking each product's size beforehand."""

    def __init__(self, words: Placeholders) -> None:
        self.words, self._work = words, 0
        self.groups: list[GroupTerm] = []
        #: formulaic knows each factor only by a number.
        self._numbers: dict[Expression, int] = {}

    def terms(self, node: Any, intercept: bool = True, outermost: bool = False) -> list[Product]:
        return self._named(self._sum(node, intercept, outermost))

    def _named(self, terms: Iterable[types.Term]) -> list[Product]:
        factors = list(self._numbers)
        return [tuple(factors[int(factor.expr)] for factor in term.factors) for term in terms]

    def _sum(self, node: Any, intercept: bool, outermost: bool = False) -> _Terms:
        """The terms of a sum, with main effects before interactions."""
        terms = dict.fromkeys([_INTERCEPT] if intercept else [])
        for adding, part in self._addends(node):
            if outermost and adding and _operator(part) in ("|", "||"):
                self._add_groups(part)
                continue
            is_zero = self._number(part) == 0
            for term in [_INTERCEPT] if is_zero else self._product(part):
                if adding != is_zero:
                    terms.setdefault(term)
                elif terms.pop(term, True) and term.factors:
                    raise ModelError(
                        f"The formula subtracts {term_label(*self._named([term]))!r:.60}, which "
                        "is not among the terms before it. Write a difference as I(a - b), and a "
                        "name with a hyphen in backticks."
                    )
            _require_at_most(len(terms), _MOST_TERMS, "terms")
        return OrderedSet(sorted(terms, key=lambda term: len(term.factors)))

    def _addends(self, node: Any) -> Iterator[tuple[bool, Any]]:
        pending = [(True, node)]
        while pending:
            adding, node = pending.pop()
            if _operator(node) in ("+", "-"):
                *left, right = node.args
                pending.append((adding == (_operator(node) == "+"), right))
                pending.extend((adding, part) for part in left)
            else:
                yield adding, node

    def _add_groups(self, node: ASTNode) -> None:
        left, right = node.args
        terms, groups = self.terms(left), self.terms(right, intercept=False)
        if not terms or not groups or () in groups:
            raise ModelError("A group term needs a term and a group, as in (1 + x | g). Add them.")
        self.groups += [GroupTerm((*terms,), group, _operator(node) == "|") for group in groups]
        _require_at_most(len(self.groups), _MOST_GROUP_TERMS, "group terms")

    def _number(self, node: Any) -> Any:
        is_word = isinstance(node, Token) and node.kind is Token.Kind.NAME
        return self.words.read(node.token) if is_word else None

    def _product(self, node: Any) -> _Terms:
        # Operators of one rank lean left, so a long run of them is a loop and no recursion.
        steps = []
        while _operator(node) in ("*", "/", ":", "**"):
            symbol, (node, right) = _operator(node), node.args
            steps.append((symbol, right))
        terms = self._operand(node)
        for symbol, right in reversed(steps):
            if symbol == "**":
                terms = self._power(terms, self._number(right))
            else:
                terms = self._apply(symbol, terms, self._product(right))
        return terms

    def _operand(self, node: Any) -> _Terms:
        if _operator(node) in ("+", "-"):
            if len(node.args) == 1:
                raise ModelError("The formula has two operators in a row. Remove one of them.")
            return self._sum(node, intercept=False)
        if not isinstance(node, Token):
            raise ModelError(
                "The formula has empty brackets, or a group term inside another term. Add each "
                "group term on its own, as in y ~ x + (1 | a) + (1 | b)."
            )
        factor = self.words.read(node.token)
        if factor == 1:
            return OrderedSet([_INTERCEPT])
        if not isinstance(factor, ColumnRef | FunctionCall):
            raise ModelError(
                f"The formula has {factor!r:.60} as a term. Put arithmetic inside I(), as in "
                "I(2 * x), and a column's name in backticks, not in quotes."
            )
        number = self._numbers.setdefault(factor, len(self._numbers))
        return OrderedSet([types.Term([types.Factor(str(number))])])

    def _apply(self, symbol: str, left: _Terms, right: _Terms) -> _Terms:
        self._work += len(left) * len(right)
        _require_at_most(self._work, 50 * _MOST_TERMS, "products to multiply out")
        if symbol == "/" and not left:
            return right
        terms = _ALGEBRA[symbol].to_terms(left, right)
        longest = max((len(term.factors) for term in terms), default=0)
        _require_at_most(longest, _MOST_FACTORS, "factors in one term")
        _require_at_most(len(terms), _MOST_TERMS, "terms")
        return terms

    def _power(self, terms: _Terms, power: Any) -> _Terms:
        if type(power) is not int or not 1 <= power <= _MOST_FACTORS or len(terms) < 2:
            raise ModelError(
                f"Between terms, ^ takes a sum and a whole number from 1 to {_MOST_FACTORS}: "
                "(a + b + c)^2 gives every pair. For a square, write I(x^2)."
            )
        result = terms
        for _ in range(power - 1):
            result = self._apply("*", result, terms)
        return result
