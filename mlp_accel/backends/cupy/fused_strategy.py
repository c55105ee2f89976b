"""The fused strategy: two tensor-core kernels a step, for chains of dense layers."""

from itertools import accumulate
from typing import NamedTuple

from mlp_accel.core.inputs import EmbeddingInput
from mlp_accel.core.spec import NetworkSpec
from mlp_accel.kernels.cuda.source import SourceOptions
from mlp_accel.utils.integers import ceil_div, round_up

from .context import GpuContext
from .cublas import Matrices
from .device import Device, Pointer
from .group import MAX_LAUNCH_FLOPS, GroupKey, ModelGroup
from .layout import CHUNK_SIZE, TILE_WIDTH, ParameterLayout
from .model import TENSOR_CORE_CAPABILITY
from .program import CudaRecord

MAX_LAYERS = 32  # FUSED_LAYER_CAPACITY in fused_network.cuh, without the input stage
# Every row tile reads all the weights twice. Above this count, cuBLAS reads far fewer bytes.
MAX_EFFICIENT_WEIGHTS = 2**20
MAX_WEIGHTS = 2**30  # the kernels index them with 32 bits
# The row capacities of a tile, each with the blocks per multiprocessor up to which it is used.
TILE_CAPACITIES = {8: 1, 16: 1, 32: 2, 64: None}
MAX_UNSLICED_ROWS = 1024  # a larger batch is summed in slices, by separate blocks
MAX_SLICES = 64
ROW_INFO_SIZE = 3  # in float32 values


class TileSizes(NamedTuple):
    """The fields of a `TileLayout` record, and the shared memory that it needs."""

    row_capacity: int
    even_offset: int
    odd_offset: int
    shared_bytes: int


def list_widths(spec: NetworkSpec) -> list[int]:
    """Return the output width of the input stage, and then of each layer."""
    return [int(spec.input.output_width), *(layer.output_width for layer in spec.layers)]


def compute_tile_sizes(spec: NetworkSpec, row_capacity: int) -> TileSizes:
    widths = list_widths(spec)
    feature_widths = [spec.input_width] if isinstance(spec.input, EmbeddingInput) else []
    even_size, odd_size = (
        row_capacity * (round_up(max(tile_widths), TILE_WIDTH) + 16)
        for tile_widths in (widths[::2], widths[1::2] + feature_widths)
    )
    even_offset = ROW_INFO_SIZE * row_capacity
    odd_offset = even_offset + even_size
    return TileSizes(row_capacity, even_offset, odd_offset, 4 * (odd_offset + odd_size))


def select_tile_sizes(
    device: Device, spec: NetworkSpec, row_count: int, slot_count: int
) -> TileSizes:
    """Return the smallest tile whose blocks all run at once, or else the largest that fits."""
    selected = compute_tile_sizes(spec, min(TILE_CAPACITIES))
    for row_capacity, resident_blocks in TILE_CAPACITIES.items():
        sizes = compute_tile_sizes(spec, row_capacity)
        # The largest tile reads no fewer weights per row, so it must not lower the occupancy.
        if sizes.shared_bytes * (1 if resident_blocks else 2) > device.shared_bytes:
            break
        selected = sizes
        block_count = slot_count * ceil_div(row_count, row_capacity)
        max_blocks = (resident_blocks or 0) * device.multiprocessor_count
        if row_count <= row_capacity or block_count <= max_blocks:
            break
    return selected


class FusedGroup(ModelGroup):
    name = "fused"
    max_graph_steps = 32

    def __init__(self, context: GpuContext, key: GroupKey, slot_count: int) -> None:
        self._slice_count = min(ceil_div(key.batch_size, MAX_UNSLICED_ROWS), MAX_SLICES)
        super().__init__(context, key, slot_count)
        self._network = self._create_network()
        self._tiles: dict[int, tuple[CudaRecord, TileSizes]] = {}  # by row count
        constants = self.program.constants
        self._update_shared_bytes = 4 * constants["UPDATE_WARPS"] * (constants["PARTIAL_SIZE"] + 1)

    @classmethod
    def find_unsupported_feature(cls, device: Device, key: GroupKey) -> str | None:
        spec = key.structure.spec
        if device.compute_capability < TENSOR_CORE_CAPABILITY:
            return f"sm_{device.compute_capability}"
        if spec.dtype != "float32":
            return spec.dtype
        if key.is_sparse or key.is_validation_sparse:
            return "sparse features"
        if len(spec.dense_layers) < len(spec.all_layers):
            return "layers other than dense ones"
        if len(spec.layers) > MAX_LAYERS:
            return f"more than {MAX_LAYERS} layers"
        shared_bytes = compute_tile_sizes(spec, min(TILE_CAPACITIES)).shared_bytes
        if shared_bytes > device.shared_bytes or spec.parameter_count > MAX_WEIGHTS:
            return f"layer widths {list_widths(spec)}"
        return None

    @classmethod
    def is_efficient(cls, key: GroupKey) -> bool:
        layers = key.structure.spec.layers
        return sum(x.input_width * x.output_width for x in layers) <= MAX_EFFICIENT_WEIGHTS

    @classmethod
    def get_source_options(cls, key: GroupKey) -> SourceOptions:
        spec = key.structure.spec
        has_embedding = isinstance(spec.input, EmbeddingInput)
        formulas, matmul_dtype = key.structure.formulas, spec.precision.matmul_dtype
        return SourceOptions("fused", spec.dtype, formulas, matmul_dtype, has_embedding)

    def create_layout(self) -> ParameterLayout:
        slice_counts = None
        if self._slice_count > 1 or self.key.structure.is_clipped:
            infos = (info for layer in self.spec.layers for info in layer.parameters)
            slice_counts = {info.name: self._slice_count for info in infos}
        weight_names = {layer.parameters[0].name for layer in self.spec.layers}
        return ParameterLayout(self.spec, slice_counts, weight_names)

    def launch_backpropagation(self, step_offset: int) -> None:
        # The first step reads the step counter that the preceding kernel writes.
        selector = self.create_selector(step_offset=step_offset)
        self._launch_rows(selector, self.key.batch_size, overlaps_previous=step_offset > 0)
        block_count = self.embedding.task_count + self._network.tile_count * self._slice_count
        self.program.launch(
            "update_tiles",
            (block_count, self.slot_count),
            *(self.record, self._network, step_offset),
            shared_bytes=self._update_shared_bytes,
            overlaps_previous=True,
        )

    def launch_validation(self, validation_index: int, row_count: int) -> None:
        max_rows = MAX_LAUNCH_FLOPS // (self.slot_count * self.spec.flops_per_row)
        capacity = min(self.key.validation_capacity, max(max_rows, 1))
        for first_row in range(0, row_count, capacity):
            count = min(capacity, row_count - first_row)
            selector = self.create_selector(
                validation_index, first_row=first_row, row_capacity=count
            )
            self._launch_rows(selector, count)

    def _launch_rows(
        self, selector: CudaRecord, row_count: int, overlaps_previous: bool = False
    ) -> None:
        padded_count = round_up(row_count, min(TILE_CAPACITIES))
        if padded_count not in self._tiles:
            sizes = select_tile_sizes(self.context, self.spec, padded_count, self.slot_count)
            fields = sizes._asdict()
            del fields["shared_bytes"]
            self._tiles[padded_count] = self.program.create_record("TileLayout", **fields), sizes
        tile_layout, sizes = self._tiles[padded_count]
        self.program.launch(
            "backpropagate_rows",
            (ceil_div(row_count, sizes.row_capacity), self.slot_count),
            *(self.record, self._network, tile_layout, selector),
            shared_bytes=sizes.shared_bytes,
            overlaps_previous=overlaps_previous,
        )

    def _create_network(self) -> CudaRecord:
        spec, batch_size, widths = self.spec, self.key.batch_size, list_widths(self.spec)
        has_embedding = isinstance(spec.input, EmbeddingInput)
        # The workspace holds the raw features, and then the outputs and deltas of each layer.
        matrix_widths = [spec.input_width * has_embedding]
        for index, width in enumerate(widths):
            matrix_widths += [
                width * (index < len(spec.layers)),
                width * (index > 0 or has_embedding),
            ]
        matrix_widths = [round_up(width, TILE_WIDTH) for width in matrix_widths]
        *offsets, workspace_size = accumulate((batch_size * x for x in matrix_widths), initial=0)
        workspace = self.allocate(workspace_size)

        layers, tile_count = [], 0
        for index, width in enumerate(widths):
            fields = {}
            if index:
                layer = spec.layers[index - 1]
                weights, biases = (self.layout[info] for info in layer.parameters)
                fields = {
                    "activation": self.get_activation_index(layer),
                    "weights_index": weights.parameter_index,
                    "weights_offset": weights.offset,
                    "biases_offset": biases.offset,
                    "first_tile": tile_count,
                }
                tile_count += weights.padded_size // CHUNK_SIZE
            record = self.program.create_record(
                "FusedLayer",
                outputs_offset=offsets[1 + 2 * index],
                deltas_offset=offsets[2 + 2 * index],
                width=width,
                dropout_index=index if index in self.key.dropout_layers else -1,
                **fields,
            )
            layers.append(record)

        embedding = self.program.create_record("Embedding", **self.embedding.fields)
        if has_embedding and batch_size:
            features, deltas = (
                Matrices(
                    Pointer.from_array(workspace, offsets[index]),
                    (batch_size, matrix_widths[index]),
                    workspace_size,
                )
                for index in (0, 2)
            )
            embedding = self.bind_embedding(features, deltas)
        return self.program.create_record(
            "FusedNetwork",
            workspace=workspace,
            workspace_size=workspace_size,
            features_offset=offsets[0],
            embedding=embedding,
            feature_count=spec.input_width,
            layer_count=len(spec.layers),
            tile_count=tile_count,
            slice_rows=round_up(ceil_div(batch_size, self._slice_count or 1), 16),
            layers=tuple(layers),
        )
