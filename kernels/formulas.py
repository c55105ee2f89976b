"""Element-wise formulas, written once for every backend.

`xp` is an array namespace or a `tracing.Emitter`, so a formula uses only operators and the
emitter's functions, and never branches on a value. Comparisons are ordered so that NaN propagates.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

LEAKY_SLOPE = 0.01
SELU_SCALE = 1.0507009873554805
SELU_FLOOR = -SELU_SCALE * 1.6732632423543772
GELU_TANH_SCALE = 2 * math.sqrt(2 / math.pi)  # doubled, since (1 + tanh(u)) / 2 = sigmoid(2 u)
GELU_TANH_CUBIC = 0.044715
MISH_LINEAR_ABOVE = 20.0  # where tanh(softplus(z)) is 1 in float64
# exp(30) exceeds any count, and its square, which Adam computes, still fits float32.
MAX_LOG_RATE = 30.0
MIN_LOG_VARIANCE = -20.0
GROUP_LASSO_PERIOD = 16  # steps


class ActivationFormula(NamedTuple):
    forward: Callable[[Any, Any], Any]  # (xp, z)
    backward: Callable[[Any, Any, Any], Any]  # (xp, saved, grad) -> the gradient in z
    saves_input: bool = False  # whether `saved` is the input z; otherwise it is the output


def identity(xp: Any, z: Any) -> Any:
    return z


def sigmoid(xp: Any, z: Any) -> Any:
    return 1 / (1 + xp.exp(-z))


def selu(xp: Any, z: Any) -> Any:
    return xp.where(z < 0, -SELU_FLOOR * xp.expm1(z), SELU_SCALE * z)


def softplus(xp: Any, z: Any) -> Any:
    return xp.maximum(z, 0) + xp.log1p(xp.exp(-xp.abs(z)))


def normal_cdf(xp: Any, z: Any) -> Any:
    return 0.5 + 0.5 * xp.erf(z * math.sqrt(0.5))


def gelu_backward(xp: Any, z: Any, grad: Any) -> Any:
    return grad * (normal_cdf(xp, z) + z * xp.exp(-0.5 * z * z) * (1 / math.sqrt(2 * math.pi)))


def gelu_tanh_gate(xp: Any, z: Any) -> Any:
    return sigmoid(xp, z * (GELU_TANH_SCALE + GELU_TANH_SCALE * GELU_TANH_CUBIC * (z * z)))


def gelu_tanh_backward(xp: Any, z: Any, grad: Any) -> Any:
    gate = gelu_tanh_gate(xp, z)
    slope = GELU_TANH_SCALE + 3 * GELU_TANH_SCALE * GELU_TANH_CUBIC * (z * z)
    return grad * (gate + z * (gate - gate * gate) * slope)


def silu_backward(xp: Any, z: Any, grad: Any) -> Any:
    gate = sigmoid(xp, z)
    return grad * (gate + z * (gate - gate * gate))


def mish(xp: Any, z: Any) -> Any:
    """z * tanh(softplus(z)), with one exponential."""
    power = xp.exp(xp.minimum(z, MISH_LINEAR_ABOVE))
    numerator = power * (power + 2)
    return z * (numerator / (numerator + 2))


def mish_backward(xp: Any, z: Any, grad: Any) -> Any:
    z = xp.minimum(z, MISH_LINEAR_ABOVE)
    power = xp.exp(z)
    numerator = power * (power + 2)
    reciprocal = 1 / (numerator + 2)
    return grad * (reciprocal * (numerator + 4 * z * (power * (power + 1) * reciprocal)))


def prelu(xp: Any, z: Any, slope: Any) -> Any:
    return xp.where(z < 0, slope * z, z)


def prelu_backward(xp: Any, z: Any, grad: Any, slope: Any) -> tuple[Any, Any]:
    """The gradient in `z`, and this element's term of the gradient in `slope`."""
    return xp.where(z > 0, grad, slope * grad), xp.minimum(z, 0) * grad


ACTIVATIONS = {
    "identity": ActivationFormula(identity, lambda xp, a, grad: grad),
    "sigmoid": ActivationFormula(sigmoid, lambda xp, a, grad: grad * (a - a * a)),
    "tanh": ActivationFormula(lambda xp, z: xp.tanh(z), lambda xp, a, grad: grad * (1 - a * a)),
    "relu": ActivationFormula(
        lambda xp, z: xp.maximum(z, 0), lambda xp, a, grad: xp.where(a > 0, grad, 0)
    ),
    "leaky_relu": ActivationFormula(
        lambda xp, z: prelu(xp, z, LEAKY_SLOPE),
        lambda xp, a, grad: xp.where(a > 0, grad, LEAKY_SLOPE * grad),
    ),
    "selu": ActivationFormula(
        selu, lambda xp, a, grad: grad * xp.where(a > 0, SELU_SCALE, a - SELU_FLOOR)
    ),
    "elu": ActivationFormula(
        lambda xp, z: xp.where(z < 0, xp.expm1(z), z),
        lambda xp, a, grad: xp.where(a > 0, grad, grad * (a + 1)),
    ),
    "softplus": ActivationFormula(softplus, lambda xp, a, grad: -grad * xp.expm1(-a)),
    "gelu": ActivationFormula(lambda xp, z: z * normal_cdf(xp, z), gelu_backward, True),
    "gelu_tanh": ActivationFormula(
        lambda xp, z: z * gelu_tanh_gate(xp, z), gelu_tanh_backward, True
    ),
    "silu": ActivationFormula(lambda xp, z: z * sigmoid(xp, z), silu_backward, True),
    "mish": ActivationFormula(mish, mish_backward, True),
    "sine": ActivationFormula(lambda xp, z: xp.sin(z), lambda xp, z, grad: grad * xp.cos(z), True),
}


class LossFormula(NamedTuple):
    """An output function and its loss, for one output `z` of one row.

    Each function takes `extra_count` trailing arguments: first the output's constant (see
    `LossSpec.constants`), then the `z` of its partner, the output whose index differs in bit 0.
    """

    output: Callable[..., Any]  # (xp, z, *extra)
    loss: Callable[..., Any]  # (xp, z, target, *extra); a row's loss sums its outputs' terms
    gradient: Callable[..., Any] | None = None  # as `loss`, in z; None is output - target
    extra_count: int = 0


def log_loss(xp: Any, z: Any, target: Any) -> Any:
    return xp.maximum(z, 0) - z * target + xp.log1p(xp.exp(-xp.abs(z)))


def capped_exp(xp: Any, z: Any) -> Any:
    return xp.exp(xp.minimum(z, MAX_LOG_RATE))


def half_poisson_deviance(xp: Any, z: Any, target: Any) -> Any:
    log_target = xp.log(xp.where(target > 0, target, 1))
    return capped_exp(xp, z) - target + target * (log_target - xp.minimum(z, MAX_LOG_RATE))


def half_gamma_deviance(xp: Any, z: Any, target: Any) -> Any:
    log_ratio = xp.log(target) - z
    return capped_exp(xp, log_ratio) - 1 - xp.minimum(log_ratio, MAX_LOG_RATE)


def gamma_gradient(xp: Any, z: Any, target: Any) -> Any:
    return 1 - capped_exp(xp, xp.log(target) - z)


def clip(xp: Any, value: Any, bound: Any) -> Any:
    return xp.minimum(xp.maximum(value, -bound), bound)


def huber_loss(xp: Any, z: Any, target: Any, delta: Any) -> Any:
    slope = clip(xp, z - target, delta)
    return slope * (z - target - 0.5 * slope)


def pinball_gradient(xp: Any, z: Any, target: Any, quantile: Any) -> Any:
    error = z - target
    return xp.where(error > 0, 1 - quantile, xp.where(error < 0, -quantile, error))


def sign(xp: Any, value: Any) -> Any:
    return xp.where(value > 0, 1, xp.where(value < 0, -1, value))


# The Gaussian loss has two outputs for a target: the mean (role 0), then the log variance (role 1).
def gaussian_output(xp: Any, z: Any, role: Any, partner: Any) -> Any:
    return xp.where(role > 0.5, capped_exp(xp, xp.maximum(z, MIN_LOG_VARIANCE)), z)


def gaussian_loss(xp: Any, z: Any, target: Any, role: Any, partner: Any) -> Any:
    inverse_variance = xp.exp(-xp.maximum(partner, MIN_LOG_VARIANCE))
    squared_error = (z - target) * (z - target)
    return 0.5 * xp.where(
        role > 0.5, xp.maximum(z, MIN_LOG_VARIANCE), squared_error * inverse_variance
    )


def gaussian_gradient(xp: Any, z: Any, target: Any, role: Any, partner: Any) -> Any:
    error = xp.where(role > 0.5, partner, z) - target
    log_variance = xp.where(role > 0.5, z, partner)
    scaled_error = error * xp.exp(-xp.maximum(log_variance, MIN_LOG_VARIANCE))
    variance_gradient = 0.5 - 0.5 * error * scaled_error
    # At the floor, only a gradient that raises the variance passes.
    variance_gradient = xp.where(
        z < MIN_LOG_VARIANCE, xp.minimum(variance_gradient, 0), variance_gradient
    )
    return xp.where(role > 0.5, variance_gradient, scaled_error)


LOSSES = {
    # Softmax is not element-wise: its `z` is the logit minus the row's log-sum-exp.
    "softmax": LossFormula(lambda xp, z: xp.exp(z), lambda xp, z, target: -z * target),
    "sigmoid": LossFormula(sigmoid, log_loss),
    "squared_error": LossFormula(identity, lambda xp, z, target: 0.5 * (z - target) * (z - target)),
    "poisson": LossFormula(capped_exp, half_poisson_deviance),
    "gamma": LossFormula(capped_exp, half_gamma_deviance, gamma_gradient),
    "absolute_error": LossFormula(
        identity,
        lambda xp, z, target: xp.abs(z - target),
        lambda xp, z, target: sign(xp, z - target),
    ),
    "huber": LossFormula(
        lambda xp, z, delta: z,
        huber_loss,
        lambda xp, z, target, delta: clip(xp, z - target, delta),
        extra_count=1,
    ),
    "quantile": LossFormula(
        lambda xp, z, quantile: z,
        lambda xp, z, target, quantile: (z - target) * pinball_gradient(xp, z, target, quantile),
        pinball_gradient,
        extra_count=1,
    ),
    "gaussian": LossFormula(gaussian_output, gaussian_loss, gaussian_gradient, extra_count=2),
}


class UpdateRule(NamedTuple):
    """`step(xp, grad, rate, *moments, *constants)` gives the change and the new moments."""

    step: Callable[..., tuple[Any, ...]]
    moments: int
    constants: int


def sgd(xp: Any, grad: Any, rate: Any) -> tuple[Any, ...]:
    return (-rate * grad,)


def sgd_momentum(xp: Any, grad: Any, rate: Any, velocity: Any, momentum: Any) -> tuple[Any, ...]:
    velocity = momentum * velocity - rate * grad
    return velocity, velocity


def nesterov(xp: Any, grad: Any, rate: Any, velocity: Any, momentum: Any) -> tuple[Any, ...]:
    _, velocity = sgd_momentum(xp, grad, rate, velocity, momentum)
    return momentum * velocity - rate * grad, velocity


# The rules take 1 - beta, because float32 represents 0.001 far more precisely than 0.999.
def rmsprop(
    xp: Any, grad: Any, rate: Any, exp_avg_sq: Any, one_minus_beta2: Any, epsilon: Any
) -> tuple[Any, ...]:
    exp_avg_sq = exp_avg_sq + one_minus_beta2 * (grad * grad - exp_avg_sq)
    return -rate * grad / (xp.sqrt(exp_avg_sq) + epsilon), exp_avg_sq


def adam(
    xp: Any,
    grad: Any,
    rate: Any,
    exp_avg: Any,
    exp_avg_sq: Any,
    one_minus_beta1: Any,
    one_minus_beta2: Any,
    epsilon: Any,
) -> tuple[Any, ...]:
    """The bias correction is already in `rate`."""
    exp_avg = exp_avg + one_minus_beta1 * (grad - exp_avg)
    exp_avg_sq = exp_avg_sq + one_minus_beta2 * (grad * grad - exp_avg_sq)
    return -rate * exp_avg / (xp.sqrt(exp_avg_sq) + epsilon), exp_avg, exp_avg_sq


UPDATE_RULES = {
    "sgd": UpdateRule(sgd, moments=0, constants=0),
    "momentum": UpdateRule(sgd_momentum, moments=1, constants=1),
    "nesterov": UpdateRule(nesterov, moments=1, constants=1),
    "rmsprop": UpdateRule(rmsprop, moments=1, constants=2),
    "adam": UpdateRule(adam, moments=2, constants=3),
}


def update(
    xp: Any,
    rule: UpdateRule,
    value: Any,
    grad: Any,
    moments: Sequence[Any],
    constants: Sequence[Any],
    rate: Any,
    l2: Any,
    decay: Any,
) -> tuple[Any, ...]:
    """The new parameter and moments. Biases pass zero for `l2` and `decay`."""
    change, *moments = rule.step(xp, grad + l2 * value, rate, *moments, *constants)
    return value + (change - decay * value), *moments


def update_average(xp: Any, average: Any, value: Any, one_minus_decay: Any, step: Any) -> Any:
    """The moving average of a parameter after update `step` (from 0, as a real number).

    The decay starts low, so that a short run does not keep the initial values.
    """
    return average + xp.maximum(9 / (step + 10), one_minus_decay) * (value - average)


def get_clip_factor(xp: Any, squared_norm: Any, clip_norm: Any) -> Any:
    """The factor on a gradient whose squared global norm is `squared_norm`, as in PyTorch."""
    return xp.minimum(clip_norm / (xp.sqrt(squared_norm) + 1e-6), 1)


def round_to_bfloat16(bits: Any) -> Any:
    """Round the uint32 bits of a float32 to nearest even; the low 16 bits of the result are 0."""
    return ((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16) << 16


def apply_group_lasso(xp: Any, weights: Any, strength: float, rate: float) -> None:
    """The proximal step, in place, that shrinks each row of `weights` towards zero as a group.

    An engine applies it to the first dense layer before each step whose index is a positive
    multiple of `GROUP_LASSO_PERIOD`, with that step's `rate`.
    """
    root_mean_squares = xp.sqrt(xp.mean(weights * weights, axis=1, keepdims=True))
    weights *= xp.fmax(1 - strength * GROUP_LASSO_PERIOD * rate / root_mean_squares, 0)


def mix_bits(bits: Any) -> Any:
    """A bijection of uint32 in which every input bit affects every output bit."""
    bits = (bits ^ (bits >> 16)) * 0x85EBCA6B
    bits = (bits ^ (bits >> 13)) * 0xC2B2AE35
    return bits ^ (bits >> 16)


def dropout_key(seed: Any, step: Any, layer: Any, position: Any) -> Any:
    """The uint32 key of the row at `position` in a batch, for the input of one layer."""
    return mix_bits(mix_bits(mix_bits(mix_bits(seed) + layer) + step) + position)


def dropout(xp: Any, value: Any, key: Any, unit: Any, threshold: Any, scale: Any) -> Any:
    """Serves both passes. Masks are a hash of counters, so every backend draws the same."""
    return xp.where(mix_bits(key + unit * 0x9E3779B9) < threshold, 0, value * scale)


def get_dropout_constants(rate: float) -> tuple[int, float]:
    """The `threshold` and `scale` of `dropout`."""
    return int(rate * 2**32), 1 / (1 - rate)
