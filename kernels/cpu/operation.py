"""Operations: vector routines that a program calls by address, with arguments fixed in advance.

An operation is written as `def name(xp, *variant, /, *arguments)`. Each variant, such as an
activation's name, is compiled on first use and cached on disk. A call stores its arguments as
int64 words in the program; their annotations select how they are encoded and decoded.
"""

import inspect
import struct
from collections.abc import Callable, Iterator
from functools import cache
from typing import Annotated, Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from ..tracing import Operand, Value
from .control_flow import INT64
from .emitter import VectorEmitter
from .fingerprint import trace_variant
from .jit_cache import compile_callback
from .runtime import BatchRows, RuntimeArguments

Index = Annotated[Value, "index"]
Pointer = Annotated[Value, "pointer"]  # to elements of the network's dtype
Float = Annotated[Value, "float"]  # a scalar of the network's dtype
Call = tuple[int, ...]  # its own length, the operation's address, then the argument words

# A program can run on any thread, so it addresses that thread's scratch buffer relative to this.
SCRATCH_ADDRESS = -(2**40)

_OPERATIONS: dict[str, "Operation"] = {}


class MatrixPointer(NamedTuple):
    """A matrix argument: contiguous lines, which start `stride` elements apart."""

    pointer: Value
    stride: Value

    def at(self, line: Operand, offset: Operand = 0) -> Value:
        return self.pointer + (self.stride * line + offset)


def _encode_argument(annotation: Any, value: Any) -> tuple[int, ...]:
    if annotation is MatrixPointer:
        return (0, 0) if value is None else (value.address, value.line_stride)
    if annotation is BatchRows:
        return tuple(value)
    if annotation is Float:
        return struct.unpack("q", struct.pack("d", value))
    return (value,)


def _decode_argument(xp: VectorEmitter, annotation: Any, words: Iterator[Value]) -> Any:
    word = next(words)
    if annotation is RuntimeArguments:
        return RuntimeArguments(xp, word)
    if annotation is BatchRows:
        return BatchRows(xp, word, next(words), next(words))
    if annotation is Float:
        return xp.convert(xp.reinterpret(word, "float64"), xp.dtype)
    if annotation is Index:
        return word
    pointer = xp.as_pointer(xp.where(word < 0, word - SCRATCH_ADDRESS + xp.scratch, word))
    return MatrixPointer(pointer, next(words)) if annotation is MatrixPointer else pointer


class Operation:
    """Decorates an operation's definition. Calling the result plans one call of it."""

    def __init__(self, body: Callable[..., None]) -> None:
        self._body = body
        parameters = inspect.signature(body).parameters.values()
        self._annotations = [p.annotation for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
        assert body.__name__ not in _OPERATIONS
        _OPERATIONS[body.__name__] = self

    def __call__(self, dtype: str, variant: tuple[str, ...], *arguments: Any) -> Call:
        words: list[int] = []
        for annotation, value in zip(self._annotations, arguments, strict=True):
            words += _encode_argument(annotation, value)
        address = _compile_variant(self._body.__name__, dtype, *variant).address
        return len(words) + 2, address, *words

    def emit_body(self, xp: VectorEmitter, variant: list[str], first_word: Value) -> None:
        words = (xp.load_scalar(first_word + index) for index in range(3 * len(self._annotations)))
        arguments = [_decode_argument(xp, annotation, words) for annotation in self._annotations]
        self._body(xp, *variant, *arguments)


@cache
def _compile_variant(*names: str) -> Any:
    key = "\n".join(names)  # Numba passes a string to an intrinsic as a literal, but no tuple

    def entry(words: int, scratch: int) -> None:
        _emit_operation(key, words, scratch)

    entry.__name__ = names[0]
    return compile_callback(entry, *map(trace_variant, names))


@intrinsic(prefer_literal=True)
def _emit_operation(typing_context: Any, key: Any, words: Any, scratch: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> None:
        name, dtype, *variant = key.literal_value.split("\n")
        xp = VectorEmitter(builder, dtype)
        xp.scratch = Value(xp, values[2])
        _OPERATIONS[name].emit_body(xp, variant, xp.as_pointer(Value(xp, values[1]), "int64"))

    return types.void(key, words, scratch), generate


def execute_program(xp: VectorEmitter, program: Value, scratch: Value) -> None:
    """Emit the interpreter, which makes each call of `program` up to a call length of 0."""
    function_type = ir.FunctionType(ir.VoidType(), [INT64, INT64]).as_pointer()
    call = xp.create_variable(program)
    for _ in xp.while_loop(lambda: xp.load_scalar(xp.as_pointer(call.value, "int64")) > 0):
        words = xp.as_pointer(call.value, "int64")
        function = xp.builder.inttoptr(xp.load_scalar(words + 1).raw, function_type)
        xp.builder.call(function, [(call.value + 16).raw, scratch.raw])
        call.value += xp.load_scalar(words) * 8


def inline_intrinsic(body: Callable[..., Value | None]) -> Any:
    """Let a `kernel` call `body(xp, *integers)`, by passing it a tuple of the integers."""

    def resolve_type(typing_context: Any, integers: Any) -> Any:
        def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> Any:
            xp = VectorEmitter(builder, "float64")
            words = [Value(xp, builder.extract_value(values[0], i)) for i in range(len(integers))]
            result = body(xp, *words)
            return INT64(0) if result is None else result.raw

        return types.int64(types.UniTuple(types.int64, len(integers))), generate

    return intrinsic(resolve_type)
