"""Translates options to a `NetworkSpec` and a `TrainingConfig`, filling in the defaults.

`mlp-accel --help` imports this module, so it must not import NumPy.
"""

from __future__ import annotations

from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from mlp_accel.core.blocks import DenseBlock
from mlp_accel.core.inputs import (
    CategoryColumns,
    DenseInput,
    EmbeddedColumns,
    EmbeddingInput,
    Input,
    PeriodicColumns,
)
from mlp_accel.core.loss import LossSpec
from mlp_accel.core.optimizer import Optimizer
from mlp_accel.core.spec import NetworkSpec
from mlp_accel.errors import InputError
from mlp_accel.training.config import Stopping, TrainingConfig

from .portfolio import PORTFOLIO, Variant

if TYPE_CHECKING:
    from .options import Options

FREQUENCY_COUNT = 8
PERIODIC_UNITS = 3
MAX_FREQUENCY_PER_ROW = 0.001  # bounds `frequency_scale`: few rows support only a smooth function
PLAIN_LEARNING_RATES = {"adam": 0.01, "adamw": 0.01, "rmsprop": 0.001, "sgd": 0.05}
PLAIN_ADAM_DECAY = 0.1
MAX_DECAY = 1.0
ADAM_BETA2 = 0.98
AVERAGE_SPAN = 0.08  # the time constant of the weights' moving average, as a fraction of the steps
OUTPUT_RATE = 0.5  # a factor on the learning rate
REFERENCE_ROWS = 8000  # the batch size and the FLOPs grow with the square root of rows over this
REFERENCE_BATCH_SIZE = 135
REFERENCE_FLOPS = 4e10  # for one network
PATIENCE_FRACTION, MIN_PATIENCE = 0.45, 4  # of early stopping, if the epochs are derived
MAX_SMOOTHED_VALUES = 2**25  # rows x classes, since smoothed targets are a dense matrix


class ProblemShape(NamedTuple):
    """What a recipe depends on, of a table. The column indices are those of `Encoder`."""

    input_width: int
    output_width: int
    loss: LossSpec
    row_count: int  # that one network trains on
    has_validation: bool
    scaled_columns: tuple[int, ...] = ()
    quantile_columns: tuple[int, ...] = ()
    categories: CategoryColumns | None = None
    numeric_codes: CategoryColumns | None = None


class Recipe(NamedTuple):
    """Everything that determines a network but its rows."""

    options: Options
    variant: Variant
    spec: NetworkSpec
    config: TrainingConfig
    label_smoothing: float

    def summarize(self, row_count: int) -> dict[str, Any]:
        """The options, with the derived value in place of each None."""
        options, config = self.options, self.config
        return asdict(options) | {
            "layers": _choose_layers(options, self.variant),
            "loss": self.spec.loss.name,
            "dropout": _get_value(options.dropout, self.variant.dropout),
            "label_smoothing": self.label_smoothing,
            "input_shrinkage": config.optimizer.group_lasso
            / _compute_shrinkage_unit(config, row_count),
            "learning_rate": config.learning_rate,
            "weight_decay": config.weight_decay,
            "batch_size": config.batch_size,
            "epochs": config.epochs,
        }


def create_recipe(options: Options, variant: Variant, shape: ProblemShape) -> Recipe:
    spec = _create_spec(options, variant, shape)
    config = _create_config(options, variant, spec, shape)
    optimizer = Optimizer(
        options.optimizer,
        options.momentum,
        options.nesterov,
        group_lasso=_choose_group_lasso(options, variant, config, shape.row_count),
        clip_norm=options.clip_norm,
    )
    learning_rate = _get_value(options.learning_rate, PLAIN_LEARNING_RATES[options.optimizer])
    weight_decay = PLAIN_ADAM_DECAY if options.uses_adam else 0.0
    if options.is_tuned:
        step_count = config.count_steps(shape.row_count)
        learning_rate = config.learning_rate
        weight_decay = min(2 * variant.total_decay / (learning_rate * step_count), MAX_DECAY)
        optimizer = replace(
            optimizer,
            beta2=ADAM_BETA2,
            ema_decay=max(0.0, 1 - 1 / (AVERAGE_SPAN * step_count)),
            learning_rate_scales=_list_rate_scales(spec, variant, shape),
        )
    config = replace(
        config,
        optimizer=optimizer,
        learning_rate=learning_rate,
        weight_decay=_get_value(options.weight_decay, weight_decay),
    )
    return Recipe(options, variant, spec, config, _choose_label_smoothing(options, variant, shape))


def check_recipe(options: Options) -> None:
    """Run the range checks of the spec and the config, before any table is read."""
    create_recipe(options, PORTFOLIO[0], ProblemShape(1, 2, LossSpec("softmax"), 1, True))


def _compute_shrinkage_unit(config: TrainingConfig, row_count: int) -> float:
    """The group lasso for `input_shrinkage=1`: the signal that chance gives a useless input."""
    return float((config.get_batch_size(row_count) / row_count) ** 0.5)


def _get_value(value: Any, default: Any) -> Any:
    return default if value is None else value


def _choose_layers(options: Options, variant: Variant) -> tuple[int, ...]:
    depth = len(options.activation) if len(options.activation) > 1 else variant.depth
    return (variant.width,) * depth if options.layers is None else options.layers


def _create_spec(options: Options, variant: Variant, shape: ProblemShape) -> NetworkSpec:
    spec = NetworkSpec.from_widths(
        (shape.input_width, *_choose_layers(options, variant), shape.output_width),
        options.activation,
        shape.loss,
        _get_value(options.dropout, variant.dropout),
        options.dtype,
        options.precision,
        options.normalization,
        options.residual,
    )
    first, *others = spec.blocks
    if options.dropout is None and isinstance(first, DenseBlock):
        first = replace(first, dropout=variant.input_dropout)
    return replace(spec, input=_create_input(variant, shape), blocks=(first, *others))


def _create_input(variant: Variant, shape: ProblemShape) -> Input:
    embeddings: list[EmbeddedColumns] = []
    columns = shape.scaled_columns
    if variant.embeds_quantiles and shape.quantile_columns:
        columns = shape.quantile_columns
    if columns:
        scale = min(variant.frequency_scale, shape.row_count * MAX_FREQUENCY_PER_ROW)
        embeddings.append(PeriodicColumns(columns, PERIODIC_UNITS, FREQUENCY_COUNT, scale))
    embeddings += filter(None, (shape.categories, shape.numeric_codes))
    if embeddings:
        return EmbeddingInput(shape.input_width, tuple(embeddings))
    return DenseInput(shape.input_width)


def _create_config(
    options: Options, variant: Variant, spec: NetworkSpec, shape: ProblemShape
) -> TrainingConfig:
    """All but the optimizer and its weight decay."""
    row_count, epochs = shape.row_count, options.epochs
    if epochs is None and options.iterations is None:
        epochs = round(_choose_epochs(spec, row_count) * variant.length)
    config = TrainingConfig(
        epochs=epochs,
        iterations=options.iterations,
        batch_size=_get_value(options.batch_size, _choose_batch_size(row_count)),
        learning_rate=_get_value(options.learning_rate, variant.learning_rate),
        schedule=options.schedule,
        warmup=options.warmup,
        l2=options.l2,
    )
    stopping = None
    if shape.has_validation and options.selects_epoch:
        default_patience = epochs
        if epochs and options.has_default_length and options.is_tuned:
            default_patience = max(MIN_PATIENCE, round(PATIENCE_FRACTION * epochs))
        stopping = Stopping(_get_value(options.patience, default_patience))
    return replace(config, batch_size=config.get_batch_size(row_count), stopping=stopping)


def _choose_batch_size(row_count: int) -> int:
    batch_size = REFERENCE_BATCH_SIZE * (row_count / REFERENCE_ROWS) ** 0.5
    return int(min(1024, max(32, 32 * round(batch_size / 32))))


def _choose_epochs(spec: NetworkSpec, row_count: int) -> int:
    """As many as the FLOPs for this row count allow, within bounds."""
    flops = REFERENCE_FLOPS * (row_count / REFERENCE_ROWS) ** 0.5
    min_epochs = max(4, min(16, 200_000 // row_count))
    max_epochs = max(100, min(400, 8000 // row_count))
    return int(min(max_epochs, max(min_epochs, flops / spec.flops_per_row / row_count)))


def _choose_group_lasso(
    options: Options, variant: Variant, config: TrainingConfig, row_count: int
) -> float:
    if options.input_shrinkage is None:
        return variant.group_lasso if options.is_tuned else 0.0
    return options.input_shrinkage * _compute_shrinkage_unit(config, row_count)


def _list_rate_scales(
    spec: NetworkSpec, variant: Variant, shape: ProblemShape
) -> tuple[float, ...]:
    input_scales = {
        "frequencies": variant.frequency_rate,
        "phases": variant.frequency_rate,
        "weights": variant.projection_rate,
        "biases": variant.projection_rate,
        "table": variant.table_rate,
    }
    scales = {info: input_scales[info.name.rpartition(".")[2]] for info in spec.input_parameters}
    if shape.numeric_codes and not variant.embeds_codes:
        scales[spec.input_parameters[-1]] = 0.0  # frozen at 0, which keeps the network's shape
    scales |= dict.fromkeys(spec.layers[-1].parameters, OUTPUT_RATE)
    scales |= dict.fromkeys(spec.layers[0].parameters, variant.first_layer_rate)
    return tuple(scales.get(info, 1.0) for info in spec.parameters)


def _choose_label_smoothing(options: Options, variant: Variant, shape: ProblemShape) -> float:
    """By default it is used only if calibration can follow."""
    if options.label_smoothing and shape.loss.name != "softmax":
        raise InputError(f"`label_smoothing` requires the softmax loss, got {shape.loss.name}")
    is_usable = (
        shape.loss.name == "softmax"
        and shape.row_count * shape.output_width <= MAX_SMOOTHED_VALUES
        and shape.has_validation
        and options.selects_epoch
    )
    return float(_get_value(options.label_smoothing, variant.label_smoothing * is_usable))
