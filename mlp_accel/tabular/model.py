"""A trained model: a table schema, an encoding and an ensemble of networks."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from mlp_accel.backends.registry import resolve_backend_name, select_backend
from mlp_accel.core.spec import NetworkSpec
from mlp_accel.errors import InputError
from mlp_accel.serialization import model_file
from mlp_accel.serialization.model_codec import decode_model, encode_model
from mlp_accel.serialization.pickling import VersionedState, export_class
from mlp_accel.training.history import History
from mlp_accel.utils.files import FilePath

from .encoder import Encoder
from .encoding import Encoding, Numeric
from .ensemble import Member
from .evaluation import LabelledSource, create_evaluator, evaluate_model
from .intervals import Intervals
from .io.schema import Schema
from .model_checks import check_model
from .output_decoder import OutputDecoder
from .plain_schema import create_plain_schema

if TYPE_CHECKING:
    import polars as pl

    from .inference import InferencePipeline


@export_class
class Model(VersionedState):
    """A trained model, as returned by `train` and `load`. It is thread-safe and picklable.

    Parameters
    ----------
    schema, encoding, members, intervals
        Internal records of the training table, its encoding, the networks and the intervals.
    histories, summary, backend
        The attributes of the same names.

    Attributes
    ----------
    classes : list
        The class labels, or the names of a multi-label target. Empty in regression.
    columns : list of str
        The names of the columns that predictions use.
    summary : dict
        The settings and metrics of training. Timings are not saved in a model file.
    histories : list of History
        The training curves of each network.
    backend : {"auto", "numpy", "numba", "cupy"} or None
        The backend that predicts; it can be assigned. None reads `MLP_ACCEL_BACKEND`.
    """

    def __init__(
        self,
        schema: Schema,
        encoding: Encoding,
        members: Sequence[Member],
        histories: Sequence[History] = (),
        summary: dict[str, Any] | None = None,
        backend: str | None = None,
        intervals: Intervals | None = None,
    ) -> None:
        self.schema, self.encoding, self.members = schema, encoding, tuple(members)
        self.histories, self.summary = list(histories), summary or {}
        self.backend, self.intervals = backend, intervals
        self._pipelines: dict[str, InferencePipeline] = {}
        check_model(self)

    @classmethod
    def from_parameters(
        cls,
        spec: NetworkSpec,
        parameters: np.ndarray,
        classes: Sequence[Any] | np.ndarray | None = None,
        columns: Sequence[str] | np.ndarray | None = None,
        history: History | None = None,
        predicts_variance: bool = False,
    ) -> Self:
        """Internal: wrap one network on unscaled numeric columns.

        Parameters
        ----------
        spec, parameters
            The network and its flat parameter vector.
        classes, columns : array-like, optional
            The class labels and the feature names.
        history : History, optional
            The training curves.
        predicts_variance : bool, default False
            Whether `predict` returns a Gaussian's variance after each mean.
        """
        schema = create_plain_schema(spec, classes, columns)
        encoding = Encoding((Numeric(),) * spec.input_width, predicts_variance=predicts_variance)
        member = Member(spec, np.array(parameters, spec.dtype))
        return cls(schema, encoding, [member], [] if history is None else [history])

    def __repr__(self) -> str:
        shapes = dict.fromkeys("-".join(map(str, member.spec.widths)) for member in self.members)
        target = self.schema.target
        networks = f"{len(self.members)} x {' or '.join(shapes)}"
        return f"<Model: {target.task} of {', '.join(target.names)}; {networks}>"

    def _get_pickle_state(self) -> dict[str, Any]:
        return encode_model(self)  # without `backend`, which another machine may lack

    def _set_pickle_state(self, state: dict[str, Any]) -> None:
        Model.__init__(self, **decode_model(state))

    @property
    def classes(self) -> list[Any]:
        """The label of each column of `predict_proba`. Empty in regression."""
        target = self.schema.target
        return list(target.names if target.task == "multilabel" else target.classes)

    @property
    def columns(self) -> list[str]:
        """The names of the columns that predictions use."""
        return [column.name for column in self.schema.features]

    @property
    def spec(self) -> NetworkSpec:
        """Internal: the first member's spec. All members share its loss, dtype and outputs."""
        return self.members[0].spec

    @property
    def networks(self) -> list[np.ndarray]:
        """Internal: the flat parameters of each member."""
        return [member.parameters for member in self.members]

    @cached_property
    def encoder(self) -> Encoder:
        return Encoder(self.encoding, self.spec.dtype)

    @cached_property
    def decoder(self) -> OutputDecoder:
        return OutputDecoder(self.schema.target, self.encoding, self.spec.loss)

    def predict(self, data: Any, threshold: float | None = None, **dialect: Any) -> np.ndarray:
        """Predict a class or a number for each row.

        Parameters
        ----------
        data : path, data frame, dict or array
            The rows. Columns are matched by name, or by position if they have no names.
        threshold : float, optional
            With two classes, the probability above which the second is chosen. With more
            classes or several labels, the result is 1 for each output above it, and else 0.
        **dialect
            How to read a file: `header`, `separator`, `encoding`, `decimal`, `date_order`,
            `missing` and `sheet`, as in `train`. With `allow_unusable_columns=True`, a column
            that is empty or has only unseen categories is not an error.

        Returns
        -------
        ndarray of shape (rows,) or (rows, outputs)
        """
        self.decoder.check_threshold(threshold)
        compute_predictions = self.decoder.compute_predictions
        return self.get_pipeline().map_chunks(
            data, dialect, lambda _, x: compute_predictions(x, threshold)
        )

    def predict_proba(self, data: Any, **dialect: Any) -> np.ndarray:
        """Predict the probability of each class.

        Parameters
        ----------
        data : path, data frame, dict or array
            The rows, as in `predict`.
        **dialect
            How to read a file, as in `predict`.

        Returns
        -------
        ndarray of shape (rows, len(classes))
        """
        if not self.spec.is_classifier:
            raise InputError("a regression model has no probabilities; use predict")
        return self.get_pipeline().map_chunks(
            data, dialect, lambda _, x: self.decoder.compute_probabilities(x)
        )

    def predict_std(self, data: Any, **dialect: Any) -> np.ndarray:
        """Predict the target's standard deviation with a model trained on the Gaussian loss.

        Parameters
        ----------
        data : path, data frame, dict or array
            The rows, as in `predict`.
        **dialect
            How to read a file, as in `predict`.

        Returns
        -------
        ndarray of shape (rows,) or (rows, targets)
        """
        if self.spec.loss.name != "gaussian":
            raise InputError('standard deviations require a model trained with `loss="gaussian"`')
        return self.get_pipeline().map_chunks(
            data, dialect, lambda _, x: self.decoder.compute_std(x)
        )

    def predict_interval(self, data: Any, coverage: float = 0.9, **dialect: Any) -> np.ndarray:
        """Predict a conformal interval for each row of a regression.

        Parameters
        ----------
        data : path, data frame, dict or array
            The rows, as in `predict`.
        coverage : float, default 0.9
            The expected fraction of new rows whose target is inside their interval.
        **dialect
            How to read a file, as in `predict`.

        Returns
        -------
        ndarray of shape (rows, 2), or (rows, targets, 2) with several targets
            The lower and the upper bound.
        """
        pipeline = self.get_pipeline()
        pipeline.get_interval_quantile(coverage)  # fails before any data is read
        return self.get_pipeline().map_chunks(
            data, dialect, partial(pipeline.compute_interval, coverage=coverage)
        )

    def predict_frame(
        self,
        data: Any,
        *,
        keep: str | int | Sequence[str | int] = (),
        threshold: float | None = None,
        interval: float | None = None,
        **dialect: Any,
    ) -> "pl.DataFrame":
        """Predict the columns that `mlp-accel predict` writes.

        Parameters
        ----------
        data : path, data frame, dict or array
            The rows, as in `predict`.
        keep : str, int or sequence of them, optional
            Columns of `data` to copy to the result, by name or by position from 1.
        threshold : float, optional
            As in `predict`.
        interval : float, optional
            Add the bounds of `predict_interval`, with this coverage.
        **dialect
            How to read a file, as in `predict`.

        Returns
        -------
        polars.DataFrame
        """
        from .prediction_frames import PredictionFormatter  # imports polars

        return PredictionFormatter(self, threshold, interval).create_frame(data, dialect, keep)

    def input_gradient(self, data: Any, **dialect: Any) -> np.ndarray:
        """Compute the derivative of `predict`, or of a classifier's `predict_proba`.

        It is in the columns' own units, and per day for a date. It is 0 for a category and for
        a missing value.

        Parameters
        ----------
        data : path, data frame, dict or array
            The rows, as in `predict`.
        **dialect
            How to read a file, as in `predict`.

        Returns
        -------
        ndarray of shape (rows, len(columns)), or (rows, outputs, len(columns))
        """
        from .input_gradient import compute_input_gradient  # predicting needs no layer classes

        return self.get_pipeline().map_chunks(data, dialect, partial(compute_input_gradient, self))

    def evaluate(
        self,
        data: Any,
        y: Any = None,
        *,
        relabel: Mapping[Any, Any] | None = None,
        weight: str | int | None = None,
        threshold: float | None = None,
        costs: Sequence[float] | None = None,
        positive: Any = None,
        **dialect: Any,
    ) -> dict[str, Any]:
        """Compute metrics on the rows that have labels.

        Parameters
        ----------
        data : path, data frame, dict or array
            The rows, as in `predict`, with the target column unless `y` is given.
        y : array-like, optional
            The labels.
        relabel : dict, optional
            Maps labels in the data to the model's classes.
        weight : str or int, optional
            The column of sample weights.
        threshold : float, optional
            As in `predict`, for two classes or several labels.
        costs : pair of float, optional
            The costs of a false positive and of a false negative. The report then has the
            `best_threshold`, whose cost on these rows is lowest.
        positive : class label, optional
            The positive one of two classes. By default the one that training reported.
        **dialect
            How to read a file, as in `predict`.

        Returns
        -------
        dict
            The keys of `mlp-accel evaluate --json`.
        """
        evaluator = create_evaluator(self, positive, threshold, costs)
        return evaluate_model(self, LabelledSource(data, y, relabel, weight, dialect), evaluator)

    def permutation_importance(
        self,
        data: Any,
        y: Any = None,
        *,
        metric: str | None = None,
        repeats: int = 5,
        max_rows: int = 10_000,
        seed: int = 0,
        relabel: Mapping[Any, Any] | None = None,
        weight: str | int | None = None,
        on_progress: Callable[[float], object] | None = None,
        **dialect: Any,
    ) -> dict[str, Any]:
        """Measure how much worse a metric gets when each of `columns` is shuffled.

        Parameters
        ----------
        data, y, relabel, weight
            The labelled rows, as in `evaluate`. They should not be training rows.
        metric : str, optional
            A scalar key of `evaluate`'s report. By default "loss", or "rmse" in regression.
        repeats : int, default 5
            The number of permutations of each column.
        max_rows : int, default 10000
            A larger table is sampled.
        seed : int, default 0
            Determines the sample and the permutations.
        on_progress : callable, optional
            Called with the completed fraction.
        **dialect
            How to read a file, as in `predict`.

        Returns
        -------
        dict
            The keys of `mlp-accel importance --json`. "importance" maps each column, the most
            important first, to the "mean" and "std" of the metric's deterioration.
        """
        from .importance import compute_importance

        source = LabelledSource(data, y, relabel, weight, dialect)
        return compute_importance(self, source, metric, repeats, max_rows, seed, on_progress)

    def save(self, path: FilePath) -> None:
        """Write the model file. If writing fails, an existing file is left unchanged.

        Parameters
        ----------
        path : str or path-like
            The suffix selects the format: JSON for `.json`, the result of `export` for
            `.onnx`, and otherwise safetensors. The name of a table, such as `.csv`, is an error.
        """
        if Path(path).suffix.lower() == ".onnx":
            return self.export(path)
        model_file.check_model_path(path)
        return model_file.write_model_file(encode_model(self), path)

    def export(self, path: FilePath) -> None:
        """Write the encoding and the ensemble as one ONNX graph. Requires the `onnx` extra.

        Parameters
        ----------
        path : str or path-like
            The output file.
        """
        from mlp_accel.serialization.onnx.export import export_model

        model_file.check_model_path(path)
        if Path(path).suffix.lower() in (".safetensors", ".json"):  # it could replace a model
            raise InputError(f"{path} is not the name of an ONNX file; end it in .onnx")
        export_model(self, path)

    def get_pipeline(self) -> "InferencePipeline":
        """Internal: the readers and predictors for the current `backend`."""
        name = resolve_backend_name(self.backend)
        if name not in self._pipelines:
            from .inference import InferencePipeline  # imports polars, which saving does not need

            self._pipelines[name] = InferencePipeline(self, select_backend(name))
        return self._pipelines[name]


def load(path: FilePath, backend: str | None = None) -> Model:
    """Open a model file written by this or an earlier release.

    Parameters
    ----------
    path : str or path-like
        A safetensors or JSON model file.
    backend : {"auto", "numpy", "numba", "cupy"}, optional
        The backend that predicts. By default `MLP_ACCEL_BACKEND`, or else "auto".

    Returns
    -------
    Model

    Raises
    ------
    InputError
        If the file is unreadable, corrupt, or of a newer format version.
    """
    resolve_backend_name(backend)
    document = model_file.read_model_file(path)
    with model_file.translate_decoding_errors(path):
        return Model(**decode_model(document), backend=backend)
