"""The base class of the classifier and the regressor."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache, partial
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.metaestimators import available_if

from mlp_accel.core.loss import LossSpec
from mlp_accel.errors import InputError
from mlp_accel.nn.jacobian import compute_input_jacobian, squeeze_jacobian
from mlp_accel.parallel.tasks import PendingTask, TrainingErrors
from mlp_accel.serialization.pickling import VersionedState
from mlp_accel.utils.files import FilePath

from .data import FittedAttributes, ValidatedData
from .lbfgs_solver import LbfgsSolver
from .minibatch_solver import MinibatchSolver
from .parameters import create_parameter_attributes, get_parameter_arrays
from .prediction import (
    CachedPredictor,
    create_fitted_spec,
    get_output_activation,
    validate_features,
)
from .problem import FitProblem, FitResult, WarmStartState, create_fit_spec, create_problem
from .settings import (
    MLPSettings,
    check_parameter_names,
    create_training_config,
)

if TYPE_CHECKING:
    from mlp_accel.tabular.model import Model

type Features = Any  # an array, a sparse matrix or a data frame, on the host or on a GPU

# A fit that does not resume deletes these, since it may not set them again.
_STALE_ATTRIBUTES = (
    "_predictors",
    "feature_names_in_",
    "normalization_params_",
    "loss_curve_",
    "best_loss_",
    "validation_scores_",
    "best_validation_score_",
    "validation_loss_curve_",
)


class BaseMLP(VersionedState, BaseEstimator, MLPSettings, ABC):
    coefs_: list[np.ndarray]
    intercepts_: list[np.ndarray]
    normalization_params_: list[dict[str, np.ndarray]]
    loss_: float
    best_loss_: float | None
    loss_curve_: list[float]
    validation_scores_: list[float] | None
    validation_loss_curve_: list[float] | None
    best_validation_score_: float | None
    t_: int
    n_iter_: int
    n_layers_: int
    n_outputs_: int
    out_activation_: str
    n_features_in_: int
    feature_names_in_: np.ndarray
    _predictors: dict[np.dtype, CachedPredictor]

    def fit(
        self,
        X: Features,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        X_val: Features = None,
        y_val: ArrayLike | None = None,
        sample_weight_val: ArrayLike | None = None,
        callback: Callable[[Any], object] | None = None,
    ) -> Self:
        """Train the network, from new weights unless `warm_start` is set.

        Parameters
        ----------
        X : array-like, sparse matrix or GPU array of shape (rows, features)
            The training rows.
        y : array-like of shape (rows,) or (rows, outputs)
            The labels or targets.
        sample_weight : array-like of shape (rows,) or float, optional
            The weight of each row in the loss.
        X_val, y_val, sample_weight_val : array-like, optional
            Rows that are scored after each epoch. `early_stopping` monitors them instead of
            holding out training rows.
        callback : callable, optional
            Called with the estimator after each epoch, with the fitted attributes up to date.
            Training ends when it returns true.

        Returns
        -------
        self
        """
        previous = dict(self.__dict__) if self.warm_start and hasattr(self, "coefs_") else {}
        sources = [self._validate_arguments(X, y, sample_weight, previous or None)]
        if X_val is not None and y_val is not None:
            fitted = previous | sources[0].attributes
            sources.append(self._validate_arguments(X_val, y_val, sample_weight_val, fitted, True))
        elif not (X_val is y_val is sample_weight_val is None):
            raise InputError("validation rows require both `X_val` and `y_val`")
        problem = self._create_problem(sources, previous)
        solver: LbfgsSolver | MinibatchSolver
        if self.solver == "lbfgs":
            solver = LbfgsSolver(problem, self.n_jobs)
        else:
            solver = self._create_solver(problem, self.n_jobs)
        result = solver.solve(callback and partial(self._call_callback, callback, problem))
        self._set_fitted_attributes(problem, result)
        return self

    def input_gradient(self, X: Features) -> np.ndarray:
        """Differentiate the outputs with respect to the features.

        The outputs are those of `predict` for a regressor, and of `predict_proba` for a
        classifier. With two classes, only the second class's probability is differentiated.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (rows, features)
            The points at which to differentiate.

        Returns
        -------
        ndarray of shape (rows, features) for one output, or (rows, outputs, features)
        """
        X = validate_features(self, X)
        spec = create_fitted_spec(self, X.dtype)
        jacobian = compute_input_jacobian(spec, get_parameter_arrays(spec, self.__dict__), X)
        return squeeze_jacobian(jacobian[:, ::2] if spec.loss.name == "gaussian" else jacobian)

    def save(self, path: FilePath) -> None:
        """Write a model file for `mlp_accel.load` and the command line.

        It holds what prediction needs. To resume training later, pickle the estimator instead.

        Parameters
        ----------
        path : path-like
            A safetensors file, or JSON if the name ends in .json.
        """
        self._to_model().save(path)

    def export(self, path: FilePath) -> None:
        """Write an ONNX model. This requires the `onnx` extra.

        Parameters
        ----------
        path : path-like
            The file to write.
        """
        self._to_model().export(path)

    def set_params(self, **params: Any) -> Self:
        """Set constructor parameters.

        Parameters
        ----------
        **params
            The new values, by name.

        Returns
        -------
        self
        """
        check_parameter_names(self, params)
        super().set_params(**params)
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    @classmethod
    @cache  # inspecting the signature is most of the cost of `clone`
    def _get_param_names(cls) -> list[str]:
        return list(super()._get_param_names())

    def _get_pickle_state(self) -> dict[str, Any]:
        state = dict(self.__dict__)
        state.pop("_predictors", None)
        if warm_start_state := state.get("_warm_start_state"):
            state["_warm_start_state"] = warm_start_state.to_dict()
        return state

    def _set_pickle_state(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if "coefs_" in state:
            self._predictors = {}
        if warm_start_state := state.get("_warm_start_state"):
            self._warm_start_state = WarmStartState.from_dict(warm_start_state)

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, **options: Any) -> Self:
        if self.early_stopping:
            raise InputError("partial_fit does not support early_stopping=True; turn it off")
        previous = dict(self.__dict__) if hasattr(self, "coefs_") else {}
        source = self._validate_arguments(X, y, sample_weight, previous or None, True, **options)
        problem = self._create_problem([source], previous, is_incremental=True)
        weights = problem.data.sample_weights
        if not previous or weights is None or weights.any():
            solver = self._create_solver(problem, self.n_jobs, is_incremental=True)
            self._set_fitted_attributes(problem, solver.solve())
        return self

    def _start_task(self, source: ValidatedData, model_count: int) -> PendingTask:
        """Start a single-threaded fit that is one of `model_count`, and cannot be resumed."""
        problem = self._create_problem([source], {}, False, model_count)
        if self.solver == "lbfgs":
            return PendingTask([], partial(self._finish_task, problem, None))
        solver = self._create_solver(problem, 1, is_resumable=False)
        return PendingTask([solver.trainer], partial(self._finish_task, problem, solver))

    def _finish_task(
        self, problem: FitProblem, solver: MinibatchSolver | None, errors: TrainingErrors
    ) -> None:
        if solver is None:
            result = LbfgsSolver(problem, threads=1).solve()
        else:
            result = solver.create_final_result(errors[0])
        self._set_fitted_attributes(problem, result)

    def _create_problem(
        self,
        sources: list[ValidatedData],
        previous: FittedAttributes,
        is_incremental: bool = False,
        model_count: int = 1,
    ) -> FitProblem:
        spec = create_fit_spec(self, previous, sources[0], self._select_loss(sources[0]))
        config = create_training_config(self, spec, is_incremental)
        class_weights = self._compute_class_weights(sources[0])
        return create_problem(self, previous, spec, config, sources, class_weights, model_count)

    def _create_solver(
        self,
        problem: FitProblem,
        threads: int | None,
        is_incremental: bool = False,
        is_resumable: bool = True,
    ) -> MinibatchSolver:
        solver = MinibatchSolver(problem, threads, is_incremental, is_resumable)
        if solver.clips_batch_size:
            warnings.warn(
                "Got `batch_size` less than 1 or larger than sample size. "
                "It is going to be clipped",
                stacklevel=3,
            )
        return solver

    def _call_callback(
        self, callback: Callable[[Any], object], problem: FitProblem, result: FitResult
    ) -> object:
        self._set_fitted_attributes(problem, result)
        return callback(self)

    def _set_fitted_attributes(self, problem: FitProblem, result: FitResult) -> None:
        attributes, spec = self.__dict__, problem.spec
        if not (problem.previous or problem.has_reported):
            for name in _STALE_ATTRIBUTES:
                attributes.pop(name, None)
        problem.has_reported = True
        attributes.update(
            problem.source.attributes,
            **create_parameter_attributes(spec, result.parameters),
            **result.attributes,
            out_activation_=get_output_activation(spec.loss.name),
            _architecture=problem.architecture,
            _warm_start_state=result.warm_start_state,
        )
        attributes.setdefault("_predictors", {})
        if result.warning:
            warnings.warn(result.warning, stacklevel=3)

    def _to_model(self) -> "Model":
        from mlp_accel.tabular.model import Model

        spec = create_fitted_spec(self)
        is_multilabel = spec.loss.name == "sigmoid" and spec.output_width > 1
        return Model.from_parameters(
            spec,
            spec.flatten_parameters(get_parameter_arrays(spec, self.__dict__)),
            None if is_multilabel else getattr(self, "classes_", None),
            getattr(self, "feature_names_in_", None),
        )

    def _compute_class_weights(self, source: ValidatedData) -> np.ndarray | None:
        return None

    @abstractmethod
    def _validate_arguments(
        self, X: Any, y: Any, weights: Any, fitted: FittedAttributes | None, is_subset: bool = False
    ) -> ValidatedData:
        """Validate data against the `fitted` attributes. A subset may lack some classes."""

    @abstractmethod
    def _select_loss(self, source: ValidatedData) -> LossSpec: ...


def require_minibatch_solver[Method: Callable[..., Any]](method: Method) -> Method:
    """Hide `method` from `hasattr` if the solver is lbfgs, and keep its static type."""
    return cast(Method, available_if(_check_minibatch_solver)(method))


def _check_minibatch_solver(estimator: BaseMLP) -> bool:
    if estimator.solver == "lbfgs":
        raise AttributeError("partial_fit requires the solver sgd, adam, adamw or rmsprop")
    return True
