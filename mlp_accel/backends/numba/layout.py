"""Choosing each matrix's layout. Vectors run along lines, so short lines waste lanes.

A batch of 96 rows fills its vectors better than a layer of 50 units does, and a batch of one row
far worse. `CostModel` decides.
"""

from functools import lru_cache
from typing import NamedTuple

from mlp_accel.core.blocks import NormalizationBlock
from mlp_accel.core.spec import NetworkSpec
from mlp_accel.kernels.cpu.target import UNIT

from .cost_model import CostModel
from .packed_matmul import get_number_format, should_pack


class TrainingLayout(NamedTuple):
    weights_row_major: tuple[bool, ...]  # for each dense layer
    # The number of a block's leading rows whose activations are column-major.
    column_major_rows: int


def has_batch_normalization(spec: NetworkSpec) -> bool:
    """Its statistics span a training batch, which must then be one block with one layout."""
    return any(
        isinstance(layer.block, NormalizationBlock) and layer.block.kind == "batch"
        for layer in spec.all_layers
    )


def get_block_size(spec: NetworkSpec) -> int:
    """The most rows that one pass processes.

    Small networks keep a block's activations in cache; large ones amortize reading the weights.
    """
    weight_count = sum(info.size for layer in spec.dense_layers for info in layer.parameters)
    return 512 if weight_count > 2**17 else 256


@lru_cache(256)
def choose_training_layout(spec: NetworkSpec, row_count: int, is_sparse: bool) -> TrainingLayout:
    lane_count = UNIT.get_lane_count(spec.dtype)
    # The rows that do not fill a vector may be faster in a row-major block of their own.
    candidates = {0, row_count, row_count // lane_count * lane_count}
    if is_sparse or _should_pack_any(spec, row_count) or row_count > get_block_size(spec):
        candidates = {0}
    elif has_batch_normalization(spec):
        candidates = {0, row_count}
    return min(_choose_weight_layouts(spec, row_count, rows, is_sparse) for rows in candidates)[1]


@lru_cache(256)
def is_forward_row_major(
    spec: NetworkSpec, row_count: int, weights_row_major: tuple[bool, ...]
) -> bool:
    """The faster layout of the activations in a forward pass, given the weights' layouts."""
    if _should_pack_any(spec, row_count):
        return True
    model = CostModel.from_spec(spec)
    saving = model.estimate_other_layers(spec, row_count, False)
    saving -= model.estimate_other_layers(spec, row_count, True)
    for layer, row_major in zip(spec.dense_layers, weights_row_major, strict=True):
        saving += model.estimate_forward(layer, row_count, False, row_major)
        saving -= model.estimate_forward(layer, row_count, True, row_major)
    return saving >= 0


def _should_pack_any(spec: NetworkSpec, row_count: int) -> bool:
    """Packed products require row-major activations."""
    return any(should_pack(spec, row_count, layer) for layer in spec.dense_layers)


def _choose_weight_layouts(
    spec: NetworkSpec, row_count: int, column_major_rows: int, is_sparse: bool
) -> tuple[float, TrainingLayout]:
    model = CostModel.from_spec(spec)
    layouts: list[bool] = []
    row_counts = (column_major_rows, row_count - column_major_rows)
    total_cost = 2 * model.estimate_other_layers(spec, row_counts[0], False)
    total_cost += 2 * model.estimate_other_layers(spec, row_counts[1], True)
    for layer in spec.dense_layers:
        is_fixed = (is_sparse and not layouts) or get_number_format(spec) == "bfloat16"
        costs = {
            row_major: model.estimate_training(layer, *row_counts, row_major)
            for row_major in ((True,) if is_fixed else (True, False))
        }
        layouts.append(min(costs, key=costs.__getitem__))
        total_cost += costs[layouts[-1]]
    return total_cost, TrainingLayout(tuple(layouts), column_major_rows)
