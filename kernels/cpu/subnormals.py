"""Flush-to-zero mode. Decaying moments become subnormal, which can be a hundred times slower.

Kernels enable the mode while they run, and then restore the thread's floating-point mode.
"""

from llvmlite import ir
from numba.core import cgutils

from ..tracing import Value
from .control_flow import INT64
from .emitter import INT32, VectorEmitter
from .target import IS_ARM, IS_X86

_FLUSH_BITS = 0x8040 if IS_X86 else 1 << 24  # MXCSR's FTZ and DAZ; FPCR's FZ


def enable_flush_to_zero(xp: VectorEmitter) -> Value:
    """Returns the previous mode."""
    mode = xp.as_index(0)
    if IS_X86:
        pointer = cgutils.alloca_once(xp.builder, INT32)
        _call_with_pointer(xp, "llvm.x86.sse.stmxcsr", pointer)
        mode = xp.convert(xp.load_scalar(Value(xp, pointer)), "int64")
    elif IS_ARM:
        mode = xp.call("llvm.aarch64.get.fpcr", INT64)
    set_float_mode(xp, (mode & ~_FLUSH_BITS) + _FLUSH_BITS)
    return mode


def set_float_mode(xp: VectorEmitter, mode: Value) -> None:
    if IS_X86:
        pointer = cgutils.alloca_once_value(xp.builder, xp.convert(mode, "int32").raw)
        _call_with_pointer(xp, "llvm.x86.sse.ldmxcsr", pointer)
    elif IS_ARM:
        xp.call("llvm.aarch64.set.fpcr", ir.VoidType(), mode.raw)


def _call_with_pointer(xp: VectorEmitter, name: str, pointer: ir.Value) -> None:
    xp.call(name, ir.VoidType(), xp.builder.bitcast(pointer, cgutils.voidptr_t))
