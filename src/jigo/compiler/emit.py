"""Code generation: a scheduled block as one LLVM function."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numba.extending import get_cython_function_address

from jigo.compiler.builder import INT, POINTER, IRFunction, Processor, Register
from jigo.compiler.control_flow import Branch, Call, Repeat
from jigo.compiler.expressions import Buffer, Expr
from jigo.compiler.frame import POINTERS, MemoryLayout, StackFrame, as_condition, as_float, combiner
from jigo.compiler.loops import LoopNest, emit_scalars, nesting
from jigo.compiler.schedule import CodeBlock, Loop, Nested
from jigo.compiler.threads import emit_shared, worth_sharing


class Emitter:
    """Writes the function `kernel`, and the helpers that it needs."""

    def __init__(self, block: CodeBlock, layout: MemoryLayout, processor: Processor) -> None:
        self.frame = StackFrame("kernel", layout, processor, POINTERS)
        self.code = self.frame.code
        self.functions: list[IRFunction] = [self.code]
        self.frame.overflow().store(self.code.constant(0, INT))
        self._block(block, outermost=True)
        if layout.fallback is not None:
            with self.code.when(self.frame.overflow().load(INT).differs(0)):
                address = self.code.arguments[4].offset(layout.fallback).load(POINTER)
                self.code.call_at(address, *self.code.arguments)

    def _block(self, block: CodeBlock, outermost: bool = False) -> None:
        started: set[Buffer] = set()
        for step in block.steps:
            if isinstance(step, Nested):
                self._nested(step)
                continue
            for buffer in dict.fromkeys(write.buffer for write in step.writes):
                if combiner(buffer) and buffer not in started:
                    started.add(buffer)
                    self.frame.reset(buffer)
            self._loop(step, outermost)

    def _loop(self, loop: Loop, outermost: bool) -> None:
        if not loop.axes:
            emit_scalars(self.frame, loop)
            return
        order = nesting(loop, self.code.processor.lanes)
        if outermost and worth_sharing(loop, order):
            self.functions.append(emit_shared(self.frame, loop, order, len(self.functions)))
        else:
            LoopNest(self.frame, loop, order).emit()

    def _nested(self, step: Nested) -> None:
        for need in step.needs:
            if isinstance(need, Expr):
                self.frame.scalar(need)
        match step.routine:
            case Repeat() as routine:
                self._repeat(routine, *step.bodies)
            case Branch(selector=selector):
                which = as_float(self.frame.scalar(selector))
                for position, body in enumerate(step.bodies):
                    with self.code.when(which.equals(position)), self.frame.body():
                        self._block(body)
            case Call() as routine:
                self._call(routine)

    def _repeat(self, routine: Repeat, test: CodeBlock, body: CodeBlock) -> None:
        def step() -> None:
            self._block(body)
            for carry in routine.carries:
                self.frame.copy(carry.following, carry.current)

        for carry in routine.carries:
            self.frame.copy(carry.initial, carry.current)
        if steps := routine.steps:
            with self.code.count(0, len(steps)) as done, self.frame.body():
                self.frame.counters[routine.scope] = done * steps.step + steps.start
                step()
        else:
            assert routine.condition
            with self.code.forever() as end, self.frame.body():
                # After an overflow, the condition might hold for ever.
                self.code.leave_unless(self.frame.overflow().load(INT).equals(0), end)
                self._block(test)
                self.code.leave_unless(as_condition(self.frame.scalar(routine.condition)), end)
                step()
        for carry in routine.carries:
            self.frame.copy(carry.current, carry.final)

    def _call(self, routine: Call) -> None:
        def reference(argument: Any) -> Register:
            if isinstance(argument, tuple):
                return self.frame.pointer(argument[0]).offset(argument[1])
            if isinstance(argument, np.ndarray):
                return self.frame.data(argument)
            dtype: Any = {str: "S1", int: np.int32, float: np.float64}[type(argument)]
            return self.frame.data(np.array([argument], dtype))

        if routine.source and routine.output:
            self.frame.copy(routine.source[0], routine.output, routine.source[1])
        function = _fortran(routine.name) if isinstance(routine.name, str) else routine.name
        address = self.frame.data(np.array([function], np.uint64)).load(INT)
        self.code.call_at(address.cast("inttoptr", POINTER), *map(reference, routine.arguments))


@functools.cache
def _fortran(name: str) -> int:
    """The address of a BLAS or LAPACK routine, from those that SciPy exports."""
    module = "scipy.linalg.cython_lapack" if name == "dpotrf" else "scipy.linalg.cython_blas"
    return get_cython_function_address(module, name)
