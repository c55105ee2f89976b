"""Evaluate a formula on symbolic values, so that each operation emits one instruction."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any


def _operator(symbol: str, reflected: bool = False) -> Callable[["Value", Any], "Value"]:
    def apply(self: "Value", other: Any) -> "Value":
        left, right = (other, self) if reflected else (self, other)
        return self.emitter.binary(symbol, left, right)

    return apply


class Value:
    """A value of the program being emitted; `raw` is the emitter's own handle for it."""

    def __init__(self, emitter: "Emitter", raw: Any) -> None:
        self.emitter = emitter
        self.raw = raw

    __add__, __radd__ = _operator("+"), _operator("+", reflected=True)
    __sub__, __rsub__ = _operator("-"), _operator("-", reflected=True)
    __mul__, __rmul__ = _operator("*"), _operator("*", reflected=True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", reflected=True)
    __lt__, __gt__ = _operator("<"), _operator("<", reflected=True)
    __xor__, __and__ = _operator("^"), _operator("&")
    __lshift__, __rshift__ = _operator("<<"), _operator(">>")

    def __neg__(self) -> "Value":
        return self * -1

    def __le__(self, other: "Operand") -> "Value":
        return self.emitter.where(self > other, 0, 1) > 0.5

    def __ge__(self, other: "Operand") -> "Value":
        return self.emitter.where(self < other, 0, 1) > 0.5

    def __abs__(self) -> "Value":
        return self.emitter.abs(self)

    def __pow__(self, exponent: int) -> "Value":
        if not isinstance(exponent, int) or exponent < 1:
            raise TypeError("an exponent must be a positive integer; use xp.sqrt, xp.exp or xp.log")
        return self if exponent == 1 else self ** (exponent - 1) * self

    def __bool__(self) -> bool:
        raise TypeError("a formula cannot branch on a value; use xp.where")


Operand = Value | float


class Emitter(ABC):
    """The `xp` of a traced formula. A Python number takes the type of the value beside it."""

    @abstractmethod
    def binary(self, symbol: str, left: Operand, right: Operand) -> Value: ...

    @abstractmethod
    def where(self, condition: Value, chosen: Operand, otherwise: Operand) -> Value: ...

    @abstractmethod
    def function(self, name: str, x: Value) -> Value:
        """One of the one-argument functions below."""

    def maximum(self, x: Operand, floor: Operand) -> Value:
        if not isinstance(x, Value):  # the symbolic operand goes first, so that its NaN propagates
            x, floor = floor, x
        return self.where(self.binary("<", x, floor), floor, x)

    def minimum(self, x: Operand, ceiling: Operand) -> Value:
        if not isinstance(x, Value):
            x, ceiling = ceiling, x
        return self.where(self.binary("<", ceiling, x), ceiling, x)

    def abs(self, x: Value) -> Value:
        return self.function("fabs", x)

    def sqrt(self, x: Value) -> Value:
        return self.function("sqrt", x)

    def exp(self, x: Value) -> Value:
        return self.function("exp", x)

    def expm1(self, x: Value) -> Value:
        return self.function("expm1", x)

    def log(self, x: Value) -> Value:
        return self.function("log", x)

    def log1p(self, x: Value) -> Value:
        return self.function("log1p", x)

    def tanh(self, x: Value) -> Value:
        return self.function("tanh", x)

    def sin(self, x: Value) -> Value:
        return self.function("sin", x)

    def cos(self, x: Value) -> Value:
        return self.function("cos", x)

    def erf(self, x: Value) -> Value:
        return self.function("erf", x)


class _ListingEmitter(Emitter):
    def __init__(self) -> None:
        self.lines: list[str] = []

    def binary(self, symbol: str, left: Operand, right: Operand) -> Value:
        return self.record(symbol, left, right)

    def where(self, condition: Value, chosen: Operand, otherwise: Operand) -> Value:
        return self.record("where", condition, chosen, otherwise)

    def function(self, name: str, x: Value) -> Value:
        return self.record(name, x)

    def record(self, operation: str, *operands: Operand) -> Value:
        names = [x.raw if isinstance(x, Value) else repr(float(x)) for x in operands]
        self.lines.append(" ".join([operation, *names]))
        return Value(self, f"%{len(self.lines)}")


def list_operations(formula: Callable[..., Any], argument_count: int) -> str:
    """The operations and constants of `formula(xp, *arguments)`, as a key for compiled code."""
    xp = _ListingEmitter()
    xp.record("return", formula(xp, *(xp.record("argument") for _ in range(argument_count))))
    return "\n".join(xp.lines)
