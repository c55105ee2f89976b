"""`mlp_accel.train`."""

from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from inspect import signature
from typing import Any

from mlp_accel.backends.registry import resolve_backend_name
from mlp_accel.utils.checks import check_keywords
from mlp_accel.utils.threads import check_threads

from .arguments import TrainArguments, logger
from .metrics import describe_missed_positives
from .model import Model

Columns = str | int | Sequence[str | int]


def _suggest_keywords[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    valid_keywords = signature(function).parameters

    @wraps(function)
    def call_function(*args: P.args, **kwargs: P.kwargs) -> R:
        check_keywords(kwargs, valid_keywords)
        return function(*args, **kwargs)

    return call_function


@_suggest_keywords
def train(
    data: Any,
    y: Any = None,
    *,
    preset: str | None = None,
    target: Columns | None = None,
    task: str | None = None,
    numeric: Columns | None = None,
    categorical: Columns | None = None,
    date: Columns | None = None,
    ignore: Columns | None = None,
    group: str | int | None = None,
    split: str | None = None,
    weight: str | int | None = None,
    layers: int | Sequence[int] | None = None,
    activation: str | Sequence[str] | None = None,
    normalization: str | None = None,
    residual: bool | None = None,
    loss: str | None = None,
    quantiles: float | Sequence[float] | None = None,
    class_weight: str | Mapping[Any, float] | None = None,
    dropout: float | None = None,
    label_smoothing: float | None = None,
    input_shrinkage: float | None = None,
    init: str | None = None,
    models: int | None = None,
    time_limit: float | None = None,
    optimizer: str | None = None,
    learning_rate: float | None = None,
    momentum: float | None = None,
    nesterov: bool | None = None,
    schedule: str | None = None,
    warmup: float | None = None,
    clip_norm: float | None = None,
    l2: float | None = None,
    weight_decay: float | None = None,
    batch_size: int | None = None,
    epochs: int | None = None,
    iterations: int | None = None,
    patience: int | None = None,
    keep_best: bool | None = None,
    scaling: str | None = None,
    bins: int | None = None,
    embeddings: bool | None = None,
    validation: Any = None,
    seed: int | None = None,
    dtype: str | None = None,
    precision: str | None = None,
    header: bool | None = None,
    separator: str | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    date_order: str | None = None,
    missing: str | Sequence[str] | None = None,
    not_missing: str | Sequence[str] | None = None,
    sheet: str | int | None = None,
    allow_unusable_columns: bool | None = None,
    backend: str | None = None,
    threads: int | None = None,
    scheduler: Any = None,
    on_progress: Callable[[float], object] | None = None,
) -> Model:
    """Train an ensemble of MLPs on a table, as `mlp-accel train` does.

    The keywords are that command's flags. One that is None takes the value of the preset or of
    the default recipe, which `mlp-accel train --help` lists; `Model.summary["options"]` has the
    values that ran. A column is given by name, or by position from 1 (-1 is the last).

    Parameters
    ----------
    data : path, data frame, dict of columns or array
        The table. A path may also be "-" for standard input, or a built-in table: "wdbc", "wine".
    y : array-like, optional
        The labels, if `data` does not contain them. Several columns are several targets.
    preset : {"wdbc", "wine"}, optional
        A published recipe in place of the default one. Other keywords override it.
    target : column or sequence of columns, optional
        What to predict. If omitted, it is inferred from the columns' names and positions.
    task : {"classification", "regression"}, optional
        If omitted, it is inferred from `loss` or from the target's values.
    numeric : column or sequence of columns, optional
        Columns to read as numbers.
    categorical : column or sequence of columns, optional
        Columns to read as categories.
    date : column or sequence of columns, optional
        Columns to read as dates.
    ignore : column or sequence of columns, optional
        Columns to leave out.
    group : column, optional
        Rows with the same value in this column stay in one fold. It is not a feature.
    split : {"random", "group", "time"}, optional
        How validation rows are chosen. If omitted, a repeated key such as `patient_id` groups the
        folds, and a table in date order is validated on its latest dates.
    weight : column, optional
        The sample weights, for the loss and the reported scores.
    layers : int or sequence of int, optional
        The width of each hidden layer.
    activation : str or sequence of str, optional
        One for all hidden layers, or one for each, such as "relu", "gelu", "silu" or "tanh".
    normalization : {"layer", "rms", "batch"}, optional
        A normalization of each hidden layer, before its activation.
    residual : bool, optional
        Whether a hidden layer as wide as the one before it has a skip connection.
    loss : str, optional
        "softmax" or "sigmoid" for classes. "squared_error", "poisson", "gamma", "huber",
        "absolute_error", "quantile" or "gaussian" for regression. If omitted, it suits the target.
    quantiles : float or sequence of float, optional
        The levels that the "quantile" loss predicts, each between 0 and 1.
    class_weight : "balanced" or mapping, optional
        A factor on the loss of each class's rows; "balanced" gives all classes the same total.
        The predicted probabilities shift towards the classes with larger weights.
    dropout : float, optional
        The fraction of hidden units dropped in a step.
    label_smoothing : float, optional
        The fraction of each label that is spread over the classes, by their frequencies.
    input_shrinkage : float, optional
        The strength of a group lasso on the weights of each input.
    init : str, optional
        The weight initialization, such as "glorot" or "he".
    models : int, optional
        How many networks are averaged, all with one setting. If omitted, each selected setting
        has one network for each of five folds.
    time_limit : float, optional
        Search for better settings, and return within this many seconds. The result then depends
        on the machine's speed.
    optimizer : str, optional
        The update rule, one of "adam", "adamw", "sgd" and "rmsprop".
    learning_rate : float, optional
        The step size, on a batch's mean gradient.
    momentum : float, optional
        The momentum of "sgd".
    nesterov : bool, optional
        Whether the momentum is Nesterov's.
    schedule : str, optional
        The learning rate schedule, one of "constant", "cosine" and "linear".
    warmup : float or int, optional
        The length of a linear warm-up of the learning rate: a fraction of all steps, or a count.
    clip_norm : float, optional
        The global norm to which a larger gradient is scaled down.
    l2 : float, optional
        The L2 penalty, on a batch's summed loss.
    weight_decay : float, optional
        Decoupled weight decay, which is multiplied by the learning rate.
    batch_size : int, optional
        The number of rows in a step.
    epochs : int, optional
        The number of passes over the rows.
    iterations : int, optional
        The number of steps, each with a full batch, in place of `epochs`.
    patience : int, optional
        Stop after more than this many epochs without a lower validation loss.
    keep_best : bool, optional
        Whether each network ends with the weights of its best validated epoch.
    scaling : str, optional
        The scaling of numeric columns: "robust" (median and quartiles), "standard", "minmax" or
        "none".
    bins : int, optional
        The number of quantile bins in each numeric column's piecewise-linear encoding.
    embeddings : bool, optional
        Whether to learn embeddings of numbers and categories, with the settings tuned for them.
        If False, categories are one-hot encoded and a single setting is trained.
    validation : float, int, table or tuple of (X, y), optional
        A fraction or a count of rows to hold out, a separate table, or 0 for no validation.
        If omitted, each network is validated on its own fold.
    seed : int, optional
        Determines the split, the initial weights and the row order.
    dtype : {"float32", "float64"}, optional
        The type of the inputs and the weights.
    precision : {"float32", "tf32", "bfloat16"}, optional
        The format to which the operands of matrix products are rounded in training.
    header : bool, optional
        Whether the first row of a file names the columns.
    separator : str, optional
        The field separator of a file: one character, "tab", or "space" for runs of spaces.
    encoding : str, optional
        The text encoding of a file.
    decimal : {".", ","}, optional
        The decimal mark.
    date_order : {"day-first", "month-first"}, optional
        How to read a date such as 01/02/2024.
    missing : str or sequence of str, optional
        Additional tokens that mean a missing value.
    not_missing : str or sequence of str, optional
        Default missing tokens, such as "NA", that are categories or classes in this table.
    sheet : str or int, optional
        The sheet of a workbook, by name or by position from 1.
    allow_unusable_columns : bool, optional
        Whether a `validation` table may have a column that is entirely empty or has only unknown
        categories.
    backend : {"auto", "numpy", "numba", "cupy"}, optional
        If omitted, `MLP_ACCEL_BACKEND` or else "auto".
    threads : int, optional
        The maximum number of cores to use.
    scheduler : str or distributed.Client, optional
        A Dask cluster that trains the networks, or the address of its scheduler.
    on_progress : callable, optional
        Called with the completed fraction, possibly from several threads.

    Returns
    -------
    Model
        The trained model. Its `summary` has the training, validation and baseline scores.

    Raises
    ------
    InputError
        If the table or a keyword is invalid.
    DivergenceError
        If the loss or the weights overflow.
    BackendError
        If `backend` cannot run.

    Notes
    -----
    Rows and columns that were left out, and a split that was inferred, are reported to the
    logger "mlp_accel" at level WARNING.

    Examples
    --------
    >>> import mlp_accel
    >>> model = mlp_accel.train("wine", target="class")
    >>> model.summary["validation"]["accuracy"] > 0.9
    True
    """
    settings = dict(locals())
    for name in ("data", "y", "backend", "threads", "scheduler", "on_progress"):
        del settings[name]
    arguments = TrainArguments.from_settings(**settings)
    resolve_backend_name(backend)
    check_threads(threads)
    model = arguments.fit_model(
        arguments.read_dataset(data, y), backend, threads, on_progress, scheduler
    )
    if warning := describe_missed_positives(model.summary):
        logger.warning("%s", warning)
    return model
