"""Parsing the expressions inside terms: columns, literals, arithmetic and listed functions.

Nothing in a formula is ever run as Python. Python's parser only finds the shape of a call, after
every name and literal has been replaced by a placeholder, and the few shapes that are allowed are
copied into the tree below.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from jigo.errors import ModelError
from jigo.formulas.functions import ARITHMETIC, EQUIVALENTS, FUNCTIONS
from jigo.wording import suggestion

_DEEPEST = 100
_LETTER = r"(?:[\w.]|[^\x00-\x7f\s])"
_WORD = re.compile(
    r"`(?P<quoted>[^`]+)`"
    r"""|(?P<text>'[^']*'|"[^"]*")"""
    rf"|(?P<number>(?>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?))(?!{_LETTER})"
    rf"|(?P<name>{_LETTER}+)"
)
_FLAGS = {"True": True, "TRUE": True, "False": False, "FALSE": False}


@dataclass(frozen=True)
class ColumnRef:
    text: str


@dataclass(frozen=True)
class FunctionCall:
    #: A key of `FUNCTIONS` or of `ARITHMETIC`.
    function: str
    arguments: tuple[Any, ...]
    options: tuple[tuple[str, Any], ...]
    text: str = field(compare=False)


Expression = ColumnRef | FunctionCall


def calls(expression: Any, function: str) -> bool:
    return isinstance(expression, FunctionCall) and expression.function == function


def unwrap_categorical(factor: Expression) -> Expression:
    return (
        factor.arguments[0]
        if isinstance(factor, FunctionCall) and factor.function == "C"
        else factor
    )


def columns_of(expression: Any) -> Iterator[str]:
    if isinstance(expression, ColumnRef):
        yield expression.text
    elif isinstance(expression, FunctionCall):
        for argument in expression.arguments:
            yield from columns_of(argument)


class Placeholders:
    """A formula's names and literals, and its `skeleton`, which has placeholders for them.

    A column may therefore be called `class` or `Sepal.Length`, or have any letters in its name.
    """

    def __init__(self, formula: str) -> None:
        self._words: dict[str, re.Match[str]] = {}
        self.skeleton = re.sub(r"\s+", " ", _WORD.sub(self._hide, formula)).replace("^", "**")
        if stray := re.search(r"[^\w +\-*/:|~(),=<>!\[\]]", self.skeleton):
            if stray[0] in "`'\"":
                raise ModelError(f"The formula has a {stray[0]} with no partner. Close it.")
            raise ModelError(
                f"The formula has the character {stray[0]!r}, which means nothing there. If it is "
                "part of a column's name, put the name in backticks, as in `price ($)`."
            )

    def _hide(self, word: re.Match[str]) -> str:
        placeholder = f"_{len(self._words)}_"
        self._words[placeholder] = word
        return " " + placeholder

    def spell(self, code: str) -> str:
        """Part of the skeleton with its names and literals restored."""
        code = code.strip().replace("( ", "(").replace(" ** ", "^")
        return re.sub(r"_\d+_", lambda found: self._spelling(found[0]), code)

    def _spelling(self, placeholder: str) -> str:
        return self._words[placeholder]["quoted"] or self._words[placeholder][0]

    def read(self, code: str) -> Any:
        """Part of the skeleton as an expression, a number or text."""
        try:
            tree = ast.parse(code.strip(), mode="eval").body
        except (SyntaxError, RecursionError, MemoryError):
            raise ModelError(
                f"{self.spell(code)!r:.100} in the formula cannot be read. Look for a missing "
                "operator, comma or bracket. A name with spaces needs backticks: `floor area`."
            ) from None
        level: list[ast.AST] = [tree]
        for _ in range(_DEEPEST):
            level = [child for node in level for child in ast.iter_child_nodes(node)]
        if level:
            raise ModelError(
                f"{self.spell(code)!r:.60} has more than {_DEEPEST} steps inside one another. "
                "Compute it beforehand, as a column of its own."
            )
        return self._copy(tree, outermost=True)

    def _show(self, node: ast.AST) -> str:
        return self.spell(ast.unparse(node))

    def _copy(self, node: ast.expr, outermost: bool = False) -> Any:
        op: ast.AST
        match node:
            case ast.Name(placeholder):
                return self._leaf(self._words[placeholder])
            case ast.Call(ast.Name(placeholder)):
                return self._call(self._spelling(placeholder), node, outermost)
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                operands = [left, right]
            case ast.UnaryOp(op, operand):
                operands = [operand]
            case _:
                op = node
        if type(op).__name__ not in ARITHMETIC:
            raise ModelError(
                f"{self._show(node)!r:.100} is not allowed in a formula. Use columns, numbers, "
                "+ - * / ^, one comparison at a time, and functions such as log(x)."
            )
        return FunctionCall(
            type(op).__name__, tuple(map(self._copy, operands)), (), self._show(node)
        )

    @staticmethod
    def _leaf(word: re.Match[str]) -> Any:
        if word["number"]:
            number = float(word[0])
            return int(number) if number.is_integer() and number < 2**53 else number
        if word[0] == ".":
            raise ModelError("The formula has a '.' for all other columns. Write out their names.")
        return word[0][1:-1] if word["text"] else ColumnRef(word["quoted"] or word[0])

    def _call(self, name: str, node: ast.Call, outermost: bool) -> FunctionCall:
        text = self._show(node)
        if name not in FUNCTIONS:
            hint = suggestion(name.rpartition(".")[2], FUNCTIONS)
            hint = f"Write it as {EQUIVALENTS[name]}." if name in EQUIVALENTS else hint
            raise ModelError(f"A formula cannot call the function {name!r:.60}. {hint}")
        function = FUNCTIONS[name]
        if function.outermost and not outermost:
            raise ModelError(
                f"{text!r:.100} cannot stand inside a function. Make it the outer one."
            )
        operands, rest = node.args[: function.arity], node.args[function.arity :]
        given = dict(zip(function.options, rest, strict=False))
        given |= {self.spell(keyword.arg or "**"): keyword.value for keyword in node.keywords}
        repeated = len(given) != len(rest) + len(node.keywords)
        if len(operands) < function.arity or repeated or given.keys() - function.options.keys():
            usage = ", ".join([*"xy"[: function.arity], *(f"{key}=" for key in function.options)])
            raise ModelError(f"{text!r:.100} has the wrong arguments. Write {name}({usage}).")
        options = {key: self._literal(value) for key, value in given.items()}
        for key, value in options.items():
            if value is None or not function.options[key].is_valid(value):
                raise ModelError(
                    f"In {text!r:.100}, {key} is {self._show(given[key])!r:.60}, but it must be "
                    f"{function.options[key].expected}."
                )
        arguments = tuple(map(self._copy, operands))
        if name == "C":
            text = f"C({self._show(operands[0])})"
        call = FunctionCall(name, arguments, tuple(sorted(options.items())), text)
        if (outermost or function.stateful) and name != "trials" and not any(columns_of(call)):
            raise ModelError(f"{text!r:.100} names no column. Give it one, without quotes.")
        return call

    def _literal(self, node: ast.expr, in_list: bool = False) -> Any:
        """The value of an option, or None if it is no literal."""
        match node:
            case ast.List(items) if not in_list:
                values = tuple(self._literal(item, in_list=True) for item in items)
                return None if None in values else values
            case ast.UnaryOp(ast.USub(), operand):
                value = self._literal(operand, in_list=True)
                return -value if type(value) in (int, float) else None
            case ast.Name(placeholder):
                value = self._leaf(self._words[placeholder])
                return _FLAGS.get(value.text) if isinstance(value, ColumnRef) else value
        return None
