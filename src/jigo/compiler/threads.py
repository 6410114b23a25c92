"""A deterministic parallel reduction of one large loop.

The loop is cut into chunks whose number depends on its size alone. Each chunk sums into memory
of its own and the chunks are added in order, so the result is the same to the bit for any
number of threads, none included.

The thread that runs the kernel posts the chunks in a work queue at the start of its scratch space.
Helpers spin on that queue, since a gradient is over sooner than a sleeping thread wakes.
"""

from __future__ import annotations

import ctypes
import functools
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from jigo.compiler.builder import INT, INT32, POINTER, IRFunction, Register, host, select
from jigo.compiler.control_flow import Write
from jigo.compiler.expressions import LINE, Axes, Axis, Buffer, Index, Result, Store, load, volume
from jigo.compiler.frame import POINTERS, SLACK, StackFrame, as_float, combiner
from jigo.compiler.linker import MachineCode, link
from jigo.compiler.loops import LoopNest
from jigo.compiler.schedule import Loop
from jigo.compiler.sums import LOGARITHMS

#: A chunk has at least this many rows, so that posting it costs little beside doing it.
_SMALLEST_CHUNK = 16_384
_MOST_CHUNKS = 32
#: The queue, in 64-bit words. After the task come the kernel's own pointers.
_UNCLAIMED, _UNFINISHED, _STOP, _TASK = range(4)


def _chunks(loop: Loop, order: Axes) -> int:
    own_memory = sum(buffer.size for buffer in {write.buffer for write in loop.writes})
    rows = volume(order)
    return min(_MOST_CHUNKS, order[0].extent, rows // max(_SMALLEST_CHUNK, 8 * own_memory))


def worth_sharing(loop: Loop, order: Axes) -> bool:
    only_sums = all(combiner(write.buffer) for write in loop.writes)
    return only_sums and _chunks(loop, order) > 1


def _atomic_add(queue: Register, word: int, amount: int) -> Register:
    return queue.code.emit(INT, 1, f"atomicrmw add {queue.offset(word)}, i64 {amount} acq_rel")


def _atomic_load(queue: Register, word: int) -> Register:
    return queue.code.emit(INT, 1, f"load atomic i64, {queue.offset(word)} acquire, align 8")


def _atomic_store(queue: Register, word: int, value: int) -> None:
    queue.code.write(f"store atomic i64 {value}, {queue.offset(word)} release, align 8")


def _pause(code: IRFunction) -> None:
    code.call("SwitchToThread" if sys.platform == "win32" else "sched_yield", INT32, 1)


def _do_chunks(queue: Register) -> None:
    """Claim and run chunks until there are none left."""
    code = queue.code
    with code.forever() as end:
        code.leave_unless(_atomic_load(queue, _UNCLAIMED) > 0, end)
        left = _atomic_add(queue, _UNCLAIMED, -1)
        code.leave_unless(left > 0, end)
        task, *pointers = (queue.offset(_TASK + k).load(POINTER) for k in range(1 + POINTERS))
        code.call_at(task, *pointers, code.variable(left - 1))
        _atomic_add(queue, _UNFINISHED, -1)


def emit_shared(frame: StackFrame, loop: Loop, order: Axes, serial: int) -> IRFunction:
    """Write `loop` as a function of the chunk number, and the code that shares it out."""
    code, count = frame.code, _chunks(loop, order)
    scalars = [expr for expr in loop.expressions() if not expr.axes]
    captured = Buffer(len(scalars) + 2)
    for position, expr in enumerate(scalars):
        frame.pointer(captured).offset(position).store(as_float(frame.scalar(expr)))

    worker = StackFrame(f"chunk{serial}", frame.layout, code.processor, POINTERS + 1)
    chunk = worker.code.arguments[POINTERS].load(INT)
    for position, expr in enumerate(scalars):
        worker.scalars[expr] = worker.pointer(captured).offset(position).load()
    partials = {}
    for buffer in dict.fromkeys(write.buffer for write in loop.writes):
        stride = buffer.size + -buffer.size % LINE + SLACK
        partials[buffer] = partial = Buffer(count * stride)
        worker.place(buffer, worker.pointer(partial).offset(chunk * stride))
        worker.reset(buffer)
    extent, multiple = order[0].extent, LINE if len(order) == 1 else 1

    def boundary(number: Register) -> Register:
        even = worker.code.emit(INT, 1, f"udiv {number * extent}, {count * multiple}") * multiple
        return select(number < count, even, extent)

    LoopNest(worker, loop, order).emit(boundary(chunk), boundary(chunk + 1))

    queue = code.arguments[3]
    for position, pointer in enumerate(
        [Register(code, POINTER, 1, f"@chunk{serial}"), *code.arguments]
    ):
        queue.offset(_TASK + position).store(pointer)
    _atomic_store(queue, _UNFINISHED, count)
    _atomic_store(queue, _UNCLAIMED, count)
    _do_chunks(queue)
    with code.forever() as end:
        code.leave_unless(_atomic_load(queue, _UNFINISHED) > 0, end)
        _pause(code)

    for buffer, partial in partials.items():
        _add_chunks(frame, buffer, partial, count)
    return worker.code


def _add_chunks(frame: StackFrame, buffer: Buffer, partial: Buffer, count: int) -> None:
    assert isinstance(buffer, Result)
    target = replace(buffer, combine="add") if buffer.combine in LOGARITHMS else buffer
    frame.place(target, frame.pointer(buffer))
    chunk, cell = Axis(count, -1), Axis(buffer.size, -2)
    within = ((cell, 1),) if buffer.size > 1 else ()
    value = load(partial, Index(0, ((chunk, partial.size // count), *within)))
    order = (chunk, cell) if within else (chunk,)
    store = Store(value, Index(0, within), value.axes)
    LoopNest(frame, Loop(value.axes, [Write(target, store)]), order).emit()


@functools.cache
def _helper() -> MachineCode:
    code = IRFunction("help", 1, host())
    (queue,) = code.arguments
    with code.forever() as end:
        code.leave_unless(_atomic_load(queue, _STOP).equals(0), end)
        _do_chunks(queue)
        _pause(code)
    return link([code])


@contextmanager
def helpers(scratch: np.ndarray, count: int) -> Iterator[None]:
    """Lend `count` threads to the kernel that runs on `scratch`."""
    queue = scratch.view(np.int64)
    queue[:_TASK] = 0
    # The name keeps the code alive, should another thread's copy have won the place in the cache.
    code = _helper()
    serve = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(code.address("help"))
    threads = [threading.Thread(target=serve, args=[queue.ctypes.data]) for _ in range(count)]
    try:
        for thread in threads:
            thread.start()
        yield
    finally:
        queue[_STOP] = 1
        for thread in threads:
            if thread.is_alive():
                thread.join()
