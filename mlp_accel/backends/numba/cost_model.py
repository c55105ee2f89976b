"""Estimates of instruction counts, from the shapes alone, that choose layouts and microkernels."""

import math
from typing import Literal, NamedTuple, Self

from mlp_accel.core.blocks import DenseBlock, NormalizationBlock
from mlp_accel.core.spec import LayerInfo, NetworkSpec
from mlp_accel.kernels.cpu.gemm import MAX_SKIPPING_WIDTH, get_dot_tile_shape
from mlp_accel.kernels.cpu.target import MAX_TILE_HEIGHT, UNIT
from mlp_accel.utils.integers import ceil_div, round_up

from .matmul import get_max_skipping_k
from .zero_skipping import ReluLayers

# In units of one vector multiply-add.
TRANSPOSE_COST = 6  # for each vector
ACTIVATION_COST = 6
UPDATE_COST = 8
RELOAD_COST = 3
HORIZONTAL_SUM_COST = 2.6  # for each dot product
EMBEDDING_COST = 50
NORMALIZATION_LINE_COST = 40  # for each line whose statistics are horizontal sums
CALL_COST = 60
NARROW_TILE_COST = 1.6  # a tile that is one vector wide is limited by its loads
SKIPPING_LOAD_COST = 0.55  # for each vector of B, if half of A is zero
SKIPPING_MASK_COST = 25

MIN_ACCUMULATORS = 8  # fewer are limited by the latency of a multiply-add
L1_CACHE_VECTORS = 512

type ProductMethod = Literal["gemm", "dots", "skipping", "packed"]


class CostModel(NamedTuple):
    lane_count: int
    has_embeddings: bool
    relu_layers: ReluLayers

    @classmethod
    def from_spec(cls, spec: NetworkSpec) -> Self:
        lane_count = UNIT.get_lane_count(spec.dtype)
        return cls(lane_count, bool(spec.input_parameters), ReluLayers.from_spec(spec))

    def should_transpose(self, row_count: int, k: int, width: int) -> bool:
        """Whether transposing a column-major (k, width) operand is faster than dot products."""
        shape = (row_count, k, width)
        return self.estimate_transposed_matmul(*shape) < self.estimate_dot_matmul(*shape)

    def should_skip_in_pass(
        self, layer: LayerInfo, row_count: int, is_forward: bool, weights_row_major: bool
    ) -> bool:
        """Whether a pass over row-major activations should skip the zeros of its left operand."""
        costs = self._estimate_pass(layer, row_count, True, weights_row_major, is_forward)
        return min(costs, key=costs.__getitem__) == "skipping"

    def choose_gradient_method(
        self, layer: LayerInfo, row_count: int, row_major: bool, weights_row_major: bool
    ) -> ProductMethod:
        costs = self._estimate_gradient(layer, row_count, row_major, weights_row_major)
        return min(costs, key=costs.__getitem__)

    def estimate_other_layers(self, spec: NetworkSpec, row_count: int, row_major: bool) -> float:
        """One pass through the embeddings and the layers that are not dense."""
        if not row_count:
            return 0
        cost = 0.0
        if self.has_embeddings:  # they are computed in column-major order
            width = spec.input.output_width
            cost += EMBEDDING_COST * width * self.count_vectors(row_count)
            cost += self.estimate_transpose(row_count, width) * row_major
        for layer in spec.all_layers:
            if not isinstance(layer.block, DenseBlock):
                shape = (row_count, layer.input_width)
                line_count, length = shape if row_major else shape[::-1]
                cost += ACTIVATION_COST * line_count * self.count_vectors(length) + CALL_COST
            if isinstance(layer.block, NormalizationBlock):
                is_horizontal = row_major != (layer.block.kind == "batch")
                cost += NORMALIZATION_LINE_COST * line_count * is_horizontal
        return cost

    def count_vectors(self, length: int) -> int:
        return ceil_div(length, self.lane_count)

    def estimate_transpose(self, line_count: int, length: int) -> float:
        tile_count = self.count_vectors(line_count) * self.count_vectors(length)
        return TRANSPOSE_COST * self.lane_count * tile_count + CALL_COST

    def estimate_gemm(self, line_count: int, length: int, k: int) -> float:
        width = self.count_vectors(length) if length > self.lane_count else NARROW_TILE_COST
        return max(line_count * width, MIN_ACCUMULATORS) * k + CALL_COST

    def estimate_dots(self, line_count: int, column_count: int, k: int) -> float:
        count = max(line_count, 1.5) * round_up(
            column_count, get_dot_tile_shape(self.lane_count)[1]
        )
        return count * (self.count_vectors(k) + HORIZONTAL_SUM_COST) + CALL_COST

    def estimate_gemm_matmul(self, line_count: int, k: int, length: int) -> float:
        epilogue_cost = ACTIVATION_COST * line_count * self.count_vectors(length)
        return self.estimate_gemm(line_count, length, k) + epilogue_cost

    def estimate_transposed_matmul(self, row_count: int, k: int, width: int) -> float:
        return self.estimate_transpose(k, width) + self.estimate_gemm_matmul(row_count, k, width)

    def estimate_dot_matmul(self, row_count: int, k: int, width: int) -> float:
        # Each tile of rows reads all the weights, so the tiles must be few or the weights cached.
        if row_count > 2 * MAX_TILE_HEIGHT and width * self.count_vectors(k) > L1_CACHE_VECTORS:
            return math.inf
        epilogue_cost = (ACTIVATION_COST + RELOAD_COST) * row_count * self.count_vectors(width)
        return self.estimate_dots(row_count, width, k) + epilogue_cost + CALL_COST

    def estimate_skipping_gemm(self, line_count: int, length: int, k: int) -> float:
        vector_count = self.count_vectors(length)
        tile_count = ceil_div(vector_count, MAX_SKIPPING_WIDTH)
        load_count = max(vector_count + tile_count, MIN_ACCUMULATORS * tile_count)
        block_count = ceil_div(k, get_max_skipping_k(vector_count))
        block_cost = 2 * vector_count + SKIPPING_MASK_COST * tile_count
        line_cost = SKIPPING_LOAD_COST * load_count * k + block_cost * block_count
        return line_count * line_cost + CALL_COST

    def estimate_forward(
        self, layer: LayerInfo, row_count: int, row_major: bool, weights_row_major: bool
    ) -> float:
        costs = self._estimate_pass(layer, row_count, row_major, weights_row_major, is_forward=True)
        cost = min(costs.values())
        is_gather_transposed = layer.layer_index == 0 and not (row_major or self.has_embeddings)
        return (
            cost + is_gather_transposed * self.estimate_transpose(row_count, layer.input_width) / 2
        )

    def estimate_training(
        self, layer: LayerInfo, column_major_rows: int, row_major_rows: int, weights_row_major: bool
    ) -> float:
        line_count, length = _get_line_shape(layer, weights_row_major)
        vector_count = line_count * self.count_vectors(length)
        cost: float = UPDATE_COST * vector_count
        cost += RELOAD_COST * vector_count * bool(column_major_rows and row_major_rows)
        for row_count, row_major in ((column_major_rows, False), (row_major_rows, True)):
            if not row_count:
                continue
            arguments = (layer, row_count, row_major, weights_row_major)
            cost += self.estimate_forward(*arguments)
            cost += min(self._estimate_gradient(*arguments).values())
            if layer.layer_index or self.has_embeddings:
                cost += min(self._estimate_pass(*arguments, is_forward=False).values())
        return cost

    def _estimate_pass(
        self,
        layer: LayerInfo,
        row_count: int,
        row_major: bool,
        weights_row_major: bool,
        is_forward: bool,
    ) -> dict[ProductMethod, float]:
        """The cost of each method. `row_major` is the activations' layout."""
        k, width = get_pass_shape(layer, is_forward)
        if not row_major:
            return {"gemm": self.estimate_gemm_matmul(width, k, row_count)}
        shape, is_transposed = (row_count, k, width), weights_row_major != is_forward
        transpose_cost = self.estimate_transpose(k, width) * is_transposed
        costs: dict[ProductMethod, float] = {
            "gemm": transpose_cost + self.estimate_gemm_matmul(*shape)
        }
        if is_transposed:
            costs["dots"] = self.estimate_dot_matmul(*shape)
        if self.relu_layers.has_zeros(layer, of_inputs=is_forward):
            cost = self.estimate_skipping_gemm(row_count, width, k)
            cost += ACTIVATION_COST * row_count * self.count_vectors(width)
            costs["skipping"] = cost + transpose_cost
        return costs

    def _estimate_gradient(
        self, layer: LayerInfo, row_count: int, row_major: bool, weights_row_major: bool
    ) -> dict[ProductMethod, float]:
        """The cost of each method, with that of transposing a factor to the layout it requires."""
        shape = line_count, length, _ = (*_get_line_shape(layer, weights_row_major), row_count)
        transpose_cost = self.estimate_transpose(row_count, line_count if row_major else length)
        costs: dict[ProductMethod, float] = {"gemm": self.estimate_gemm(*shape)}
        if not row_major:
            costs = {"gemm": costs["gemm"] + transpose_cost, "dots": self.estimate_dots(*shape)}
        if self.relu_layers.has_zeros(layer, of_inputs=weights_row_major):
            costs["skipping"] = self.estimate_skipping_gemm(*shape) + transpose_cost
        return costs


def get_pass_shape(layer: LayerInfo, is_forward: bool) -> tuple[int, int]:
    """The shape of the right operand of a dense layer's forward or backward product."""
    if is_forward:
        return layer.input_width + 1, layer.output_width
    return layer.output_width, layer.input_width


def _get_line_shape(layer: LayerInfo, weights_row_major: bool) -> tuple[int, int]:
    shape = (layer.input_width + 1, layer.output_width)
    return shape if weights_row_major else shape[::-1]
