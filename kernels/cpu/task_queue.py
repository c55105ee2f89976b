"""A lock-free queue through which threads share the tasks of a phase.

The main thread publishes a phase's address in the task slot, and every thread claims tasks from it.
The main thread waits only for claimed tasks, never for a worker, so a worker that is not scheduled
costs nothing. A phase is an array of int64 words, one cache line for each of: the task count, the
completed count, and each task's claimed flag followed by the address of its program.
"""

import sys

from llvmlite import ir

from ..tracing import Value
from . import subnormals
from .control_flow import INT64
from .emitter import INT32, VectorEmitter
from .operation import Index, Operation, execute_program
from .target import CACHE_LINE_BYTES, IS_X86

CACHE_LINE_WORDS = CACHE_LINE_BYTES // 8
TASK_COUNT, COMPLETED_COUNT, FIRST_TASK = 0, CACHE_LINE_WORDS, 2 * CACHE_LINE_WORDS
IDLE, SHUTDOWN = 0, -1  # values of the task slot that are not the address of a phase
SPINS_BEFORE_YIELD = 64


@Operation
def run_phase(xp: VectorEmitter, /, task_slot: Index, phase_address: Index) -> None:
    """Run all tasks of a phase, on this thread and on any workers that are running."""
    phase = xp.as_pointer(phase_address, "int64")
    task_count = xp.load_scalar(phase + TASK_COUNT)
    _store_release(xp, phase + COMPLETED_COUNT, xp.as_index(0))
    for task in xp.range(task_count):
        _store_release(xp, phase + (FIRST_TASK + task * CACHE_LINE_WORDS), xp.as_index(0))
    _store_release(xp, xp.as_pointer(task_slot, "int64"), phase_address)
    _run_unclaimed_tasks(xp, phase, xp.as_index(0), xp.as_index(1), xp.scratch)
    spin_count = xp.create_variable(xp.as_index(0))
    for _ in xp.while_loop(lambda: _load_acquire(xp, phase + COMPLETED_COUNT) < task_count):
        spin_count.value = _spin_once(xp, spin_count.value)


def run_worker(
    xp: VectorEmitter, task_slot: Value, worker_index: Value, thread_count: Value, scratch: Value
) -> None:
    """Run tasks until the task slot holds `SHUTDOWN`."""
    mode = subnormals.enable_flush_to_zero(xp)
    phase, spin_count = xp.create_variable(xp.as_index(IDLE)), xp.create_variable(xp.as_index(0))
    for _ in xp.while_loop(lambda: phase.value > SHUTDOWN):
        with xp.if_then(phase.value > IDLE):
            words = xp.as_pointer(phase.value, "int64")
            _run_unclaimed_tasks(xp, words, worker_index, thread_count, scratch)
        spin_count.value = _spin_once(xp, spin_count.value)
        phase.value = _load_acquire(xp, xp.as_pointer(task_slot, "int64"))
    subnormals.set_float_mode(xp, mode)


def _run_unclaimed_tasks(
    xp: VectorEmitter, phase: Value, worker_index: Value, thread_count: Value, scratch: Value
) -> None:
    """Each thread starts at the same tasks in every step, since their data is in its cache."""
    task_count = xp.load_scalar(phase + TASK_COUNT)
    for offset in xp.range(task_count):
        task = worker_index * task_count / thread_count + offset
        task = xp.where(task < task_count, task, task - task_count)
        flag = phase + (FIRST_TASK + task * CACHE_LINE_WORDS)
        with xp.if_then(_load_acquire(xp, flag) < 1):
            was_claimed = Value(xp, xp.builder.atomic_rmw("xchg", flag.raw, INT64(1), "acq_rel"))
            with xp.if_then(was_claimed < 1):
                execute_program(xp, xp.load_scalar(flag + 1), scratch)
                xp.builder.atomic_rmw("add", (phase + COMPLETED_COUNT).raw, INT64(1), "release")


def _load_acquire(xp: VectorEmitter, pointer: Value) -> Value:
    return Value(xp, xp.builder.load_atomic(pointer.raw, "acquire", 8))


def _store_release(xp: VectorEmitter, pointer: Value, value: Value) -> None:
    xp.builder.store_atomic(value.raw, pointer.raw, "release", 8)


def _spin_once(xp: VectorEmitter, spin_count: Value) -> Value:
    """Pause, and yield to the scheduler in every `SPINS_BEFORE_YIELD`th call."""
    if IS_X86:
        xp.call("llvm.x86.sse2.pause", ir.VoidType())
    with xp.if_then(xp.equal(spin_count & (SPINS_BEFORE_YIELD - 1), SPINS_BEFORE_YIELD - 1)):
        xp.call("SwitchToThread" if sys.platform == "win32" else "sched_yield", INT32)
    return spin_count + 1
