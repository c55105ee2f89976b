"""Models that step together: their buffers, and the launches that all strategies share."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from mlp_accel.core.spec import LayerInfo
from mlp_accel.kernels.cuda.emitter import RULES
from mlp_accel.kernels.cuda.source import SourceOptions, get_source
from mlp_accel.utils.arrays import Array
from mlp_accel.utils.integers import ceil_div

from .context import GpuContext
from .cublas import Matrices
from .device import Device
from .embedding import plan_embedding
from .layout import ParameterLayout
from .model import ModelStructure
from .program import CudaRecord

# About 0.1 s on a small GPU. Windows resets a display GPU after a launch of 2 s.
MAX_LAUNCH_FLOPS = 2**38
REDUCTION_SHARED_BYTES = 128  # two doubles for each warp of a block


class GroupKey(NamedTuple):
    """What the models of a group have in common. It determines how their results are rounded."""

    structure: ModelStructure
    batch_size: int  # 0 without training steps
    is_sparse: bool
    is_validation_sparse: bool
    validation_capacity: int  # a power of two that bounds the rows of a validation launch, or 0
    dropout_layers: frozenset[int] = frozenset()  # where any model of the group has dropout


class ModelGroup(ABC):
    """The base class of the strategies. Each model occupies one slot of every buffer.

    The buffers are never reallocated, since the captured graphs refer to them.
    """

    name: ClassVar[str]
    max_graph_steps: ClassVar[int]

    def __init__(self, context: GpuContext, key: GroupKey, slot_count: int) -> None:
        self.context, self.key, self.slot_count = context, key, slot_count
        self.spec = spec = key.structure.spec
        self.byte_count = 0
        self.layout = layout = self.create_layout()
        self.program = context.get_program(get_source(self.get_source_options(key)))
        self.common_program = context.get_program(get_source(SourceOptions("steps", spec.dtype)))
        self.embedding = plan_embedding(context, self.program, spec, layout, key.batch_size)
        self._embedding_record: CudaRecord | None = None
        self._graphs: dict[int, Any] = {}  # by step count; None until the count recurs

        structure, graph_steps = key.structure, self.program.constants["MAX_GRAPH_STEPS"]
        partial_count = layout.dense_chunk_count + self.embedding.task_count
        self.jobs = self.allocate(self.program.get_dtype("Job").itemsize, "uint8")
        self.state = self.allocate(structure.state_row_count * layout.padded_count)
        self.gradient = self.allocate(layout.gradient_count if key.batch_size else 0)
        self.record = self.program.create_record(
            "Group",
            jobs=self.jobs,
            state=self.state,
            gradient=self.gradient,
            gradient_squares=self.allocate(partial_count * structure.is_clipped, "float64"),
            step_scores=self.allocate(graph_steps * key.batch_size * 2),
            weight_squares=self.allocate(graph_steps * partial_count if key.batch_size else 0),
            parameters=context.upload(layout.pack_parameters(self.program)),
            chunk_parameters=context.upload(layout.list_chunk_parameters()),
            loss_constants=context.upload(np.array(spec.loss.constants or [0], spec.dtype)),
            padded_count=layout.padded_count,
            flat_count=spec.parameter_count,
            gradient_count=layout.gradient_count,
            dense_chunk_count=layout.dense_chunk_count,
            partial_count=partial_count,
            state_row_count=structure.state_row_count,
            average_row=structure.state_row_count - 1 if structure.has_average else 0,
            batch_size=key.batch_size,
            rule=list(RULES).index(structure.rule),
            loss=structure.formulas.losses.index(spec.loss.name),
            loss_constant_count=spec.loss.outputs_per_target,
        )

    @classmethod
    def find_unsupported_feature(cls, device: Device, key: GroupKey) -> str | None:
        """Return what prevents this strategy from running `key`, or None."""
        return None

    @classmethod
    def is_efficient(cls, key: GroupKey) -> bool:
        """Return whether to select this strategy for `key` when it is not forced."""
        return True

    @classmethod
    @abstractmethod
    def get_source_options(cls, key: GroupKey) -> SourceOptions:
        """Return the program with the strategy's own kernels."""

    @abstractmethod
    def create_layout(self) -> ParameterLayout: ...

    @abstractmethod
    def launch_backpropagation(self, step_offset: int) -> None:
        """Launch a step up to its gradient, or including its update if `gradient` is None."""

    @abstractmethod
    def launch_validation(self, validation_index: int, row_count: int) -> None:
        """Launch the forward pass and the scoring of the first `row_count` validation rows."""

    def allocate(self, size: int, dtype: str | None = None) -> Array:
        """Return `size` zeros for each slot, or None if `size` is 0."""
        if not size:
            return None
        array = self.context.create_zeros((self.slot_count, size), dtype or self.spec.dtype)
        self.byte_count += array.nbytes
        return array

    def get_activation_index(self, layer: LayerInfo) -> int:
        """Return the `kind` by which the kernels select the layer's activation."""
        return self.key.structure.formulas.activations.index(vars(layer.block)["activation"])

    def create_matrix_record(self, matrices: Matrices) -> CudaRecord:
        row_count, width = matrices.shape
        return self.program.create_record(
            "Matrix",
            values=matrices.pointer,
            slot_stride=matrices.stride,
            row_stride=width,
            row_count=row_count,
            width=width,
        )

    def bind_embedding(self, features: Matrices, deltas: Matrices) -> CudaRecord:
        """Return the `Embedding` record of the training batch, whose buffers these are."""
        self._embedding_record = self.program.create_record(
            "Embedding",
            features=self.create_matrix_record(features),
            deltas=self.create_matrix_record(deltas),
            **self.embedding.fields,
        )
        return self._embedding_record

    def create_selector(self, validation_index: int = -1, **fields: int) -> CudaRecord:
        return self.program.create_record(
            "BatchSelector", validation_index=validation_index, **fields
        )

    def run_steps(self, step_count: int) -> None:
        """Advance every model by `step_count` steps, or up to its `Job.stop_step`."""
        for first_step in range(0, step_count, self.max_graph_steps):
            count = min(self.max_graph_steps, step_count - first_step)
            launch_steps: Callable[[], None] = partial(self._launch_steps, count)
            if count not in self._graphs:
                # The first use is not captured, so that cuBLAS loads its kernels beforehand.
                launch_steps()
                self._graphs[count] = None
                continue
            if self._graphs[count] is None:
                self._graphs[count] = self.context.capture_graph(launch_steps)
            self._graphs[count].launch()

    def launch_group_lasso(self) -> None:
        if self.spec.dense_layers:
            weights = self.layout[self.spec.dense_layers[0].parameters[0]]
            block_count = ceil_div(weights.info.shape[0], self.program.constants["BLOCK_WARPS"])
            self.launch_common("apply_group_lasso", block_count, weights.parameter_index)

    def launch_common(
        self, name: str, block_count: int, *arguments: Any, shared_bytes: int = 0
    ) -> None:
        """Launch a kernel of steps.cu for all slots."""
        if block_count:
            grid, shared_bytes = (
                (block_count, self.slot_count),
                shared_bytes or REDUCTION_SHARED_BYTES,
            )
            self.common_program.launch(
                name, grid, self.record, *arguments, shared_bytes=shared_bytes
            )

    def _launch_steps(self, step_count: int) -> None:
        chunk_count, is_clipped = self.layout.dense_chunk_count, self.key.structure.is_clipped
        for step_offset in range(step_count):
            self.launch_backpropagation(step_offset)
            if is_clipped:
                self.launch_common("sum_gradient_squares", chunk_count, step_offset)
                self.launch_common("compute_clip_factor", 1)
                self.launch_common(
                    "update_tables",
                    *(self.embedding.table_task_count, self._embedding_record, step_offset),
                    shared_bytes=self.program.get_dtype("TableScratch").itemsize,
                )
            if self.gradient is not None:
                self.launch_common("update_chunks", chunk_count, step_offset)
        self.launch_common("finish_steps", 1, step_count)
