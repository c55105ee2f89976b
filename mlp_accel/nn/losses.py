"""Losses: `forward(x, target)` gives the mean over rows, and `backward()` its gradient in `x`."""

from abc import ABC, abstractmethod
from collections.abc import Iterable

import numpy as np

from mlp_accel.core.data import check_targets
from mlp_accel.core.loss import CLASSIFICATION_LOSSES, LossSpec
from mlp_accel.errors import InputError
from mlp_accel.kernels.formulas import LOSSES
from mlp_accel.serialization.pickling import VersionedState, export_class
from mlp_accel.utils.arrays import Array, get_array_module

from .activations import log_softmax
from .namespace import FormulaNamespace


@export_class
class Loss(VersionedState, ABC):
    """Base class of the losses. A subclass defines `terms` and `slopes`.

    Attributes
    ----------
    classifies : bool
        Whether accuracy is defined for this loss.
    """

    classifies: bool = False

    @abstractmethod
    def terms(self, x: Array, target: Array) -> Array:
        """Each output's term of the loss; a row's loss is their sum.

        Parameters
        ----------
        x, target : arrays of shape (rows, outputs)
            The last layer's outputs, and their targets.
        """

    @abstractmethod
    def slopes(self, x: Array, target: Array) -> Array:
        """The gradient of each row's loss in `x`.

        Parameters
        ----------
        x, target : arrays of shape (rows, outputs)
            The last layer's outputs, and their targets.
        """

    def output(self, x: Array) -> Array:
        """Map the last layer's outputs to predictions.

        Parameters
        ----------
        x : array of shape (rows, outputs)
            The last layer's outputs.
        """
        return x

    def forward(
        self, x: Array, target: Array, sample_weight: Array | None = None, max_term: float = np.inf
    ) -> float:
        """The mean loss over rows.

        Parameters
        ----------
        x : array of shape (rows, outputs)
            The last layer's outputs.
        target : array
            One row for each row of `x`, or a class index for each.
        sample_weight : array of shape (rows,), optional
            The weight of each row in the mean.
        max_term : float, default inf
            A cap on each term of the returned value. It does not affect the gradient.
        """
        xp = get_array_module(x)
        x = x if x.dtype.kind == "f" else x.astype(float)
        weights = xp.ones(len(x)) if sample_weight is None else xp.asarray(sample_weight)
        self._fractions = (weights / (float(weights.sum()) or 1)).astype(x.dtype)
        self._x, self._target = x, self._to_target_matrix(xp.asarray(target), x)
        terms = xp.minimum(self.terms(x, self._target), max_term)
        return float(terms.sum(axis=1) @ self._fractions)

    def backward(self, grad: float = 1.0) -> Array:
        """The gradient of the last `forward` call's result in its `x`.

        Parameters
        ----------
        grad : float, default 1.0
            A factor on the gradient.
        """
        return self.slopes(self._x, self._target) * (self._fractions * grad)[:, None]

    def _to_target_matrix(self, target: Array, x: Array) -> Array:
        if target.ndim == 1 and x.shape[1] > 1:
            target = target[:, None] == get_array_module(x).arange(x.shape[1])
            if not target.any(axis=1).all():
                raise InputError(f"class indices must be integers from 0 to {x.shape[1] - 1}")
        elif target.ndim == 1:
            target = target[:, None]
        if target.shape != x.shape:
            raise InputError(f"the outputs are {x.shape}, but the targets are {target.shape}")
        return target.astype(x.dtype, copy=False)


def _clip_probability(probability: Array) -> Array:
    # Low enough to change no useful value, high enough for its reciprocal to be summed.
    floor = np.finfo(probability.dtype).tiny ** 0.75
    return get_array_module(probability).maximum(probability, floor)


@export_class
class CrossEntropy(Loss):
    """The cross-entropy of probabilities, such as those of `Softmax`."""

    classifies = True

    def terms(self, x: Array, target: Array) -> Array:
        return -target * get_array_module(x).log(_clip_probability(x))

    def slopes(self, x: Array, target: Array) -> Array:
        return -target / _clip_probability(x)


@export_class
class BinaryCrossEntropy(CrossEntropy):
    """The log loss of probabilities, averaged over the outputs."""

    def terms(self, x: Array, target: Array) -> Array:
        return (super().terms(x, target) + super().terms(1 - x, 1 - target)) / x.shape[1]

    def slopes(self, x: Array, target: Array) -> Array:
        return (super().slopes(x, target) - super().slopes(1 - x, 1 - target)) / x.shape[1]


class _FormulaLoss(Loss):
    """An output function and its loss in one, which keeps both exact at extreme logits."""

    name: str  # a key of `formulas.LOSSES`
    constants: tuple[float, ...] = ()

    def to_spec(self) -> LossSpec:
        """The record that describes this loss to the fused engines."""
        return LossSpec(self.name, self.constants)

    def output(self, x: Array) -> Array:
        with np.errstate(over="ignore"):
            return LOSSES[self.name].output(
                FormulaNamespace(x), self._shift(x), *self._list_extras(x)
            )

    def terms(self, x: Array, target: Array) -> Array:
        formula = LOSSES[self.name].loss
        return formula(FormulaNamespace(x), self._shift(x), target, *self._list_extras(x))

    def slopes(self, x: Array, target: Array) -> Array:
        if gradient := LOSSES[self.name].gradient:
            return gradient(FormulaNamespace(x), x, target, *self._list_extras(x))
        return self.output(x) - target

    def _shift(self, x: Array) -> Array:
        return log_softmax(x) if self.name == "softmax" else x

    def _list_extras(self, x: Array) -> list[Array]:
        """The trailing arguments of the formulas: each output's constant, and its partner."""
        extra_count = LOSSES[self.name].extra_count
        if not extra_count:
            return []
        xp, constants = get_array_module(x), self.to_spec().constants
        if x.shape[1] % len(constants):
            raise InputError(f"the {self.name} loss requires {len(constants)} outputs a target")
        extras = [xp.asarray(constants * (x.shape[1] // len(constants)), x.dtype)]
        return extras if extra_count == 1 else [*extras, x[:, xp.arange(x.shape[1]) ^ 1]]

    def _to_target_matrix(self, target: Array, x: Array) -> Array:
        if self.name not in (*CLASSIFICATION_LOSSES, "squared_error"):
            target = target[:, None] if target.ndim == 1 else target
            if target.shape != x.shape:
                target = target.repeat(self.to_spec().outputs_per_target, axis=1)
            check_targets(self.name, target)
        return super()._to_target_matrix(target, x)


@export_class
class NamedLoss(_FormulaLoss):
    """A loss chosen by name.

    Parameters
    ----------
    name : str
        A built-in name such as "huber", or one given to `register_loss`.
    constants : tuple of float, default ()
        The delta of "huber", or the levels of "quantile".
    """

    def __init__(self, name: str, constants: Iterable[float] = ()) -> None:
        self.name, self.constants = name, LossSpec(name, tuple(constants)).constants
        self.classifies = name in CLASSIFICATION_LOSSES


@export_class
class SoftmaxCrossEntropy(_FormulaLoss):
    """The cross-entropy of the softmax of logits."""

    name = "softmax"
    classifies = True


@export_class
class SigmoidCrossEntropy(_FormulaLoss):
    """The log loss of logits, summed over the outputs: binary, one-vs-all or multi-label."""

    name = "sigmoid"
    classifies = True


@export_class
class SquaredError(_FormulaLoss):
    """Half the squared error, summed over the outputs."""

    name = "squared_error"


@export_class
class AbsoluteError(_FormulaLoss):
    """The absolute error, summed over the outputs. Its minimizer is the median."""

    name = "absolute_error"


@export_class
class PoissonLoss(_FormulaLoss):
    """Half the Poisson deviance; `x` is the logarithm of the predicted rate."""

    name = "poisson"


@export_class
class GammaLoss(_FormulaLoss):
    """Half the gamma deviance of positive targets; `x` is the logarithm of the predicted mean."""

    name = "gamma"


@export_class
class GaussianLoss(_FormulaLoss):
    """The negative log-likelihood of a normal distribution, without its constant term.

    Each target has two consecutive outputs: the mean, and the logarithm of the variance.
    Predictions are the mean and the variance.
    """

    name = "gaussian"


@export_class
class HuberLoss(_FormulaLoss):
    """Half the squared error near the target and linear beyond, summed over the outputs.

    Parameters
    ----------
    delta : float, default 1.0
        The absolute error at which the loss becomes linear.
    """

    name = "huber"

    def __init__(self, delta: float = 1.0) -> None:
        self.constants = LossSpec(self.name, (delta,)).constants


@export_class
class QuantileLoss(_FormulaLoss):
    """The pinball loss, summed over the outputs.

    Parameters
    ----------
    quantiles : float or sequence of float, default 0.5
        The levels, each between 0 and 1. Each target has one consecutive output for each level.
    """

    name = "quantile"

    def __init__(self, quantiles: float | Iterable[float] = 0.5) -> None:
        levels = tuple(quantiles) if isinstance(quantiles, Iterable) else (quantiles,)
        self.constants = LossSpec(self.name, levels).constants


FUSED_LOSS_TYPES = (
    NamedLoss, SoftmaxCrossEntropy, SigmoidCrossEntropy, SquaredError, AbsoluteError, PoissonLoss,
    GammaLoss, GaussianLoss, HuberLoss, QuantileLoss,
)  # fmt: skip
