"""The cuBLAS strategy, which runs every network: batched products between element-wise kernels."""

from mlp_accel.core.inputs import EmbeddingInput
from mlp_accel.kernels.cuda.source import SourceOptions
from mlp_accel.utils.integers import round_up

from .batch_plan import BatchPlan
from .context import GpuContext
from .cublas import Matrices
from .group import GroupKey, ModelGroup
from .layer_planners import (
    PLANNER_TYPES,
    CudaSparseDensePlanner,
    create_planners,
    plan_backward_pass,
    plan_forward_pass,
)
from .layout import ParameterLayout
from .model import count_row_values

# The multiply-adds of a batched product that still takes about as long as an empty one.
LATENCY_BOUND_WORK = {"float32": 2**27, "float64": 2**24}
MAX_GEMM_BATCH_COUNT = 16
MIN_EFFECTIVE_ROWS = 64  # with fewer rows, reading the weights determines a product's time
# Rows x units of a validation launch: beside training steps, and in a pass of its own.
MAX_VALIDATION_VALUES, MAX_INFERENCE_VALUES = 2**20, 2**25


def count_validation_rows(key: GroupKey) -> int:
    """Return the rows of one validation launch."""
    unit_count = count_row_values(key.structure.spec, key.is_validation_sparse)
    max_values = MAX_VALIDATION_VALUES if key.batch_size else MAX_INFERENCE_VALUES
    return min(key.validation_capacity, max(max_values // unit_count, key.batch_size, 1))


def select_gemm_batch_count(key: GroupKey) -> int:
    """Return the number of slots in one cuBLAS call.

    cuBLAS selects its algorithm, and so its rounding, by this count. It therefore depends only on
    the shapes, and a group is padded with idle slots: a model gets the same bits alone as in any
    group. A product that fills the GPU has a count of 1.
    """
    if not key.batch_size:
        return 1
    spec = key.structure.spec
    row_count = max(key.batch_size, MIN_EFFECTIVE_ROWS)
    work = row_count * max((info.size for info in spec.parameters), default=1)
    return min(max(LATENCY_BOUND_WORK[spec.dtype] // work, 1), MAX_GEMM_BATCH_COUNT)


class CublasGroup(ModelGroup):
    name = "cublas"
    max_graph_steps = 8

    def __init__(self, context: GpuContext, key: GroupKey, slot_count: int) -> None:
        self._gemm_batch_count = select_gemm_batch_count(key)
        super().__init__(context, key, round_up(slot_count, self._gemm_batch_count))
        if key.batch_size:
            self._training_plan = self._plan_batch(key.batch_size, key.is_sparse, is_training=True)
        if row_count := count_validation_rows(key):
            self._validation_plan = self._plan_batch(row_count, key.is_validation_sparse)

    @classmethod
    def get_source_options(cls, key: GroupKey) -> SourceOptions:
        return SourceOptions("layers", key.structure.spec.dtype, key.structure.formulas)

    def create_layout(self) -> ParameterLayout:
        slice_counts: dict[str, int] = {}
        for layer in self.spec.all_layers:
            planner_type = PLANNER_TYPES[type(layer.block)]
            slice_counts |= planner_type.count_gradient_slices(layer, self.key.batch_size)
        return ParameterLayout(self.spec, slice_counts)

    def launch_backpropagation(self, step_offset: int) -> None:
        self._training_plan.run(self.create_selector(step_offset=step_offset))

    def launch_validation(self, validation_index: int, row_count: int) -> None:
        capacity = self._validation_plan.row_count
        for first_row in range(0, row_count, capacity):
            selector = self.create_selector(
                validation_index, first_row=first_row, row_capacity=capacity
            )
            self._validation_plan.run(selector)

    def _plan_batch(self, row_count: int, is_sparse: bool, is_training: bool = False) -> BatchPlan:
        plan, spec = BatchPlan(self, row_count, self._gemm_batch_count, is_training), self.spec
        first, *others = create_planners(plan, spec.layers)
        if is_sparse:
            first = CudaSparseDensePlanner(plan, spec.layers[0])
            values = first.plan_sparse_forward()
        else:
            features = plan.allocate(spec.input_width)
            plan.add_warp_kernel("gather_features", row_count, features)
            values = first.plan_forward(self._plan_embedding(plan, features))
        logits = plan_forward_pass(others, values)
        if not is_training:
            plan.add_warp_kernel(
                "score_rows", row_count, logits, self.program.create_record("Matrix")
            )
            return plan

        gradient = plan.allocate(spec.output_width)
        plan.add_warp_kernel("score_rows", row_count, logits, gradient)
        gradient = plan_backward_pass(others, gradient)
        if self.embedding.task_count:
            embedding = self.bind_embedding(features, first.plan_backward(gradient))
            shared_bytes = self.program.get_dtype("TableScratch").itemsize
            task_count = self.embedding.task_count
            plan.add_kernel("update_embedding", task_count, embedding, shared_bytes=shared_bytes)
        else:
            first.plan_parameter_gradient(gradient)
        return plan

    def _plan_embedding(self, plan: BatchPlan, features: Matrices) -> Matrices:
        if not isinstance(self.spec.input, EmbeddingInput):
            return features
        outputs = plan.allocate(self.spec.input.output_width)
        embedding = self.program.create_record("Embedding", **self.embedding.fields)
        plan.add_warp_kernel("embed_features", plan.row_count, embedding, features, outputs)
        return outputs
