"""Variables, branches and loops of emitted code."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from ..tracing import Emitter, Operand, Value

INT64 = ir.IntType(64)


class Variable:
    """A mutable value, which LLVM promotes to a register."""

    def __init__(self, xp: "ControlFlowEmitter", initial: Value) -> None:
        self._xp = xp
        self._alloca = cgutils.alloca_once(xp.builder, initial.raw.type)
        self.value = initial

    @property
    def value(self) -> Value:
        return Value(self._xp, self._xp.builder.load(self._alloca))

    @value.setter
    def value(self, value: Value) -> None:
        self._xp.builder.store(value.raw, self._alloca)


class ControlFlowEmitter(Emitter):
    """The body of a Python `for` over one of its iterators is emitted inside the loop or case."""

    builder: ir.IRBuilder

    @abstractmethod
    def as_index(self, number: Operand) -> Value: ...

    def if_then(self, condition: Value) -> AbstractContextManager[Any]:
        return self.builder.if_then(condition.raw)

    def range(self, stop: Operand, step: Operand = 1, start: Operand = 0) -> Iterator[Value]:
        counter = Variable(self, self.as_index(start))
        for _ in self.while_loop(lambda: counter.value < stop):
            yield counter.value
            counter.value += step

    def while_loop(self, condition: Any) -> Iterator[None]:
        builder = self.builder
        test, body, end = (builder.append_basic_block() for _ in range(3))
        builder.branch(test)
        builder.position_at_end(test)
        builder.cbranch(condition().raw, body, end)
        builder.position_at_end(body)
        yield
        builder.branch(test).set_metadata("llvm.loop", self._create_loop_metadata())
        builder.position_at_end(end)

    def switch(self, selector: Value, cases: Iterable[int]) -> Iterator[int]:
        """Emit the caller's loop body once for each case; only the selected case runs."""
        builder = self.builder
        end = builder.append_basic_block()
        switch = builder.switch(selector.raw, end)
        for case in cases:
            block = builder.append_basic_block()
            switch.add_case(INT64(case), block)
            builder.position_at_end(block)
            yield case
            builder.branch(end)
        builder.position_at_end(end)

    def split_evenly(
        self, count: Value, max_size: int, part_count: Value | None = None
    ) -> Iterator[tuple[Value, int]]:
        """The start and constant size of near-equal parts; a small remainder would be slow."""
        if part_count is None:
            part_count = (count + (max_size - 1)) / max_size
        min_size = count / part_count
        larger_count = count - min_size * part_count
        start = Variable(self, self.as_index(0))
        for run in self.range(2):  # the larger parts, and then the others
            stop = self.where(run > 0, count, larger_count * (min_size + 1))
            for size in self.switch(min_size + 1 - run, range(1, max_size + 1)):
                for first in self.range(stop, size, start.value):
                    yield first, size
            start.value = stop

    def _create_loop_metadata(self) -> ir.MDValue:
        """Metadata that disables unrolling, which adds seconds of compile time and no speed."""
        module = self.builder.module
        hint = module.add_metadata(["llvm.loop.disable_nonforced"])
        loop = ir.MDValue(module, [], name=str(len(module.metadata)))
        loop.operands = (loop, hint)  # LLVM requires a self-reference first
        return loop
