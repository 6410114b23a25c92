"""Reduction accumulators, which stay in vector registers until their loop ends."""

from __future__ import annotations

import math

from jigo.compiler import special
from jigo.compiler.builder import FLOAT, IRFunction, Register, fma, select
from jigo.compiler.frame import operate
from jigo.compiler.operations import IDENTITIES

#: Below this sum of squares, two terms of the series for log1p are closer than the product is.
_TINY_SQUARES = 1e-11


def _across(op: str, value: Register) -> Register:
    """Combine the lanes of `value`, always in the same order."""
    while value.lanes > 1:
        half = value.lanes // 2
        halves = [value.shuffle(list(range(start, start + half))) for start in (0, half)]
        value = operate(op, halves)
    return value


class Running:
    """A sum, product, maximum or minimum."""

    def __init__(self, code: IRFunction, combine: str, lanes: int) -> None:
        self._combine, self._lanes = combine, lanes
        self._total = code.variable(code.constant(IDENTITIES[combine], FLOAT, lanes))

    def get(self) -> Register:
        return self._total.load(FLOAT, self._lanes)

    def set(self, value: Register) -> None:
        self._total.store(value)

    def include(self, value: Register, live: Register | None) -> None:
        total = self.get()
        updated = operate(self._combine, [total, value])
        self.set(select(live, updated, total) if live else updated)

    def total(self) -> Register:
        return _across(self._combine, self.get())

    def flush(self, pointer: Register) -> None:
        pointer.store(operate(self._combine, [pointer.load(), self.total()]))


class LogSum:
    """A sum of logarithms, held as a product of mantissas and a sum of exponents."""

    def __init__(self, code: IRFunction, lanes: int) -> None:
        self._mantissas = Running(code, "mul", lanes)
        self._exponents = Running(code, "add", lanes)

    def include(self, value: Register, live: Register | None) -> None:
        mantissa, exponent = special.split_exponent(select(live, value, 1.0) if live else value)
        self._exponents.include(exponent + self._multiply(mantissa), None)

    def _multiply(self, factor: Register) -> Register:
        """Take in `factor`, and return the exponent that keeps the product in range."""
        product, carried = special.split_exponent(self._mantissas.get() * factor)
        self._mantissas.set(product)
        return carried

    def total(self) -> Register:
        return fma(self._exponents.total(), math.log(2), special.log(self._mantissas.total()))

    def flush(self, pointer: Register) -> None:
        pointer.store(pointer.load() + self.total())


class Log1pSum(LogSum):
    """A sum of log(1 + x), from its series if every x is tiny.

    The product loses an x near 1e-16, and a Student t with a huge `df` multiplies that loss up.
    """

    def __init__(self, code: IRFunction, lanes: int) -> None:
        super().__init__(code, lanes)
        self._values, self._squares = Running(code, "add", lanes), Running(code, "add", lanes)

    def include(self, value: Register, live: Register | None) -> None:
        x = select(live, value, 0.0) if live else value
        self._exponents.include(self._multiply(1 + x), None)
        self._values.include(x, None)
        self._squares.set(fma(x, x, self._squares.get()))

    def total(self) -> Register:
        squares = self._squares.total()
        series = fma(squares, -0.5, self._values.total())
        return select(squares < _TINY_SQUARES, series, super().total())


Accumulator = Running | LogSum


def accumulator(code: IRFunction, combine: str | None, lanes: int) -> Accumulator:
    assert combine, "only a reduction leaves its target in one place while the loop runs"
    kind = {"log": LogSum, "log1p": Log1pSum}.get(combine)
    return kind(code, lanes) if kind else Running(code, combine, lanes)
