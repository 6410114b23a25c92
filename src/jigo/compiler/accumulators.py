"""Running totals that stay in vector registers until their loop ends."""

from __future__ import annotations

import math

from jigo.compiler import special
from jigo.compiler.builder import FLOAT, Function, Register, fma, select
from jigo.compiler.frame import operate
from jigo.compiler.operations import IDENTITIES
from jigo.compiler.sums import ADD_LOGS


def _across(op: str, value: Register) -> Register:
    """Combine the lanes of `value`, always in the same order."""
    while value.lanes > 1:
        half = value.lanes // 2
        halves = [value.shuffle(list(range(start, start + half))) for start in (0, half)]
        value = operate(op, halves)
    return value


class Running:
    """A sum, product, maximum or minimum."""

    def __init__(self, code: Function, combine: str, lanes: int) -> None:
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

    def flush(self, pointer: Register) -> None:
        pointer.store(operate(self._combine, [pointer.load(), _across(self._combine, self.get())]))


class LogSum:
    """A sum of logarithms, held as a product of mantissas and a sum of exponents."""

    def __init__(self, code: Function, lanes: int) -> None:
        self._mantissas = Running(code, "mul", lanes)
        self._exponents = Running(code, "add", lanes)

    def include(self, value: Register, live: Register | None) -> None:
        mantissa, exponent = special.split_exponent(select(live, value, 1.0) if live else value)
        # Splitting the product too keeps it in range for any number of rows.
        product, carried = special.split_exponent(self._mantissas.get() * mantissa)
        self._mantissas.set(product)
        self._exponents.include(exponent + carried, None)

    def flush(self, pointer: Register) -> None:
        logarithm = special.log(_across("mul", self._mantissas.get()))
        exponent = _across("add", self._exponents.get())
        pointer.store(pointer.load() + fma(exponent, math.log(2), logarithm))


Accumulator = Running | LogSum


def accumulator(code: Function, combine: str | None, lanes: int) -> Accumulator:
    assert combine, "only a reduction leaves its target in one place while the loop runs"
    return LogSum(code, lanes) if combine == ADD_LOGS else Running(code, combine, lanes)
