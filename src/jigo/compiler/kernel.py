"""A JAX function as a function pointer: native code where possible, and XLA behind a callback.

Either way it is `void kernel(inputs, settings, outputs, scratch, data)`. The arrays of each
group lie end to end in row-major order, as doubles, with `SLACK` readable doubles after them.
Native code hands a call over to XLA if one of its integers outgrows a double.
"""

from __future__ import annotations

import copy
import ctypes
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jigo.compiler import rules  # noqa: F401  (registers the rules)
from jigo.compiler.builder import Processor, host
from jigo.compiler.callback import SIGNATURE, Callback
from jigo.compiler.control_flow import Write
from jigo.compiler.emit import Emitter
from jigo.compiler.expressions import TOP, Buffer, Index, compilation
from jigo.compiler.frame import MemoryLayout, aligned_zeros
from jigo.compiler.linker import link
from jigo.compiler.lowering import Unsupported
from jigo.compiler.runtime_data import Tape
from jigo.compiler.schedule import Loop, schedule
from jigo.compiler.tensors import Shape, in_memory, row_major
from jigo.compiler.xla import XlaFunction
from jigo.runtime import find_device, float64, require_memory, require_xla

_CALLBACK_COST = 200_000


def _starts(shapes: Sequence[Shape]) -> list[int]:
    return list(itertools.accumulate(map(math.prod, shapes), initial=0))


def unpack(packed: np.ndarray, shapes: Sequence[Shape]) -> list[np.ndarray]:
    """The arrays that lie end to end along the last axis of `packed`."""
    return [
        packed[..., start:stop].reshape(packed.shape[:-1] + shape)
        for shape, (start, stop) in zip(shapes, itertools.pairwise(_starts(shapes)), strict=True)
    ]


class Kernel:
    """A compiled function of two groups of float64 arrays, which returns a third.

    If the last `given` arguments of the program are data, `with_data` makes a kernel for each data
    set. Such a program must have a native form, or else this raises `Unsupported`. With the name of
    a `device`, any other runs there through XLA.

    Attributes:
        address: the function pointer, valid for as long as this object lives.
        pointers: that address, and the one to pass as `data`.
        backend: "native" or "xla".
        obstacle: why it is not native, if it is not.
        shares_work: whether helper threads would speed it up.
        cost: roughly how many instructions a call takes.
        loops: the extents of each outermost loop of the native code, in order.
    """

    def __init__(
        self,
        program: Any,
        input_count: int,
        *,
        given: int = 0,
        native: bool = True,
        device: str | None = None,
        processor: Processor | None = None,
    ) -> None:
        shapes = [aval.shape for aval in program.in_avals]
        shapes, data_shapes = shapes[: len(shapes) - given], shapes[len(shapes) - given :]
        self.input_shapes, self.setting_shapes = shapes[:input_count], shapes[input_count:]
        self.output_shapes = [aval.shape for aval in program.out_avals]
        self._groups = [self.input_shapes, self.setting_shapes, self.output_shapes]
        self.sizes = [_starts(group)[-1] for group in self._groups]
        self.backend, self.obstacle = "native", ""
        self.shares_work, self.cost = False, _CALLBACK_COST
        self.loops: list[tuple[int, ...]] = []
        self._callback: Callback | None = None
        #: Where in the data native code finds the address of the callback, if it may need that.
        self._fallback: int | None = None
        self._tape = Tape()
        try:
            if device or not native:
                raise Unsupported("XLA was asked for")
            with compilation():
                self._compile(program, data_shapes, processor or host())
        except (Unsupported, RecursionError) as obstacle:
            if given:
                raise
            self.backend, self.obstacle = "xla", str(obstacle)
            require_xla()
            self.data, self.scratch_size = aligned_zeros(0), 0
        if self.backend == "xla" or self._fallback is not None:
            split = functools.partial(unpack, shapes=shapes)
            self._xla = XlaFunction(program, split, device and find_device(device))
            self._call_back([])
        self.pointers = (self.address, self.data.ctypes.data)

    def with_data(self, arrays: Sequence[np.ndarray]) -> Kernel:
        """This kernel's code, reading `arrays` as the given data."""
        kernel = copy.copy(self)
        kernel.data = aligned_zeros(self.data.size)
        kernel.data[:] = self.data
        self._tape.fill(kernel.data, arrays)
        if self._callback:
            kernel._call_back([array.copy() for array in arrays])
        kernel.pointers = (self.address, kernel.data.ctypes.data)
        return kernel

    def _compile(self, program: Any, data_shapes: Sequence[Shape], processor: Processor) -> None:
        # The extra element keeps a lone scalar in its argument, and out of a local.
        buffers = [Buffer(size + 1) for size in self.sizes]
        arguments = [
            in_memory(buffer, shape, start=start)
            for buffer, group in zip(buffers, self._groups[:2], strict=False)
            for shape, start in zip(group, _starts(group), strict=False)
        ]
        with float64():
            outputs = self._tape.lower(
                program, arguments + list(map(self._tape.given, data_shapes))
            )
        writes = [
            Write(buffers[2], store)
            for output, start in zip(outputs, _starts(self.output_shapes), strict=False)
            for store in output.stores(row_major(output.shape), Index(start))
        ]
        layout, block = MemoryLayout(buffers), schedule(writes, TOP)
        functions = Emitter(block, layout, processor).functions
        require_memory(
            layout.scratch_size,
            "The arrays that the model computes on the way",
            "Look for one with two long axes, such as a column minus a row, or use fewer rows.",
        )
        self._tape.finish(layout.slots)
        self._fallback = layout.fallback
        self.code = link(functions)
        self.address = self.code.address("kernel")
        self.data, self.scratch_size = layout.pack(), layout.scratch_size
        self.shares_work, self.cost = len(functions) > 1, block.cost()
        self.loops = [
            tuple(axis.extent for axis in step.axes)
            for step in block.steps
            if isinstance(step, Loop) and step.axes
        ]

    def _call_back(self, given: Sequence[np.ndarray]) -> None:
        self._callback = Callback(functools.partial(self._xla, given), self.sizes)
        if self.backend == "xla":
            self.address = self._callback.address
        else:
            self.data.view(np.uint64)[self._fallback] = self._callback.address

    def check(self) -> None:
        """Raise the exception, if any, that a call through `address` has met."""
        if self._callback:
            self._callback.check()

    def __call__(self, *arguments: Any) -> list[np.ndarray]:
        """The outputs for these inputs and settings."""
        runner = Runner(self)
        for place, argument in zip(runner.inputs + runner.settings, arguments, strict=True):
            place[...] = argument
        return runner()


class Runner:
    """A kernel with memory of its own. Write into `inputs` and `settings`, and call it.

    Threads may share a kernel, but each needs its own Runner. With `packed`, it reads its inputs
    from that array, which `aligned_zeros` made.
    """

    def __init__(self, kernel: Kernel, packed: np.ndarray | None = None) -> None:
        first = aligned_zeros(kernel.sizes[0]) if packed is None else packed
        memory = [first, *map(aligned_zeros, (*kernel.sizes[1:], kernel.scratch_size))]
        self.inputs = unpack(memory[0], kernel.input_shapes)
        self.settings = unpack(memory[1], kernel.setting_shapes)
        self.outputs = unpack(memory[2], kernel.output_shapes)
        pointers = (ctypes.c_void_p(array.ctypes.data) for array in (*memory, kernel.data))
        self._call = functools.partial(SIGNATURE(kernel.address), *pointers)
        self._kernel, self._memory = kernel, memory

    def __call__(self) -> list[np.ndarray]:
        """The outputs, which the next call overwrites."""
        self._call()
        self._kernel.check()
        return self.outputs


def trace(function: Callable[..., Any], shapes: Sequence[Shape]) -> Any:
    """The jaxpr of `function` of float64 arrays of these shapes."""
    with float64():
        return jax.make_jaxpr(function)(*(jax.ShapeDtypeStruct(s, np.float64) for s in shapes))
