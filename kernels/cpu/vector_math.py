"""Transcendental functions as polynomials on vectors, accurate to a few ULP."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from ..tracing import Value

if TYPE_CHECKING:
    from .emitter import VectorEmitter

INTEGER_DTYPES = {"float32": "int32", "float64": "int64"}
_EXP_TERMS = {"float32": 5, "float64": 11}
_LOG_TERMS = {"float32": 5, "float64": 11}
_TRIGONOMETRIC_TERMS = {"float32": 5, "float64": 9}
# They sum to pi. The leading parts have few bits, so their products with an integer are exact.
_PI_PARTS = {
    "float32": (3.140625, 0.0009675025939941406, 1.5099579909783764e-07),
    "float64": (3.1415926218032837, 3.178650942459171e-08, 1.2246467991473532e-16),
}
# erf(x) / x as a ratio of polynomials in x**2: a minimax fit with a relative error of 2e-8.
_ERF_RATIONAL = (
    (1.12837915, 0.190783147, 0.0527901942, 0.00377957925, 0.000284807811, 2.04197465e-06),
    (1.0, 0.502409882, 0.114257238, 0.0149973779, 0.0011652052, 3.80040732e-05),
)
_ERF_TERMS = 22  # in float64
_ERF_RATIONAL_LIMIT = 3.93  # above it, erf rounds to 1 in float32


def _evaluate_polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    total = x * coefficients[-1] + coefficients[-2]
    for coefficient in coefficients[-3::-1]:
        total = total * x + coefficient
    return total


def _economize(series: Sequence[float], domain: Sequence[float], term_count: int) -> list[float]:
    """A Taylor series, truncated in the Chebyshev basis of `domain`."""
    chebyshev = np.polynomial.Polynomial(series).convert(domain, np.polynomial.Chebyshev)
    return list(chebyshev.truncate(term_count).convert(kind=np.polynomial.Polynomial).coef)


@cache
def _compute_exp_coefficients(term_count: int) -> list[float]:
    """Of (2**r - 1) / r on [-1/2, 1/2]."""
    series = [math.log(2) ** k / math.factorial(k) for k in range(1, term_count + 8)]
    return _economize(series, [-0.5, 0.5], term_count)


def _reduce_exp_argument(xp: VectorEmitter, x: Value) -> tuple[Value, Value, Value]:
    """`power`, `r` and `slope`, where exp(x) = power * (1 + r * slope) and `power` is 2**n."""
    info = np.finfo(xp.dtype)
    bias = info.maxexp - 1
    # At the lower limit the exponent's bits are all zero, so the result is exactly 0.
    x = xp.minimum(xp.maximum(x, -bias * math.log(2)), bias * math.log(2))
    # Adding this rounds to an integer, and leaves the biased exponent in the low bits.
    rounding_constant = 1.5 * 2.0**info.nmant + bias
    rounded = xp.multiply_add(x, math.log2(math.e), rounding_constant)
    r = xp.multiply_add(x, math.log2(math.e), rounding_constant - rounded)
    power = xp.reinterpret(
        xp.reinterpret(rounded, INTEGER_DTYPES[xp.dtype]) << info.nmant, xp.dtype
    )
    return power, r, _evaluate_polynomial(r, _compute_exp_coefficients(_EXP_TERMS[xp.dtype]))


def exp(xp: VectorEmitter, x: Value) -> Value:
    power, r, slope = _reduce_exp_argument(xp, x)
    return power * (r * slope + 1)


def expm1(xp: VectorEmitter, x: Value) -> Value:
    power, r, slope = _reduce_exp_argument(xp, x)
    return power * (r * slope) + (power - 1)


def tanh(xp: VectorEmitter, x: Value) -> Value:
    numerator = expm1(xp, x + x)  # exp would cancel catastrophically near 0
    return numerator / (numerator + 2)


def _compute_log_near_one(xp: VectorEmitter, excess: Value) -> Value:
    """log(1 + excess) for 1 + excess between sqrt(1/2) and sqrt(2), by the series of artanh."""
    s = excess / (excess + 2)
    return s * _evaluate_polynomial(s * s, [2 / (2 * k + 1) for k in range(_LOG_TERMS[xp.dtype])])


def log(xp: VectorEmitter, x: Value) -> Value:
    info, integer = np.finfo(xp.dtype), INTEGER_DTYPES[xp.dtype]
    one, root_half = np.array([1, 0.5**0.5], xp.dtype).view(integer).tolist()
    # The offset makes the exponent step at sqrt(2), not at 2.
    bits = xp.reinterpret(x, integer) + (one - root_half)
    exponent = xp.convert(xp.convert(bits >> info.nmant, "int32"), xp.dtype) - (info.maxexp - 1)
    mantissa = xp.reinterpret((bits & (2**info.nmant - 1)) + root_half, xp.dtype)
    result = exponent * math.log(2) + _compute_log_near_one(xp, mantissa - 1)
    special = xp.where(xp.equal(x, 0), -math.inf, xp.where(x < 0, math.nan, x))
    return xp.where((x > 0) & (x < math.inf), result, special)


def log1p(xp: VectorEmitter, x: Value) -> Value:
    total = x + 1
    return log(xp, total) + (x - (total - 1)) / total  # corrects the rounding error of `total`


@cache
def _compute_trigonometric_coefficients(dtype: str, parity: int) -> list[float]:
    """In r**2, for r in [-1/2, 1/2]: of cos(pi r) for `parity` 0, and of sin(pi r) / r for 1."""
    powers = range(parity, 40, 2)
    series = [(-1) ** (power // 2) * math.pi**power / math.factorial(power) for power in powers]
    return _economize(series, [0, 0.25], _TRIGONOMETRIC_TERMS[dtype])


def _round_with_parity(xp: VectorEmitter, x: Value) -> tuple[Value, Value]:
    """The nearest integer, and an integer vector whose sign bit is set where that is odd."""
    info = np.finfo(xp.dtype)
    shifted = x + 1.5 * 2.0**info.nmant
    sign_bit = xp.reinterpret(shifted, INTEGER_DTYPES[xp.dtype]) << (info.bits - 1)
    return shifted - 1.5 * 2.0**info.nmant, sign_bit


def _flip_sign(xp: VectorEmitter, x: Value, sign_bit: Value) -> Value:
    return xp.reinterpret(xp.reinterpret(x, INTEGER_DTYPES[xp.dtype]) ^ sign_bit, xp.dtype)


def reduce_half_turns(xp: VectorEmitter, x: Value) -> tuple[Value, Value]:
    """The arguments of `compute_sinpi` and `compute_cospi` for the angle pi * x."""
    nearest, sign_bit = _round_with_parity(xp, x)
    return x - nearest, sign_bit


def compute_cospi(xp: VectorEmitter, r: Value, sign_bit: Value) -> Value:
    coefficients = _compute_trigonometric_coefficients(xp.dtype, 0)
    return _flip_sign(xp, _evaluate_polynomial(r * r, coefficients), sign_bit)


def compute_sinpi(xp: VectorEmitter, r: Value, sign_bit: Value) -> Value:
    coefficients = _compute_trigonometric_coefficients(xp.dtype, 1)
    return _flip_sign(xp, r, sign_bit) * _evaluate_polynomial(r * r, coefficients)


def _compute_shifted_sine(xp: VectorEmitter, x: Value, half_turns: float) -> Value:
    """sin(x + pi * half_turns), by Cody and Waite's reduction."""
    count, sign_bit = _round_with_parity(xp, x * (1 / math.pi) + half_turns)
    count -= half_turns
    for part in _PI_PARTS[xp.dtype]:
        x -= count * part
    # The limits apply only where the spacing of `x` is comparable to the period.
    return compute_sinpi(xp, xp.minimum(xp.maximum(x * (1 / math.pi), -0.6), 0.6), sign_bit)


def sin(xp: VectorEmitter, x: Value) -> Value:
    return _compute_shifted_sine(xp, x, 0)


def cos(xp: VectorEmitter, x: Value) -> Value:
    return _compute_shifted_sine(xp, x, 0.5)


@cache
def _compute_erf_coefficients() -> list[float]:
    """Of -log(erfc(x)) / x, in t = (3 x - 6) / (x + 6), which maps [0, 6] to [-1, 1]."""

    def compute_exponent(t: float) -> float:
        x = 6 * (t + 1) / (3 - t)
        return -(math.log1p(-math.erf(x)) if x < 1 else math.log(math.erfc(x))) / x

    # A direct cosine transform avoids the rounding errors of `Chebyshev.interpolate`.
    node_count, series = 256, []
    nodes = range(1, 2 * node_count, 2)  # in units of pi / (2 * node_count)

    def compute_cosine(units: int) -> float:
        folded = abs(units % (4 * node_count) - 2 * node_count)
        return math.sin((folded - node_count) * math.pi / (2 * node_count))

    values = [compute_exponent(compute_cosine(node)) for node in nodes]
    for degree in range(_ERF_TERMS):
        terms = (x * compute_cosine(degree * node) for x, node in zip(values, nodes, strict=True))
        series.append(math.fsum(terms) * (2 if degree else 1) / node_count)
    return list(np.polynomial.chebyshev.cheb2poly(series))


def erf(xp: VectorEmitter, x: Value) -> Value:
    integer_dtype = INTEGER_DTYPES[xp.dtype]
    sign_bit = xp.reinterpret(x, integer_dtype) & -(2 ** (np.finfo(xp.dtype).bits - 1))
    if xp.dtype == "float32":
        square = x * x
        numerator, denominator = (_evaluate_polynomial(square, each) for each in _ERF_RATIONAL)
        limit = _flip_sign(xp, xp.splat(1), sign_bit)
        return xp.where(square > _ERF_RATIONAL_LIMIT**2, limit, x * numerator / denominator)
    magnitude = xp.minimum(xp.abs(x), 6)
    exponent = _evaluate_polynomial(
        (3 * magnitude - 6) / (magnitude + 6), _compute_erf_coefficients()
    )
    return _flip_sign(xp, -expm1(xp, -magnitude * exponent), sign_bit)


FUNCTIONS: dict[str, Callable[[VectorEmitter, Value], Value]] = {
    function.__name__: function for function in (exp, expm1, tanh, log, log1p, sin, cos, erf)
}
