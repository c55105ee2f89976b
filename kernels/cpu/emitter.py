"""An embedded language over LLVM's generic vectors, in which operations are written.

Python runs while the code is emitted, so `for` over a Python range unrolls, whereas `for` over
`xp.range` emits a loop. Scalars are broadcast where they meet vectors.
"""

from collections.abc import Iterator, Sequence
from operator import add
from typing import Self

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from ..tracing import Operand, Value
from . import vector_math
from .control_flow import INT64, ControlFlowEmitter, Variable
from .target import UNIT

INT32 = ir.IntType(32)
_TYPES = {"float32": ir.FloatType(), "float64": ir.DoubleType(), "int32": INT32, "int64": INT64}
_FLOAT_INSTRUCTIONS = {"+": "fadd", "-": "fsub", "*": "fmul", "/": "fdiv"}
_INTEGER_INSTRUCTIONS = {
    "+": "add",
    "-": "sub",
    "*": "mul",
    "/": "sdiv",
    "^": "xor",
    "&": "and_",
    "<<": "shl",
    ">>": "lshr",
}


def _get_element_type(ir_type: ir.Type) -> ir.Type:
    return ir_type.element if isinstance(ir_type, ir.VectorType) else ir_type


def _is_float(ir_type: ir.Type) -> bool:
    return isinstance(_get_element_type(ir_type), ir.FloatType | ir.DoubleType)


class VectorEmitter(ControlFlowEmitter):
    scratch: Value  # the address of the current thread's scratch buffer

    def __init__(self, builder: ir.IRBuilder, dtype: str, width: int = 1) -> None:
        """A vector of this emitter occupies `width` registers."""
        self.builder, self.dtype = builder, dtype
        self.lane_count = UNIT.get_lane_count(dtype) * width
        self.float_type = _TYPES[dtype]
        self.vector_type = ir.VectorType(self.float_type, self.lane_count)

    # Arithmetic

    def binary(self, symbol: str, left: Operand, right: Operand) -> Value:
        builder = self.builder
        if isinstance(left, Value) and left.raw.type.is_pointer:
            return Value(self, builder.gep(left.raw, [self._as_type(right, INT64)]))
        if symbol not in ("&", "^"):
            left, right = self._convert_boolean(left), self._convert_boolean(right)
        a, b = self._match_types(left, right)
        if symbol == "*" and right == -1 and _is_float(a.type):
            return Value(self, builder.fneg(a))  # which LLVM can fold into a constant factor
        if symbol in ("<", "=="):
            if _is_float(a.type):
                return Value(self, builder.fcmp_ordered(symbol, a, b))
            compare = (
                builder.icmp_unsigned if _get_element_type(a.type) == INT32 else builder.icmp_signed
            )
            return Value(self, compare(symbol, a, b))
        if _is_float(a.type):
            instruction = getattr(builder, _FLOAT_INSTRUCTIONS[symbol])
            return Value(self, instruction(a, b, flags=["contract"]))
        return Value(self, getattr(builder, _INTEGER_INSTRUCTIONS[symbol])(a, b))

    def multiply_add(self, x: Value, factor: Operand, addend: Operand) -> Value:
        """Fused where the processor has FMA, even if the same product occurs elsewhere."""
        ir_type = x.raw.type
        operands = (self._as_type(each, ir_type) for each in (x, factor, addend))
        return self.call(f"llvm.fmuladd.{self._get_intrinsic_suffix(ir_type)}", ir_type, *operands)

    def equal(self, left: Operand, right: Operand) -> Value:
        return self.binary("==", left, right)

    def where(self, condition: Value, chosen: Operand, otherwise: Operand) -> Value:
        if isinstance(condition.raw.type, ir.VectorType):
            chosen = self.splat(chosen)
        return Value(
            self, self.builder.select(condition.raw, *self._match_types(chosen, otherwise))
        )

    def function(self, name: str, x: Value) -> Value:
        x = x if isinstance(x, Value) else self.splat(x)
        if name in vector_math.FUNCTIONS:  # LLVM would call the C library for each lane
            return vector_math.FUNCTIONS[name](self, x)
        return self.call(f"llvm.{name}.{self._get_intrinsic_suffix(x.raw.type)}", x.raw.type, x.raw)

    def call(self, name: str, return_type: ir.Type, *arguments: ir.Value) -> Value:
        ir_type = ir.FunctionType(return_type, [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(self.builder.module, ir_type, name)
        return Value(self, self.builder.call(function, arguments))

    # Types and lanes

    def as_index(self, number: Operand) -> Value:
        return Value(self, self._as_type(number, INT64))

    def splat(self, x: Operand) -> Value:
        element = _get_element_type(x.raw.type) if isinstance(x, Value) else self.float_type
        return Value(self, self._as_type(x, ir.VectorType(element, self.lane_count)))

    def convert(self, x: Value, dtype: str) -> Value:
        """A numeric conversion. Floats are truncated towards zero when `dtype` is an integer."""
        source, target = _get_element_type(x.raw.type), _TYPES[dtype]
        if source == target:
            return x
        if not _is_float(source):
            resize = self.builder.sext if target == INT64 else self.builder.trunc
            instruction = self.builder.sitofp if _is_float(target) else resize
        elif not _is_float(target):
            instruction = self.builder.fptosi
        else:
            instruction = self.builder.fpext if dtype == "float64" else self.builder.fptrunc
        return Value(self, instruction(x.raw, self._get_type_like(x, target)))

    def reinterpret(self, x: Value, dtype: str) -> Value:
        return Value(self, self.builder.bitcast(x.raw, self._get_type_like(x, _TYPES[dtype])))

    def get_lane_indices(self) -> Value:
        return Value(
            self, ir.Constant(ir.VectorType(INT32, self.lane_count), list(range(self.lane_count)))
        )

    def mask_first_lanes(self, count: Value) -> Value:
        """A mask of the first `count` lanes; `count` may be negative or exceed `lane_count`."""
        return self.get_lane_indices() < self.convert(self.maximum(count, 0), "int32")

    def pack_mask(self, mask: Value) -> Value:
        """An index whose bit i is lane i of `mask`."""
        bits = self.builder.bitcast(mask.raw, ir.IntType(self.lane_count))
        return Value(self, self.builder.zext(bits, INT64))

    def shuffle(self, a: Value, b: Value, lanes: Sequence[int]) -> Value:
        mask = ir.Constant(ir.VectorType(INT32, len(lanes)), list(lanes))
        return Value(self, self.builder.shuffle_vector(a.raw, b.raw, mask))

    def deinterleave(self, a: Value, b: Value, group: int, run: int = 1) -> tuple[Value, Value]:
        """Within each `group` of lanes: the even runs of `a` then `b`, and the odd runs."""
        evens = [
            source + start + first + lane
            for start in range(0, self.lane_count, group)
            for source in (0, self.lane_count)
            for first in range(0, group, 2 * run)
            for lane in range(run)
        ]
        return self.shuffle(a, b, evens), self.shuffle(a, b, [lane + run for lane in evens])

    def sum_lanes_of_each(self, vectors: Sequence[Value]) -> Value:
        """The horizontal sums of 1, 2 or 4 vectors, as a vector of that length."""
        result_count = len(vectors)
        while len(vectors) > 1:
            pairs = zip(vectors[::2], vectors[1::2], strict=True)
            vectors = [add(*self.deinterleave(a, b, result_count)) for a, b in pairs]
        x = vectors[0]
        while (count := x.raw.type.count) > result_count:
            x = self.shuffle(x, x, range(count // 2)) + self.shuffle(x, x, range(count // 2, count))
        return x

    def sum_lanes(self, x: Value) -> Value:
        return Value(self, self.builder.extract_element(self.sum_lanes_of_each([x]).raw, INT32(0)))

    # Memory

    def as_pointer(self, address: Value, dtype: str | None = None) -> Value:
        ir_type = _TYPES[dtype or self.dtype].as_pointer()
        return Value(self, self.builder.inttoptr(address.raw, ir_type))

    def as_address(self, pointer: Value) -> Value:
        return Value(self, self.builder.ptrtoint(pointer.raw, INT64))

    def make_opaque(self, x: Value) -> Value:
        """Keep an index or a pointer in a register, where LLVM would derive it at each use."""
        ir_type = ir.FunctionType(x.raw.type, [x.raw.type])
        return Value(self, self.builder.asm(ir_type, "", "=r,0", [x.raw], False))

    def load_scalar(self, pointer: Value) -> Value:
        return Value(self, self.builder.load(pointer.raw))

    def store_scalar(self, pointer: Value, x: Operand) -> None:
        self.builder.store(self._as_type(x, pointer.raw.type.pointee), pointer.raw)

    def load(self, pointer: Value, mask: Value | None = None) -> Value:
        """Load a vector. Lanes outside `mask` are zero, and their memory is not accessed."""
        address, size = self._cast_to_vector_pointer(pointer, self.vector_type)
        if mask is None:
            return Value(self, self.builder.load(address, align=size))
        name = f"llvm.masked.load.{self._get_intrinsic_suffix(self.vector_type)}.p0"
        return self.call(
            name, self.vector_type, address, INT32(size), mask.raw, self.vector_type(None)
        )

    def store(self, pointer: Value, x: Value, mask: Value | None = None) -> None:
        address, size = self._cast_to_vector_pointer(pointer, x.raw.type)
        if mask is None:
            self.builder.store(x.raw, address, align=size)
        else:
            name = f"llvm.masked.store.{self._get_intrinsic_suffix(self.vector_type)}.p0"
            self.call(name, ir.VoidType(), x.raw, address, INT32(size), mask.raw)

    def prefetch(self, pointer: Value) -> None:
        read_access, all_levels, data_cache = INT32(0), INT32(3), INT32(1)
        address = self.builder.bitcast(pointer.raw, cgutils.voidptr_t)
        self.call("llvm.prefetch.p0", ir.VoidType(), address, read_access, all_levels, data_cache)

    # Loops over vectors

    def create_variable(self, initial: Operand) -> Variable:
        """A Python number initializes a vector variable."""
        return Variable(self, initial if isinstance(initial, Value) else self.splat(initial))

    def range_with_mask(self, length: Value) -> Iterator[tuple[Value, Value | None]]:
        """The offset of each vector in `length` elements, with a mask for a partial last one."""
        full_length = length & -self.lane_count
        for offset in self.range(full_length, self.lane_count):
            yield offset, None
        with self.if_then(full_length < length):
            yield full_length, self.mask_first_lanes(length - full_length)

    def iterate_set_bits(self, bits: Value) -> Iterator[Value]:
        """Their indices, in increasing order."""
        remaining = self.create_variable(bits)
        for _ in self.while_loop(lambda: self.equal(remaining.value, 0) ^ 1):
            yield Value(self, self.builder.cttz(remaining.value.raw, cgutils.true_bit))
            remaining.value &= remaining.value - 1

    def range_interleaved(self, length: Value, width: int) -> Iterator[tuple[Self, Value]]:
        """An emitter and an offset for each step through `length` padded elements.

        Most steps cover `width` registers, whose interleaved instructions hide their latency.
        """
        wide = type(self)(self.builder, self.dtype, width)
        stop = (length + (self.lane_count - 1)) / wide.lane_count * wide.lane_count
        for offset in self.range(stop, wide.lane_count):
            yield wide, offset
        for offset in self.range(length, self.lane_count, start=stop):
            yield self, offset

    def _convert_boolean(self, x: Operand) -> Operand:
        """As in NumPy, the result of a comparison is 0 or 1 in arithmetic."""
        if isinstance(x, Value) and _get_element_type(x.raw.type) == ir.IntType(1):
            float_type = self._get_type_like(x, self.float_type)
            return Value(self, self.builder.uitofp(x.raw, float_type))
        return x

    def as_float_vector(self, x: Operand) -> Value:
        """A formula's result, which may be a constant or a comparison."""
        return self.splat(self._convert_boolean(x))

    def _match_types(self, left: Operand, right: Operand) -> tuple[ir.Value, ir.Value]:
        ir_types = [x.raw.type for x in (left, right) if isinstance(x, Value)]
        ir_type = next(
            (ir_type for ir_type in ir_types if isinstance(ir_type, ir.VectorType)), ir_types[0]
        )
        return self._as_type(left, ir_type), self._as_type(right, ir_type)

    def _as_type(self, x: Operand, ir_type: ir.Type) -> ir.Value:
        if not isinstance(x, Value):
            number = float(x) if _is_float(ir_type) else int(x)
            return ir.Constant(
                ir_type,
                [number] * ir_type.count if ir_type != _get_element_type(ir_type) else number,
            )
        if x.raw.type == ir_type:
            return x.raw
        single = Value(self, self.builder.insert_element(ir_type(None), x.raw, INT32(0)))
        return self.shuffle(single, single, [0] * ir_type.count).raw

    def _cast_to_vector_pointer(self, pointer: Value, ir_type: ir.Type) -> tuple[ir.Value, int]:
        address = self.builder.bitcast(pointer.raw, ir_type.as_pointer())
        return address, np.dtype(self.dtype).itemsize

    @staticmethod
    def _get_type_like(x: Value, element: ir.Type) -> ir.Type:
        ir_type = x.raw.type
        return (
            ir.VectorType(element, ir_type.count) if isinstance(ir_type, ir.VectorType) else element
        )

    @staticmethod
    def _get_intrinsic_suffix(ir_type: ir.Type) -> str:
        lanes = f"v{ir_type.count}" if isinstance(ir_type, ir.VectorType) else ""
        return lanes + _get_element_type(ir_type).intrinsic_name
