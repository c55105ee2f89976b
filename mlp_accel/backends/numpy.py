"""The reference backend, which calls layer objects one after another."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

import numpy as np

from mlp_accel.core.data import Data, as_features, as_parameters, check_features
from mlp_accel.core.optimizer import Optimizer
from mlp_accel.core.spec import NetworkSpec
from mlp_accel.errors import InputError
from mlp_accel.kernels import formulas
from mlp_accel.nn.affine import Affine
from mlp_accel.nn.base import ParameterLayer, iterate_leaves, list_arrays
from mlp_accel.nn.building import build_layers, list_dropout_indices
from mlp_accel.nn.dropout import Dropout
from mlp_accel.nn.losses import Loss, NamedLoss
from mlp_accel.utils.arrays import Array, get_array_module, to_host

from .base import Backend, Engine, Predictor, StepBatch, StepResults

CHUNK_ROWS = 4096  # bounds the memory of a pass over a whole table


class _ArrayGradient(NamedTuple):
    """The gradient of `array[rows]`. `values` is None for a statistic."""

    values: Array | None
    rows: Any = ...


class NumpyEngine(Engine):
    """Trains the arrays of `layers` in place. `dropout_indices` has one for each `Dropout`."""

    def __init__(
        self,
        layers: Sequence[Any],
        loss: Loss,
        optimizer: Optimizer,
        dropout_indices: Sequence[int],
    ) -> None:
        self._layers, self._loss, self._optimizer = layers, loss, optimizer
        self._leaves = list(iterate_leaves(layers))
        dropouts = [layer for layer in self._leaves if isinstance(layer, Dropout)]
        self._dropouts = list(zip(dropouts, dropout_indices, strict=True))
        self._traits = [traits for layer in self._leaves for traits in _list_traits(layer)]
        arrays = list_arrays(layers)
        self._rate_scales = optimizer.get_rate_scales(len(arrays))
        self._moments = [
            [get_array_module(array).zeros_like(array) for array in arrays]
            for _ in range(optimizer.moment_count)
        ]
        self.parameter_count = sum(array.size for array in arrays)

    @classmethod
    def from_spec(cls, spec: NetworkSpec, optimizer: Optimizer) -> Self:
        layers = build_layers(
            spec, spec.split_parameters(np.zeros(spec.parameter_count, spec.dtype))
        )
        loss = NamedLoss(spec.loss.name, spec.loss.constants)
        return cls(layers, loss, optimizer, list_dropout_indices(spec))

    def train(self, data: Data, steps: StepBatch, validation: Data | None) -> StepResults:
        step_sums = np.zeros((len(steps.coefficients), 3))
        validation_sums, snapshots = [], []
        validation_steps, offsets = set(steps.validation_steps.tolist()), steps.batch_offsets
        with np.errstate(all="ignore"):  # the trainer reports divergence
            for index, (scale, rate, l2, decay) in enumerate(steps.coefficients.tolist()):
                step, rows = (
                    steps.first_step + index,
                    steps.row_indices[offsets[index] : offsets[index + 1]],
                )
                self._apply_group_lasso(step, rate)
                for dropout, layer_index in self._dropouts:
                    dropout._set_counters(steps.dropout_seed, step, layer_index)
                with self._keep_frozen_statistics():
                    loss, correct_count, weight = self._score(data, rows, True, steps.max_loss_term)
                self._backward(scale * weight)
                step_sums[index] = loss, correct_count, self._update(step, rate, l2, decay)
                if validation is not None and index + 1 in validation_steps:
                    with self._use_average():
                        validation_sums.append(self.evaluate(validation))
                        if steps.keep_snapshots:
                            snapshots.append(_flatten(list_arrays(self._leaves)))
        return StepResults(step_sums, np.reshape(validation_sums, (-1, 2)), snapshots.__getitem__)

    def evaluate(self, data: Data) -> tuple[float, float]:
        rows = data.row_indices
        sums = [self._score(data, rows[chunk], False) for chunk in iterate_chunks(len(data))]
        loss, correct_count, _ = np.sum(sums, axis=0).tolist()
        return loss, correct_count

    def compute_loss_and_gradient(self, data: Data) -> tuple[float, np.ndarray]:
        total_weight, total_loss = data.compute_total_weight(), 0.0
        totals = [get_array_module(array).zeros_like(array) for array in list_arrays(self._leaves)]
        for chunk in iterate_chunks(len(data)):
            loss, _, weight = self._score(data, data.row_indices[chunk], is_train=False)
            self._backward(weight / total_weight)
            total_loss += loss
            for total, gradient in zip(totals, self._list_gradients(), strict=True):
                if gradient.values is not None:
                    total[gradient.rows] += gradient.values
        return total_loss / total_weight, _flatten(totals)

    def get_state(self) -> np.ndarray:
        return np.stack(
            [_flatten(arrays) for arrays in (list_arrays(self._leaves), *self._moments)]
        )

    def set_state(self, state: Sequence[np.ndarray] | np.ndarray) -> None:
        for flat, arrays in zip(state, (list_arrays(self._leaves), *self._moments), strict=False):
            start = 0
            for array in arrays:
                values = flat[start : start + array.size].reshape(array.shape)
                array[...] = get_array_module(array).asarray(values)
                start += array.size

    def _score(
        self, data: Data, rows: np.ndarray, is_train: bool, max_term: float = np.inf
    ) -> tuple[float, float, float]:
        """The sums of the loss, the correct count and the sample weights over `rows`."""
        outputs = run_forward(self._layers, data.features[rows], is_train)
        xp, targets, weights = get_array_module(outputs), data.targets[rows], data.sample_weights
        weights = xp.ones(len(rows)) if weights is None else xp.asarray(weights[rows])
        total_weight = float(weights.sum(dtype=np.float64))
        loss = self._loss.forward(outputs, targets, weights, max_term) * total_weight
        return loss, float((self._is_correct(outputs, targets) * weights).sum()), total_weight

    def _is_correct(self, outputs: Array, targets: Array) -> Array:
        if targets.ndim == 1:
            return outputs.argmax(axis=1) == targets
        if getattr(self._loss, "name", None) == "sigmoid":
            return ((outputs > 0) == (targets > 0.5)).all(axis=1)
        if not self._loss.classifies:
            return 0
        if outputs.shape[1] == 1:  # a probability
            return ((outputs > 0.5) == (targets > 0.5))[:, 0]
        return outputs.argmax(axis=1) == targets.argmax(axis=1)

    def _backward(self, scale: float) -> None:
        grad = self._loss.backward(scale)
        first, *others = self._layers
        for layer in reversed(others):
            grad = layer.backward(grad)
        if type(first).backward is Affine.backward and "backward" not in vars(first):
            first.store_gradients(grad)
        else:
            first.backward(grad)

    def _list_gradients(self) -> list[_ArrayGradient]:
        gradients = []
        for layer in self._leaves:
            if hasattr(layer, "get_row_gradients"):
                rows, values = layer.get_row_gradients()
                gradients.append(_ArrayGradient(values, rows))
                continue
            params, grads = getattr(layer, "params", ()), getattr(layer, "grads", ())
            if [grad.shape for grad in grads] != [array.shape for array in params]:
                raise InputError(
                    f"after backward, the `grads` of {type(layer).__name__} must have the shapes "
                    "of its `params`"
                )
            gradients += map(_ArrayGradient, grads)
            gradients += [_ArrayGradient(None)] * (len(list_arrays([layer])) - len(params))
        return gradients

    def _update(self, step: int, rate: float, l2: float, decay: float) -> float:
        """Apply the optimizer, and return the sum of squared weights before the update."""
        optimizer, gradients = self._optimizer, self._list_gradients()
        rule, constants = formulas.UPDATE_RULES[optimizer.rule], optimizer.constants
        clip_factor, squared_weights = self._compute_clip_factor(gradients), 0.0
        for array, (grad, rows), (has_decay, kind), scale, *moments in zip(
            list_arrays(self._leaves), gradients, self._traits, self._rate_scales, *self._moments,
            strict=True,
        ):  # fmt: skip
            xp = get_array_module(array)
            if has_decay and kind == "dense":
                squared_weights += float(xp.vdot(array, array))
            if grad is not None:
                grad = grad if clip_factor == 1 else grad * clip_factor
                penalties = (l2, decay * scale) if has_decay else (0.0, 0.0)
                targets = [array, *moments[: rule.moments]]
                value, *old = (target[rows] for target in targets)
                new = formulas.update(
                    xp, rule, value, grad, old, constants, rate * scale, *penalties
                )
                for target, result in zip(targets, new, strict=True):
                    target[rows] = result
            if optimizer.ema_decay is not None:
                average, value = moments[-1], array[rows]
                if kind == "dense":
                    one_minus_decay = xp.asarray(1 - optimizer.ema_decay, array.dtype)
                    value = formulas.update_average(xp, average, value, one_minus_decay, step)
                average[rows] = value
        return squared_weights

    def _compute_clip_factor(self, gradients: Sequence[_ArrayGradient]) -> float:
        if self._optimizer.clip_norm is None:
            return 1.0
        squared_norm = sum(
            float((grad.astype(np.float64) ** 2).sum())
            for (grad, _), scale in zip(gradients, self._rate_scales, strict=True)
            if scale and grad is not None
        )
        return float(formulas.get_clip_factor(np, squared_norm, self._optimizer.clip_norm))

    def _apply_group_lasso(self, step: int, rate: float) -> None:
        strength = self._optimizer.group_lasso
        if strength and step and step % formulas.GROUP_LASSO_PERIOD == 0:
            for index, layer in enumerate(self._leaves):
                if isinstance(layer, Affine):
                    rate *= self._rate_scales[len(list_arrays(self._leaves[:index]))]
                    xp = get_array_module(layer.weights)
                    formulas.apply_group_lasso(xp, layer.weights, strength, rate)
                    return

    @contextmanager
    def _keep_frozen_statistics(self) -> Iterator[None]:
        entries = zip(list_arrays(self._leaves), self._traits, self._rate_scales, strict=True)
        saved = [
            (x, x.copy()) for x, (_, kind), scale in entries if kind == "statistic" and not scale
        ]
        yield
        for array, values in saved:
            array[...] = values

    @contextmanager
    def _use_average(self) -> Iterator[None]:
        if not self._optimizer.has_average:
            yield
            return
        parameters = _flatten(list_arrays(self._leaves))
        self.set_state([_flatten(self._moments[-1])])
        try:
            yield
        finally:
            self.set_state([parameters])


def run_forward(layers: Sequence[Any], x: Array, is_train: bool = False) -> Array:
    for layer in layers:
        x = layer.forward(x, is_train)
    return x


def predict_eagerly(layers: Sequence[Any], loss: Loss | None, features: Array) -> Array:
    """The loss's output function of the layers' outputs; without a loss, those outputs."""
    parts = [run_forward(layers, features[chunk]) for chunk in iterate_chunks(features.shape[0])]
    outputs = get_array_module(parts[0]).concatenate(parts)
    return outputs if loss is None else loss.output(outputs)


def iterate_chunks(row_count: int) -> Iterator[slice]:
    """At least one slice, so that no rows still give an array of the right width."""
    return (slice(start, start + CHUNK_ROWS) for start in range(0, max(row_count, 1), CHUNK_ROWS))


def _list_traits(layer: Any) -> list[tuple[bool, str]]:
    """`has_decay` and `kind` for each array. In a user's layer, matrices decay."""
    arrays = list_arrays([layer])
    declarations = layer.list_parameters() if isinstance(layer, ParameterLayer) else ()
    if len(declarations) == len(arrays):
        return [(declared.has_decay, declared.kind) for declared in declarations]
    return [(array.ndim > 1, "dense") for array in arrays]


def _flatten(arrays: Sequence[Array]) -> np.ndarray:
    return np.concatenate([to_host(array).ravel() for array in arrays])


class NumpyBackend(Backend):
    name = "numpy"

    def describe_device(self) -> str:
        return f"CPU, NumPy {np.__version__}"

    def create_engine(
        self, spec: NetworkSpec, optimizer: Optimizer, threads: int | None = None
    ) -> Engine:
        return NumpyEngine.from_spec(spec, optimizer)

    def create_predictor(self, spec: NetworkSpec, threads: int | None = None) -> Predictor:
        loss = NamedLoss(spec.loss.name, spec.loss.constants)

        def predict(parameters: Sequence[Array], features: Any, logits: bool = False) -> Array:
            layers = build_layers(spec, as_parameters(spec, parameters))
            features = to_host(as_features(features, spec.input_width, spec.dtype))
            check_features(spec, features)
            return predict_eagerly(layers, None if logits else loss, features)

        return predict
