"""The training options of `train` and the command line, and the presets.

`mlp-accel --help` imports this module, so it must not import NumPy.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from mlp_accel.core.blocks import NORMALIZATIONS
from mlp_accel.core.initializers import INITIALIZERS
from mlp_accel.core.loss import CLASSIFICATION_LOSSES, LossSpec
from mlp_accel.core.optimizer import OPTIMIZERS
from mlp_accel.core.precision import DTYPES, PRECISIONS
from mlp_accel.core.spec import ACTIVATION_ALIASES
from mlp_accel.errors import InputError
from mlp_accel.kernels.formulas import ACTIVATIONS
from mlp_accel.training.config import SCHEDULES
from mlp_accel.utils.checks import check_boolean, check_choice, check_integer, check_number
from mlp_accel.utils.settings import check_settings, get_flags, setting

from .recipe import PLAIN_LEARNING_RATES, check_recipe

REGRESSION_LOSSES = (
    "squared_error", "poisson", "gamma", "huber", "absolute_error", "quantile", "gaussian",
)  # fmt: skip
LOSS_ALIASES = {
    "cross_entropy": "softmax",
    "log_loss": "sigmoid",
    "binary_cross_entropy": "sigmoid",
    "mse": "squared_error",
    "mae": "absolute_error",
}
SCALINGS = ("robust", "standard", "minmax", "none")
DEFAULT_FOLDS = 5
ALL_ROWS = 2**31 - 1
MAX_MODELS = 1000
MAX_BINS = 256


@dataclass(frozen=True)
class Options:
    """The defaults are the default recipe. A value of None is derived from the table."""

    layers: tuple[int, ...] | None = setting(
        None, int, "The width of each hidden layer. By default two or three of 96.",
        many=True, metavar="WIDTH...",
    )  # fmt: skip
    activation: tuple[str, ...] = setting(
        ("gelu_tanh",), str, "One for all hidden layers, or one for each.",
        (*ACTIVATIONS, *ACTIVATION_ALIASES), many=True,
    )  # fmt: skip
    normalization: str | None = setting(
        None, str, "Normalize each hidden layer before its activation.", NORMALIZATIONS
    )
    residual: bool = setting(False, bool, "Add skip connections between layers of equal width.")
    loss: str | None = setting(
        None, str, "The output function and its loss. By default it follows the target.",
        (*CLASSIFICATION_LOSSES, *REGRESSION_LOSSES, *LOSS_ALIASES),
    )  # fmt: skip
    quantiles: tuple[float, ...] = setting(
        (), float, "The levels that the quantile loss predicts. By default the median.",
        many=True, metavar="LEVEL...",
    )  # fmt: skip
    class_weight: str | Mapping[str, float] | None = setting(
        None, str, "Factors on the loss of each class, or balanced for equal class totals.",
        metavar="balanced|CLASS=WEIGHT,...",
    )  # fmt: skip
    dropout: float | None = setting(
        None, float, "The fraction of hidden units dropped in a step. By default it is selected."
    )
    label_smoothing: float | None = setting(
        None, float, "The fraction of a label spread over all classes. By default it is selected."
    )
    input_shrinkage: float | None = setting(
        None, float, "The strength of a group lasso on each input's weights, for adam. "
        "By default it is selected.",
    )  # fmt: skip
    init: str = setting("lecun", str, "The weight initialization.", INITIALIZERS)
    models: int | None = setting(
        None, int, "How many networks are averaged. By default 5 for each selected setting."
    )
    time_limit: float | None = setting(
        None, float, "Search for better settings, and finish within this time.", metavar="SECONDS"
    )
    optimizer: str = setting("adam", str, "The update rule.", OPTIMIZERS)
    learning_rate: float | None = setting(
        None, float, "On a batch's mean gradient. By default it is selected for adam, and is "
        f"{PLAIN_LEARNING_RATES['sgd']} for sgd and {PLAIN_LEARNING_RATES['rmsprop']} for rmsprop.",
    )  # fmt: skip
    momentum: float = setting(0.0, float, "The momentum of sgd.")
    nesterov: bool = setting(False, bool, "Use Nesterov momentum.")
    schedule: str = setting("linear", str, "The learning rate schedule.", SCHEDULES)
    warmup: float = setting(
        0.05, float, "A linear warm-up of the learning rate: a fraction of all steps, or a count.",
        metavar="FRACTION|STEPS",
    )  # fmt: skip
    clip_norm: float | None = setting(None, float, "Clip the gradient to this global norm.")
    l2: float = setting(0.0, float, "The L2 penalty, on a batch's summed loss.")
    weight_decay: float | None = setting(
        None, float, "Decoupled, times the learning rate. By default it fits the length of "
        "training for adam, and is otherwise 0.",
    )  # fmt: skip
    batch_size: int | None = setting(None, int, "Rows in a step. By default it fits the table.")
    epochs: int | None = setting(None, int, "Passes over the rows. By default they fit the table.")
    iterations: int | None = setting(None, int, "Train for this many full batches, not by epochs.")
    patience: int | None = setting(
        None, int, "Stop after more epochs than this with no lower validation loss."
    )
    keep_best: bool = setting(True, bool, "End with the weights of the best validated epoch.")
    scaling: str = setting("robust", str, "The scaling of numeric columns.", SCALINGS)
    bins: int = setting(
        0, int, "Quantile bins for each numeric column's piecewise-linear encoding."
    )
    embeddings: bool = setting(
        True, bool, "Learn embeddings of numbers and categories, with their tuned learning rates."
    )
    validation: float | None = setting(
        None, float, "Rows held out: a fraction below 1, a count, a file, or 0 for none. "
        "By default each network is validated on its own fold.", metavar="FRACTION|ROWS|FILE",
    )  # fmt: skip
    seed: int = setting(0, int, "Determines the split, the initial weights and the row order.")
    dtype: str = setting("float32", str, "The type of the inputs and the weights.", DTYPES)
    precision: str = setting(
        "float32", str, "The format of the operands of matrix products.", PRECISIONS
    )

    def __post_init__(self) -> None:
        has_layers = self.layers is not None  # `check_settings` would turn None into no layers
        check_settings(self)
        object.__setattr__(self, "layers", self.layers if has_layers else None)
        for name, flag in get_flags(self).items():
            if flag.type is bool:
                check_boolean(name, getattr(self, name))
        for name, value, minimum, maximum in (
            ("models", self.networks_per_recipe, 1, MAX_MODELS),
            ("bins", self.bins, 0, MAX_BINS),
        ):
            check_integer(name, value, minimum)
            if value > maximum:
                raise InputError(f"`{name}` must be <= {maximum}, got {value}")
        check_number("label_smoothing", self.label_smoothing or 0, below=1)
        check_number("input_shrinkage", self.input_shrinkage or 0)
        if self.validation is not None:
            check_number("validation", self.validation)
            if self.validation > 1 and self.validation % 1:
                raise InputError(
                    f"`validation` must be a fraction < 1 or a row count, got {self.validation}"
                )
        if self.time_limit is not None:
            check_number("time_limit", self.time_limit, allow_zero=False)
        check_number("warmup", self.warmup)
        if self.warmup >= 1 and self.warmup % 1 == 0:  # the command line parses it as a float
            object.__setattr__(self, "warmup", int(self.warmup))
        if self.class_weight is not None and self.class_weight != "balanced":
            object.__setattr__(self, "class_weight", _parse_class_weights(self.class_weight))
        self._check_combinations()
        check_recipe(self)

    def _check_combinations(self) -> None:
        if self.input_shrinkage and not self.uses_adam:
            raise InputError('`input_shrinkage` requires `optimizer="adam"`')
        if self.quantiles and self.loss != "quantile":
            raise InputError('`quantiles` requires `loss="quantile"`')
        if self.quantiles:
            LossSpec("quantile", self.quantiles)  # which checks their range
        if self.epochs is not None and self.iterations is not None:
            raise InputError("pass `epochs` or `iterations`, not both")
        if self.momentum and self.optimizer != "sgd":
            raise InputError('`momentum` is for sgd; pass `optimizer="sgd"`, or omit it')
        if self.nesterov and not self.momentum:
            raise InputError("`nesterov` requires `momentum` > 0, such as 0.9")
        if self.patience is not None and self.validation == 0:
            raise InputError("`patience` requires validation rows, but `validation` is 0")

    @classmethod
    def from_settings(cls, preset: str | None = None, **settings: Any) -> Self:
        """A preset, or the default recipe, overridden by each setting that is not None."""
        settings = {name: value for name, value in settings.items() if value is not None}
        if preset is None:
            return cls(**settings)
        check_choice("preset", preset, PRESETS)
        values = {**PRESETS[preset], **settings}
        if "epochs" in settings:
            values["iterations"] = settings.get("iterations")
        if "activation" not in settings:  # the preset's last activation is repeated as needed
            names, depth = values["activation"], len(cls(layers=values["layers"]).layers or ())
            values["activation"] = (*names, *names[-1:] * depth)[: max(depth, 1)]
        return cls(**values)

    @property
    def loss_name(self) -> str | None:
        """The key in `formulas.LOSSES`, if `loss` is given."""
        return self.loss and LOSS_ALIASES.get(self.loss, self.loss)

    @property
    def uses_adam(self) -> bool:
        return self.optimizer in ("adam", "adamw")

    @property
    def is_tuned(self) -> bool:
        """Whether the tuned settings of `portfolio.py` apply, or else plain ones."""
        return self.embeddings and self.uses_adam

    @property
    def has_default_length(self) -> bool:
        return self.epochs is None and self.iterations is None and self.patience is None

    @property
    def networks_per_recipe(self) -> int:
        return DEFAULT_FOLDS if self.models is None else self.models

    @property
    def selects_epoch(self) -> bool:
        """Whether validation rows, if there are any, decide which epoch's weights are kept."""
        return self.patience is not None or (self.keep_best and self.iterations is None)

    def remove_test_holdout(self) -> Self:
        """For a fit that is tested elsewhere: rows are held out only to select an epoch."""
        if self.networks_per_recipe > 1:
            return replace(self, validation=None) if self.validation else self
        return self if self.selects_epoch else replace(self, validation=0)


def _parse_class_weights(value: Any) -> dict[str, float]:
    """From a mapping, or from text such as "yes=5,no=1"."""
    try:
        if isinstance(value, str):
            value = dict(item.rsplit("=", 1) for item in value.split(","))
        weights = {str(label).strip(): float(weight) for label, weight in value.items()}
    except (AttributeError, TypeError, ValueError):
        raise InputError(
            '`class_weight` must be "balanced", or classes with their weights such as '
            f'"yes=5,no=1", got {value!r}'
        ) from None
    for weight in weights.values():
        check_number("class_weight", weight, allow_zero=False)
    return weights


_PLAIN_SGD = {
    "models": 1,
    "optimizer": "sgd",
    "schedule": "constant",
    "dropout": 0.0,
    "label_smoothing": 0.0,
    "weight_decay": 0.0,
    "keep_best": False,
    "scaling": "minmax",
    "embeddings": False,
    "warmup": 0.0,
}
PRESETS: dict[str, dict[str, Any]] = {
    "wdbc": {
        **_PLAIN_SGD,
        "layers": (50, 50),
        "activation": ("sigmoid",),
        "loss": "softmax",
        "init": "lecun",
        "learning_rate": 0.01,  # published as 0.0001, on the gradient summed over the batch
        "batch_size": 100,
        "iterations": 15_000,
        "validation": 100,
    },
    "wine": {
        **_PLAIN_SGD,
        "layers": (50, 30),
        "activation": ("tanh", "relu"),
        "loss": "sigmoid",
        "init": "positive",
        "learning_rate": 0.1,
        "batch_size": ALL_ROWS,
        "iterations": 2000,
        "validation": 0.2,
    },
}
