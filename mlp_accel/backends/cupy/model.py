"""One network's state in device memory, and what decides which networks can share a launch."""

import os
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from mlp_accel.core.blocks import Block, DenseBlock, DropoutBlock, ResidualBlock
from mlp_accel.core.inputs import EmbeddingInput, PeriodicColumns
from mlp_accel.core.optimizer import Optimizer
from mlp_accel.core.precision import Precision
from mlp_accel.core.spec import NetworkSpec
from mlp_accel.errors import BackendError
from mlp_accel.kernels.cuda.emitter import RULES, FormulaSet
from mlp_accel.kernels.formulas import get_dropout_constants
from mlp_accel.utils.arrays import Array
from mlp_accel.utils.checks import check_choice

from .context import GpuContext
from .embedding import list_feature_indices

MAX_RESIDENT_ROW_ARRAYS = 4
TENSOR_CORE_CAPABILITY = 80  # the first with TF32 and bfloat16


class ModelStructure(NamedTuple):
    """A model without the hyperparameters that may differ within a group."""

    spec: NetworkSpec  # the result of `normalize_spec`
    rule: str  # a key of `emitter.RULES`
    has_average: bool
    is_clipped: bool
    forced_strategy: str  # empty if the first suitable strategy is used

    @property
    def state_row_count(self) -> int:
        return 1 + RULES[self.rule].moments + self.has_average

    @property
    def formulas(self) -> FormulaSet:
        return list_formulas(self.spec)


class DeviceModel:
    """`state` has the flat parameters in row 0, and then the optimizer's moments."""

    def __init__(
        self,
        context: GpuContext,
        spec: NetworkSpec,
        optimizer: Optimizer,
        forced_strategy: str = "",
        rule: str | None = None,
        state: Array = None,
    ) -> None:
        """`rule` overrides the optimizer's. `state` is an existing array to use."""
        self.context, self.spec, self.optimizer = context, spec, optimizer
        self.structure = ModelStructure(
            normalize_spec(spec),
            rule or optimizer.rule,
            optimizer.has_average,
            optimizer.clip_norm is not None,
            forced_strategy,
        )
        shape = self.structure.state_row_count, spec.parameter_count
        self.state = context.create_zeros(shape, spec.dtype) if state is None else state
        rates = [_get_dropout_rate(layer.block) for layer in spec.all_layers]
        self.dropout_layers = frozenset(index for index, rate in enumerate(rates) if rate)
        rate_dtype = np.dtype([("threshold", "uint32"), ("scale", spec.dtype)], align=True)
        dropout_rates = np.array(list(map(get_dropout_constants, rates)), rate_dtype)
        rate_scales = np.array(optimizer.get_rate_scales(len(spec.parameters)), spec.dtype)
        self.job_fields: dict[str, Any] = {
            "flat_state": self.state,
            "dropout_rates": context.upload(dropout_rates.view(np.uint8)),
            "rate_scales": context.upload(rate_scales),
            "group_lasso": optimizer.group_lasso,
            "clip_norm": optimizer.clip_norm or 0,
            "clip_factor": 1,
            "one_minus_ema_decay": 1 - (optimizer.ema_decay or 0),
            "constants": optimizer.constants,
        }
        if isinstance(spec.input, EmbeddingInput):
            self.job_fields["feature_indices"] = context.upload(list_feature_indices(spec.input))
        self._resident_rows: dict[int, tuple[np.ndarray, Array]] = {}

    def upload_rows(self, row_indices: np.ndarray) -> Array:
        """Upload the row indices of a `Data`, once for all the calls that use the same array."""
        entry = self._resident_rows.pop(id(row_indices), None)
        if entry is None:
            entry = row_indices, self.context.upload(row_indices)
            if len(self._resident_rows) == MAX_RESIDENT_ROW_ARRAYS:
                del self._resident_rows[next(iter(self._resident_rows))]
        self._resident_rows[id(row_indices)] = entry
        return entry[1]


def resolve_precision(context: GpuContext, spec: NetworkSpec) -> NetworkSpec:
    """Apply MLP_ACCEL_TF32, and check that the GPU supports the precision."""
    uses_tf32 = os.environ.get("MLP_ACCEL_TF32") or "0"
    check_choice("MLP_ACCEL_TF32", uses_tf32, ("0", "1"))
    matmul_dtype = spec.precision.matmul_dtype
    if matmul_dtype == "bfloat16" and context.compute_capability < TENSOR_CORE_CAPABILITY:
        raise BackendError(
            f'`precision="bfloat16"` requires sm_{TENSOR_CORE_CAPABILITY}, but the GPU is '
            f'sm_{context.compute_capability}; pass `precision="float32"`'
        )
    if uses_tf32 == "1" and matmul_dtype == "float32":
        return replace(spec, precision=Precision("float32", "tf32"))
    return spec


@lru_cache(maxsize=256)
def normalize_spec(spec: NetworkSpec) -> NetworkSpec:
    """Replace the values that a `Job` holds, or that only initialization uses, by fixed ones."""
    spec = remove_dropout(spec)
    if not isinstance(spec.input, EmbeddingInput):
        return spec
    embeddings = tuple(
        PeriodicColumns(tuple(range(len(each.columns))), each.units, each.frequency_count)
        if isinstance(each, PeriodicColumns)
        else each
        for each in spec.input.embeddings
    )
    return replace(spec, input=EmbeddingInput(spec.input_width, embeddings))


def remove_dropout(spec: NetworkSpec) -> NetworkSpec:
    """Return `spec` with all dropout rates set to 0, and the same layer indices."""

    def remove(block: Block) -> Block:
        if isinstance(block, ResidualBlock):
            return ResidualBlock(tuple(map(remove, block.blocks)))
        if isinstance(block, DenseBlock):
            return replace(block, dropout=0.0)
        return DropoutBlock(0.0) if isinstance(block, DropoutBlock) else block

    return replace(spec, blocks=tuple(map(remove, spec.blocks)))


def count_row_values(spec: NetworkSpec, is_sparse: bool) -> int:
    """Return the number of dense values that the forward pass holds for one row."""
    input_width = 0 if is_sparse else int(spec.input.output_width)
    return input_width + sum(layer.output_width for layer in spec.all_layers)


def list_activations(spec: NetworkSpec) -> list[str]:
    """Return the distinct activations, starting with "identity"."""
    names = {getattr(layer.block, "activation", "identity") for layer in spec.all_layers}
    return ["identity", *sorted(names - {"identity"})]


def list_formulas(spec: NetworkSpec) -> FormulaSet:
    return FormulaSet(tuple(list_activations(spec)), (spec.loss.name,))


def _get_dropout_rate(block: Block) -> float:
    if isinstance(block, DropoutBlock):
        return block.rate
    return block.dropout if isinstance(block, DenseBlock) else 0.0
