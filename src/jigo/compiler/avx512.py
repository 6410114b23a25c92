"""The AVX-512 instructions that take a double apart and put it together again.

They accept registers of any lane count. Scalars go through the same instruction as vectors,
which is why both give the same bits.
"""

from __future__ import annotations

from collections.abc import Sequence

from jigo.compiler.builder import FLOAT, INT, INT32, Register, type_name

_LANES = 8
_CURRENT_ROUNDING = 4


def available(x: Register) -> bool:
    return "avx512f" in x.code.processor.features


def exponent(x: Register) -> Register:
    """floor(log2(|x|)): -inf for zero, inf for an infinity."""
    return _join([_masked("getexp", part, part) for part in _split(x)], x.lanes)


def mantissa(x: Register) -> Register:
    """`x` scaled into [1, 2): 1 for zero and inf, NaN for a negative number."""
    mode = x.code.constant(0b1100, INT32)
    return _join([_masked("getmant", part, mode, part) for part in _split(x)], x.lanes)


def scale(x: Register, power: Register) -> Register:
    """`x * 2 ** floor(power)`, rounded once, for any `power`."""
    pairs = zip(_split(x), _split(power), strict=True)
    return _join([_masked("scalef", part, by, part) for part, by in pairs], x.lanes)


def patch_logarithm(result: Register, x: Register) -> Register:
    """`result` where `x` is positive and finite, and the IEEE `log(x)` elsewhere."""
    # From the lowest digit: NaN (twice) stays, 0 gives -inf, 1 keeps `result`, -inf gives NaN,
    # inf stays, a negative number gives NaN, and a positive one keeps `result`.
    responses, quiet = x.code.constant(0x03530422, INT, _LANES), x.code.constant(0, INT32)
    pairs = zip(_split(result), _split(x), strict=True)
    return _join([_masked("fixupimm", *pair, responses, quiet) for pair in pairs], x.lanes)


def look_up(table: Sequence[float], index: Register) -> Register:
    """The entry of a table of 16 that the lowest four bits of the double `index` choose."""
    code = index.code
    low, high = (
        Register(code, FLOAT, _LANES, f"<{', '.join(str(code.constant(v)) for v in half)}>")
        for half in (table[:_LANES], table[_LANES:])
    )
    name = "llvm.x86.avx512.vpermi2var.pd.512"
    parts = _split(index.cast("bitcast", INT))
    return _join([code.call(name, FLOAT, _LANES, low, part, high) for part in parts], index.lanes)


def _masked(name: str, *arguments: Register) -> Register:
    code = arguments[0].code
    trailing = code.constant(-1, "i8"), code.constant(_CURRENT_ROUNDING, INT32)
    return code.call(f"llvm.x86.avx512.mask.{name}.pd.512", FLOAT, _LANES, *arguments, *trailing)


def _split(x: Register) -> list[Register]:
    """`x` as whole registers. Spare lanes are left undefined, which costs no instruction."""
    if x.lanes == _LANES:
        return [x]
    if x.lanes == 1:
        text = f"insertelement {type_name(x.kind, _LANES)} poison, {x}, i32 0"
        return [x.code.emit(x.kind, _LANES, text)]
    starts = range(0, x.lanes, _LANES)
    return [x.shuffle([min(start + k, x.lanes) for k in range(_LANES)]) for start in starts]


def _join(parts: list[Register], lanes: int) -> Register:
    """The first `lanes` lanes of `parts`, laid end to end."""
    if len(parts) == 1:
        return parts[0] if lanes == _LANES else parts[0].shuffle(list(range(lanes)))
    middle = len(parts) // 2
    low, high = _join(parts[:middle], lanes // 2), _join(parts[middle:], lanes // 2)
    order = f"<{lanes} x i32> <{', '.join(f'i32 {k}' for k in range(lanes))}>"
    return low.code.emit(FLOAT, lanes, f"shufflevector {low}, {high}, {order}")
