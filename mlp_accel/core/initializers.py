"""Initial parameter values."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from mlp_accel.utils.checks import check_choice

if TYPE_CHECKING:  # the command line lists the schemes without importing NumPy
    from numpy import ndarray
    from numpy.random import RandomState

    from .blocks import ParameterShape
    from .spec import NetworkSpec, ParameterInfo


class Initializer(NamedTuple):
    """A scheme for dense layers."""

    draw_weights: Callable[[RandomState, int, int], ndarray]  # (random, fan_in, fan_out)
    bias: float = 0.0


def draw_glorot(random: RandomState, fan_in: int, fan_out: int) -> ndarray:
    bound = (6 / (fan_in + fan_out)) ** 0.5
    return random.uniform(-bound, bound, (fan_in, fan_out))


def draw_he(random: RandomState, fan_in: int, fan_out: int) -> ndarray:
    return random.normal(0, (2 / fan_in) ** 0.5, (fan_in, fan_out))


def draw_lecun(random: RandomState, fan_in: int, fan_out: int) -> ndarray:
    return random.normal(0, (1 / fan_in) ** 0.5, (fan_in, fan_out))


def draw_positive(random: RandomState, fan_in: int, fan_out: int) -> ndarray:
    """The scheme of the wine preset."""
    return random.uniform(0, (2 / (fan_in + fan_out)) ** 0.5, (fan_in, fan_out))


INITIALIZERS = {
    "glorot": Initializer(draw_glorot),
    "he": Initializer(draw_he),
    "lecun": Initializer(draw_lecun),
    "positive": Initializer(draw_positive, bias=1.0),
}


def draw_parameter(
    declared: ParameterShape | ParameterInfo, init: str, random: RandomState
) -> ndarray | float:
    """The initial values of one array, or the constant that fills it."""
    check_choice("init", init, INITIALIZERS)
    scale = declared.initial_scale
    match declared.initializer:
        case "weights":
            return INITIALIZERS[init].draw_weights(random, *declared.shape)
        case "biases":
            return INITIALIZERS[init].bias
        case "normal":
            return random.normal(0, scale, declared.shape)
        case "uniform":
            return random.uniform(-scale, scale, declared.shape)
    return scale


def initialize_parameters(spec: NetworkSpec, init: str, random: RandomState) -> ndarray:
    """A flat parameter vector, with the scheme `init` for the dense layers."""
    return spec.flatten_parameters([draw_parameter(info, init, random) for info in spec.parameters])
