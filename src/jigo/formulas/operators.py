"""The operators between a formula's terms, as a tree.

formulaic has a parser too, but importing it loads SciPy's sparse matrices, which no fit needs.
"""

from __future__ import annotations

import re
from typing import NamedTuple

#: From the loosest to the tightest. All lean left.
_RANKS = ("|", "||"), ("+", "-"), ("*", "/"), (":",), ("**",)
_SUMS, _PRODUCTS = 1, 2


class Operation(NamedTuple):
    symbol: str
    operands: tuple[Operation | str, ...]


def read_operators(skeleton: str) -> Operation | str:
    """The leaves are words and whole calls. Raises a SyntaxError that says what is misplaced."""
    pending = ["", *reversed(_tokens(skeleton))]
    # A bar needs brackets around it.
    tree = _tree(pending, _SUMS)
    _close(pending, "")
    return tree


def _tokens(skeleton: str) -> list[str]:
    tokens, depth = list[str](), 0
    for piece in re.findall(r" ?(?:\w+|\|\||\*\*|\S)", skeleton):
        token = piece.strip()
        if depth or (piece in ("(", "[") and tokens and _is_leaf(tokens[-1])):
            tokens[-1] += piece
            depth += (token in ("(", "[")) - (token in (")", "]"))
        else:
            tokens.append(token)
    return tokens


def _is_leaf(token: str) -> bool:
    return token.startswith("_")


def _tree(pending: list[str], rank: int) -> Operation | str:
    if rank == len(_RANKS):
        return _operand(pending)
    if rank == _PRODUCTS and pending[-1] in _RANKS[_SUMS]:
        return Operation(pending.pop(), (_tree(pending, rank),))
    tree = _tree(pending, rank + 1)
    while pending[-1] in _RANKS[rank]:
        tree = Operation(pending.pop(), (tree, _tree(pending, rank + 1)))
    return tree


def _operand(pending: list[str]) -> Operation | str:
    if _is_leaf(token := pending.pop()):
        return token
    if token != "(":
        raise SyntaxError(f"A term is missing before {repr(token) if token else 'its end'}.")
    tree = _tree(pending, 0)
    _close(pending, ")")
    return tree


def _close(pending: list[str], end: str) -> None:
    if (token := pending.pop()) != end:
        missing = _is_leaf(token) or token == "("
        raise SyntaxError(
            f"{token!r} {'has no operator before it' if missing else 'is misplaced'}."
        )
