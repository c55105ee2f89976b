"""Training a list of layer objects."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from mlp_accel.backends.base import Backend, Engine
from mlp_accel.backends.numpy import NumpyEngine, predict_eagerly
from mlp_accel.backends.registry import JobSize, resolve_backend_name, select_backend
from mlp_accel.core.data import Data
from mlp_accel.core.optimizer import Optimizer
from mlp_accel.core.precision import Precision
from mlp_accel.core.spec import NetworkSpec
from mlp_accel.errors import BackendError, DivergenceError, InputError
from mlp_accel.serialization.pickling import VersionedState, export_class
from mlp_accel.training.config import Stopping, TrainingConfig
from mlp_accel.training.factory import create_trainer
from mlp_accel.training.history import History
from mlp_accel.training.trainer import Trainer
from mlp_accel.utils.arrays import Array, is_sparse, to_host
from mlp_accel.utils.checks import suggest_keywords
from mlp_accel.utils.extras import import_extra
from mlp_accel.utils.files import FilePath

from .base import list_arrays
from .jacobian import compute_layer_jacobian, squeeze_jacobian
from .losses import Loss
from .lowered_network import LoweredNetwork
from .lowering import LayerStack, infer_input_width, infer_output_width, list_dropout_indices
from .sklearn_conversion import convert_from_sklearn
from .validation import check_layers, check_trainable, check_undeclared_parameters, get_rate_scales

if TYPE_CHECKING:
    from mlp_accel.tabular.model import Model

STATELESS_OPTIMIZER = Optimizer("sgd")  # for engines that do not train


@export_class
class Network(VersionedState):
    """Layers that end with a loss. The weights stay in the layers, before and after training.

    Parameters
    ----------
    layers : iterable
        Layer objects, and then a `Loss`.
    backend : {"auto", "numpy", "numba", "cupy"}, optional
        By default the value of MLP_ACCEL_BACKEND, or else "auto".
    dtype : {"float32", "float64"}, optional
        The type of the arithmetic. By default that of the first parameters, or "float32" with a
        reduced `precision`.
    threads : int, optional
        The most CPU threads to use. By default every core that BLAS may use.
    precision : {"float32", "tf32", "bfloat16"}, default "float32"
        The format of the operands of matrix products. "float32" keeps every bit of `dtype`.

    Attributes
    ----------
    backend_used : str or None
        The backend of the last call.
    """

    precision = "float32"
    _lowered: LoweredNetwork | None = None

    @suggest_keywords
    def __init__(
        self,
        layers: Iterable[Any],
        backend: str | None = None,
        dtype: str | None = None,
        threads: int | None = None,
        precision: str = "float32",
    ) -> None:
        self.layers = list(layers)
        check_layers(self.layers)
        self.backend, self.threads = resolve_backend_name(backend), threads
        default_dtype = list_arrays(self.layers)[0].dtype if precision == "float32" else "float32"
        self.dtype = getattr(dtype, "__name__", str(dtype or default_dtype))
        self.precision = precision
        Precision.from_names(self.dtype, precision)
        self.backend_used: str | None = None

    @classmethod
    def from_torch(cls, module: Any, loss: Loss | None = None, **settings: Any) -> Self:
        """Copy a `torch.nn.Sequential`, or raise an error that names a layer with no equivalent.

        Parameters
        ----------
        module : torch.nn.Module
            The layers to copy.
        loss : Loss, optional
            By default the cross-entropy after a final Softmax or Sigmoid, and otherwise
            `SquaredError`, so that `predict` equals the module's output.
        **settings
            The keywords of `Network`.
        """
        import_extra("torch", "torch")
        from .torch_conversion import convert_from_torch

        return cls(convert_from_torch(module, loss), **settings)

    @classmethod
    def from_sklearn(cls, estimator: Any, **settings: Any) -> Self:
        """Copy a fitted `MLPClassifier` or `MLPRegressor`.

        A classifier's outputs are the probabilities of its `classes_`; with two classes, the
        probability of the second.

        Parameters
        ----------
        estimator : estimator
            scikit-learn's MLP, or this library's with plain dense layers.
        **settings
            The keywords of `Network`.
        """
        return cls(convert_from_sklearn(estimator), **settings)

    def to_torch(self) -> Any:
        """Copy the layers, without the loss, to a `torch.nn.Sequential` in evaluation mode."""
        import_extra("torch", "torch")
        from .torch_conversion import convert_to_torch

        check_layers(self.layers)
        return convert_to_torch(self.layers[:-1], self.dtype)

    @suggest_keywords
    def fit(
        self,
        features: Any,
        targets: Any,
        *,
        epochs: int | None = None,
        iterations: int | None = None,
        batch_size: int | None = 32,
        optimizer: str | Optimizer = Optimizer.name,
        learning_rate: float = TrainingConfig.learning_rate,
        layer_learning_rates: Mapping[Any, float] | None = None,
        schedule: str | Callable[[int], float] = "constant",
        warmup: float = 0,
        l2: float = TrainingConfig.l2,
        weight_decay: float | None = None,
        clip_norm: float | None = None,
        ema_decay: float | None = None,
        sample_weight: Any = None,
        validation: tuple[Any, ...] | None = None,
        stopping: Stopping | None = None,
        callback: Callable[[Self, History], object] | None = None,
        shuffle: bool = True,
        seed: int | None = None,
    ) -> History:
        """Train from the layers' current weights, with a fresh optimizer.

        After Ctrl-C the layers hold the weights reached; after divergence, their initial ones.

        Parameters
        ----------
        features : array or sparse matrix of shape (rows, inputs)
            The training rows.
        targets : array
            A class index for each row, or one column for each target.
        epochs : int, optional
            The number of passes over the rows, each of which ends with a short batch.
        iterations : int, optional
            The number of full batches. Give either this or `epochs`.
        batch_size : int or None, default 32
            The rows in a step. None is all rows.
        optimizer : {"adam", "adamw", "sgd", "rmsprop"} or Optimizer, default "adam"
            The update rule.
        learning_rate : float, default 0.001
            The step size, on the batch's mean gradient.
        layer_learning_rates : mapping, optional
            From a layer object, or its index in `layers`, to a rate that replaces
            `learning_rate` for that layer. A rate of 0 freezes it.
        schedule : {"constant", "cosine", "linear"} or callable, default "constant"
            A function maps the step, from 0, to a factor on the learning rates.
        warmup : int or float, default 0
            The number of steps, or their fraction if below 1, over which the rate rises linearly.
        l2 : float, default 0.0
            Adds `l2 / 2` times the squared weights to the batch's summed loss.
        weight_decay : float, optional
            Each step shrinks the weights by this times the rate. By default 0.01 for "adamw",
            and otherwise 0.
        clip_norm : float, optional
            The largest global norm of a step's gradient.
        ema_decay : float, optional
            Validate, and end with, a moving average of the weights with this decay.
        sample_weight : array of shape (rows,), optional
            The weight of each row in the loss.
        validation : tuple, optional
            `(X, y)` or `(X, y, sample_weight)`, scored after each epoch.
        stopping : Stopping, optional
            The early stopping rule.
        callback : callable, optional
            `callback(network, history)` is called after each epoch, with the layers up to date.
            Training ends when it returns true.
        shuffle : bool, default True
            Whether each epoch takes the rows in a new order.
        seed : int, optional
            The seed of the row order and the dropout masks.

        Returns
        -------
        History
            The losses and accuracies of each epoch.
        """
        lowered = self._lower(features)
        features, stack, spec = lowered.convert_features(features), lowered.stack, lowered.spec
        check_trainable(stack.body)
        if spec is None and not is_sparse(features):
            check_undeclared_parameters(stack.body, features[:2])
        if not (callback is None or callable(callback)):
            raise InputError(f"`callback` must be a function or None, got {callback!r}")
        if not isinstance(optimizer, Optimizer):
            optimizer = Optimizer(optimizer)
        config = TrainingConfig(
            epochs=epochs,
            iterations=iterations,
            batch_size=batch_size,
            learning_rate=learning_rate,
            schedule=schedule,
            warmup=warmup,
            l2=l2,
            weight_decay=optimizer.default_weight_decay if weight_decay is None else weight_decay,
            stopping=stopping,
            shuffle=shuffle,
            loss_scale=stack.loss_scale,
        )
        config.check_monitor(stack.loss.classifies)
        changes: dict[str, Any] = {"clip_norm": clip_norm, "ema_decay": ema_decay}
        if layer_learning_rates is not None:
            scales = get_rate_scales(self.layers, layer_learning_rates, learning_rate)
            changes["learning_rate_scales"] = scales
        changes = {name: value for name, value in changes.items() if value is not None}
        config = replace(config, optimizer=replace(optimizer, **changes))

        data, validation_data = self._create_data(stack, features, targets, sample_weight), None
        if validation is not None:
            if not isinstance(validation, tuple | list) or len(validation) not in (2, 3):
                raise InputError("`validation` must be (X, y) or (X, y, sample_weight)")
            validation_features = lowered.convert_features(validation[0])
            validation_data = self._create_data(stack, validation_features, *validation[1:])
        job_size = None
        if spec:
            job_size = JobSize(
                spec, config.get_batch_size(len(data)), config.count_steps(len(data))
            )
        backend = self._select_backend(spec, features, job_size)
        layer_state = self._create_eager_engine(stack)
        initial = layer_state.get_state()[0]
        trainer = create_trainer(
            backend,
            spec,
            config,
            data,
            validation_data,
            initial,
            seed,
            self.threads,
            engine=None if spec else self._create_eager_engine(stack, config.optimizer),
        )
        self._run_trainer(trainer, layer_state, initial, callback)
        return trainer.history

    def predict(self, features: Any) -> Array:
        """The last layer's outputs, through the loss's output function if it has one.

        Parameters
        ----------
        features : array or sparse matrix of shape (rows, inputs)
            The rows to predict.
        """
        lowered = self._lower(features)
        features, stack = lowered.convert_features(features), lowered.stack
        backend = self._select_backend(lowered.spec, features)
        if lowered.spec is None:
            return predict_eagerly(stack.body, stack.loss, features)
        return lowered.get_predictor(backend, self.threads)(list_arrays(stack.body), features)

    def evaluate(self, features: Any, targets: Any, sample_weight: Any = None) -> dict[str, float]:
        """The mean "loss", and the "accuracy" of a classifier.

        Parameters
        ----------
        features : array or sparse matrix of shape (rows, inputs)
            The rows to score.
        targets : array
            As in `fit`.
        sample_weight : array of shape (rows,), optional
            The weight of each row.
        """
        lowered = self._lower(features)
        features, stack, spec = lowered.convert_features(features), lowered.stack, lowered.spec
        data = self._create_data(stack, features, targets, sample_weight)
        backend = self._select_backend(spec, features)
        engine: Engine
        if spec is None:
            engine = self._create_eager_engine(stack)
        else:
            engine = backend.create_engine(spec, STATELESS_OPTIMIZER, self.threads)
            arrays = [to_host(array).ravel() for array in list_arrays(stack.body)]
            engine.set_state([np.concatenate(arrays, dtype=spec.dtype)])
        total_weight = data.compute_total_weight()
        loss, accuracy = (
            total / total_weight for total in engine.evaluate(backend.to_device(data))
        )
        scores = {"loss": loss * stack.loss_scale}
        return {**scores, "accuracy": accuracy} if stack.loss.classifies else scores

    def input_gradient(self, features: Any) -> np.ndarray:
        """The derivative of `predict` in each input. It is 0 in a column of category codes.

        Parameters
        ----------
        features : array or sparse matrix of shape (rows, inputs)
            The points at which to differentiate.

        Returns
        -------
        ndarray
            Of shape (rows, inputs) for one output, and otherwise (rows, outputs, inputs).
        """
        lowered = self._lower(features, must_fuse=False)
        features, stack = lowered.convert_features(features), lowered.stack
        return squeeze_jacobian(compute_layer_jacobian(stack.body, stack.loss, features))

    def save(self, path: FilePath) -> None:
        """Write a model file for `mlp_accel.load` and the command line.

        Parameters
        ----------
        path : path-like
            A safetensors file, or JSON if the name ends in .json.
        """
        self._to_model().save(path)

    def export(self, path: FilePath) -> None:
        """Write an ONNX model.

        Parameters
        ----------
        path : path-like
            The file to write.
        """
        self._to_model().export(path)

    def _get_pickle_state(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_lowered"}

    def _run_trainer(
        self,
        trainer: Trainer,
        layer_state: NumpyEngine,
        initial: np.ndarray,
        callback: Callable[[Self, History], object] | None,
    ) -> None:
        """`layer_state` reads and writes the layers' arrays, which an eager trainer shares."""

        def finish_epoch(trainer: Trainer) -> object:
            before = layer_state.get_state()
            layer_state.set_state([trainer.get_parameters()])
            try:
                return callback and callback(self, trainer.history)
            finally:
                layer_state.set_state(before)

        try:
            result = trainer.fit(on_epoch=callback and finish_epoch).parameters
        except DivergenceError:
            result = initial
            raise
        except BaseException:
            result = trainer.get_parameters()
            raise
        finally:
            layer_state.set_state([result])

    def _lower(self, features: Any, must_fuse: bool = True) -> LoweredNetwork:
        lowered = self._lowered
        if lowered is None or not lowered.matches(self.layers, self.dtype, self.precision):
            lowered = LoweredNetwork(self.layers, self.dtype, self.precision, features)
            self._lowered = lowered
        can_run_eagerly = self.backend in ("auto", "numpy") and not lowered.precision.is_reduced
        if lowered.fusion_error and must_fuse and not can_run_eagerly:
            raise lowered.fusion_error
        return lowered

    def _create_data(
        self, stack: LayerStack, features: Array, targets: Any, sample_weight: Any = None
    ) -> Data:
        return Data.from_arrays(
            features,
            targets,
            sample_weight,
            input_width=None,
            output_width=stack.output_width,
            loss=stack.loss_spec,
            dtype=self.dtype,
        )

    def _select_backend(
        self, spec: NetworkSpec | None, features: Array, job_size: JobSize | None = None
    ) -> Backend:
        backend = select_backend(self.backend if spec else "numpy", job_size, features)
        self.backend_used = backend.name
        return backend

    def _create_eager_engine(
        self, stack: LayerStack, optimizer: Optimizer = STATELESS_OPTIMIZER
    ) -> NumpyEngine:
        return NumpyEngine(stack.body, stack.loss, optimizer, list_dropout_indices(stack.body))

    def _to_model(self) -> "Model":
        from mlp_accel.tabular.model import Model  # training does not need it

        check_layers(self.layers)
        body = self.layers[:-1]
        input_width, output_width = infer_input_width(body), infer_output_width(body)
        try:
            stack = LayerStack.from_layers(self.layers, output_width or 1)
            spec = stack.lower(input_width or 1, Precision.from_names(self.dtype, self.precision))
        except BackendError as error:
            reason = str(error).partition(";")[0]
            raise InputError(
                f"{reason}, so no model file can hold it; pickle the network"
            ) from None
        arrays = [to_host(array) for array in list_arrays(stack.body)]
        is_binary = spec.loss.name == "sigmoid" and spec.output_width == 1
        return Model.from_parameters(
            spec,
            spec.flatten_parameters(arrays),
            classes=(0, 1) if is_binary else None,
            predicts_variance=True,
        )
