"""An engine's programs: evaluation, the gradient, and a training step."""

from collections.abc import Callable, Sequence
from itertools import chain

from mlp_accel.core.optimizer import Optimizer
from mlp_accel.core.spec import LayerInfo, ParameterInfo
from mlp_accel.kernels.cpu import data_movement, elementwise, loops, task_queue
from mlp_accel.kernels.cpu.operation import Call
from mlp_accel.kernels.cpu.target import UNIT

from .arena import Matrix
from .block import GradientFactors, Phase, PlanContext, RowBlock, Task
from .cost_model import get_pass_shape
from .layout import (
    choose_training_layout,
    get_block_size,
    has_batch_normalization,
    is_forward_row_major,
)
from .matmul import plan_transpose, split_range
from .network import NetworkPlanner
from .optimizer import OptimizerPlanner
from .packed_matmul import remove_repeated_packing
from .panels import Panel, split_into_panels
from .parameters import ParameterStore
from .signature import InputSignature

TRANSPOSE_TASK_ROWS = 128
MAX_FUSED_RANK = 4  # the gradient of so few rows is faster to compute in the update than to store

type Factors = dict[str, list[GradientFactors]]  # by the name of a dense layer's weights


class ProgramPlanner(PlanContext):
    """Plans one program, whose buffers are in `arena`.

    A block takes two phases: threads share its rows for the forward and backward passes, and then
    the parameters for the gradient. No sum is split between threads, so their count changes no bit.
    """

    def __init__(
        self,
        store: ParameterStore,
        signature: InputSignature,
        arguments: int,
        thread_count: int,
        task_slot: int,
    ) -> None:
        super().__init__(store.spec, signature, arguments, thread_count)
        self._store, self._task_slot = store, task_slot
        self._is_sparse = signature.sparse_input is not None
        self._copy_index = 0  # of the parameters that the program reads
        self._optimizer: OptimizerPlanner | None = None  # in a training step
        self._transposed_weights: dict[str, Matrix] = {}
        self._transposes: Phase = []  # they run at the start of the program

    def plan_evaluation(self, row_count: int, copy_index: int = 0) -> list[Call]:
        def plan_block(count: int) -> list[Call]:
            layouts = self._store.weights_row_major
            row_major = self._is_sparse or is_forward_row_major(self.spec, count, layouts)
            block = RowBlock(self, count, row_major)
            sums = NetworkPlanner(block).plan_loss()
            return self._plan_phases(*block.list_phases()) + sums

        self._copy_index = copy_index
        calls = self._plan_blocks(row_count, get_block_size(self.spec), plan_block)
        return self._plan_phases(self._transposes) + calls

    def plan_gradient(self, row_count: int) -> list[Call]:
        """It is stored in the parameter store's `gradient`."""
        calls = self._plan_blocks(row_count, get_block_size(self.spec), self._plan_accumulation)
        clear = self._plan_clear(0, self._store.copy_stride)
        return clear + self._plan_phases(self._transposes) + calls

    def plan_step(self, row_count: int, optimizer: Optimizer) -> list[Call]:
        store = self._store
        self._optimizer = planner = OptimizerPlanner(store, optimizer, self.arena, self.arguments)
        block_size = row_count if has_batch_normalization(self.spec) else get_block_size(self.spec)
        is_fused = row_count <= block_size and not self._is_sparse and optimizer.clip_norm is None
        factors: Factors = {}
        if is_fused:
            calls, factors, tasks = self._plan_passes(row_count)
        else:
            calls, tasks = self._plan_blocks(row_count, block_size, self._plan_accumulation), []
        groups = self._group_panels(self.spec.dense_layers, factors)
        for info in store.others:
            groups += split_into_panels(store, (info,)) if info.kind == "dense" else []
        planner.set_panels(list(chain(*groups)))
        updates = []
        for panels in groups:
            if layer_factors := factors.get(panels[0].name):  # update while it is in cache
                fused = (self._plan_fused_update(planner, x, layer_factors) for x in panels)
                tasks.append(remove_repeated_packing(list(chain(*fused))))
            else:
                gradient = store.step_gradient
                updates.append([planner.plan_update(x, x.select(gradient)) for x in panels])
        norm_tasks, norm_calls = planner.plan_clipping()
        calls += self._plan_phases(tasks, norm_tasks) + norm_calls
        return [
            *planner.plan_group_lasso(),
            *self._plan_clear(store.others_offset if is_fused else 0, store.tables_offset),
            *self._plan_phases(self._transposes),
            *calls,
            *self._plan_phases(updates + planner.plan_table_updates()),
            *planner.plan_end_of_step(),
        ]

    def get_parameter(self, info: ParameterInfo) -> Matrix:
        return self._store.select_copy(self._store.regions[info.name], self._copy_index)

    def get_gradient(self, info: ParameterInfo) -> Matrix:
        return self._gradient.regions[info.name]

    def get_used_rows(self, table: ParameterInfo) -> tuple[int, int]:
        return self._optimizer.get_used_rows(table) if self._optimizer else (0, 0)

    def is_frozen(self, info: ParameterInfo) -> bool:
        return self._optimizer is None or not self._optimizer.rate_scales[info.name]

    def has_row_major_weights(self, layer: LayerInfo) -> bool:
        return self._store.dense_matrices[layer.parameters[0].name].row_major

    def get_weights(self, layer: LayerInfo, block: RowBlock, is_forward: bool) -> list[Matrix]:
        name = layer.parameters[0].name
        weights = self._store.select_copy(self._store.dense_matrices[name], self._copy_index)
        if not block.row_major or weights.row_major == is_forward:
            return [weights]
        reads_csr = self._is_sparse and layer.layer_index == 0
        is_packed = block.should_pack(layer) or block.should_skip_zeros(layer, is_forward)
        if is_packed and not reads_csr:  # packing transposes
            return [weights]
        shape = get_pass_shape(layer, is_forward)
        if reads_csr or self.cost_model.should_transpose(block.row_count, *shape):
            return [self._transpose_weights(name, weights)]
        return [weights]

    @property
    def _gradient(self) -> ParameterStore:
        return self._store.step_gradient if self._optimizer else self._store.gradient

    def _plan_clear(self, start: int, stop: int) -> list[Call]:
        if start == stop:
            return []
        address = self._gradient.address + start * self._store.itemsize
        return [data_movement.fill_zeros(self.dtype, (), address, stop - start)]

    def _transpose_weights(self, name: str, weights: Matrix) -> Matrix:
        if name not in self._transposed_weights:
            out = self._transposed_weights[name] = self.arena.allocate_matrix(
                weights.row_count, weights.column_count, not weights.row_major
            )
            lane_count = UNIT.get_lane_count(self.dtype)
            for rows in split_range(weights.row_count, TRANSPOSE_TASK_ROWS, lane_count):
                operands = (out.slice_rows(*rows), weights.slice_rows(*rows))
                self._transposes.append([plan_transpose(self.dtype, *operands)])
        return self._transposed_weights[name]

    def _plan_passes(self, row_count: int) -> tuple[list[Call], Factors, Phase]:
        """The forward and backward passes, over a column-major block, a row-major one, or both.

        Also returns the dense layers' factors, and the tasks for the other parameters' gradients.
        """
        split = choose_training_layout(self.spec, row_count, self._is_sparse).column_major_rows
        is_training = self._optimizer is not None
        blocks = [
            RowBlock(self, stop - start, row_major, start, is_training, has_backward=True)
            for row_major, start, stop in ((False, 0, split), (True, split, row_count))
            if start < stop
        ]
        sums = []
        for block in blocks:
            network = NetworkPlanner(block)
            sums += network.plan_loss()
            network.plan_backward()
        phases = zip(*(block.list_phases() for block in blocks), strict=True)
        calls = self._plan_phases(*(list(chain(*phase)) for phase in phases))
        factors = {
            name: [block.gradient_factors[name] for block in blocks]
            for name in blocks[0].gradient_factors
        }
        tasks = zip(*(block.gradient_tasks for block in blocks), strict=True)
        return calls + sums, factors, [list(chain(*task)) for task in tasks]

    def _plan_accumulation(self, row_count: int) -> list[Call]:
        """Add one block's gradient. Summing by blocks keeps a million rows accurate in float32."""
        calls, factors, tasks = self._plan_passes(row_count)
        for panels in self._group_panels(self.spec.dense_layers[self._is_sparse :], factors):
            task: Task = []
            for panel in panels:
                term, products = panel.plan_gradient(self._store, factors[panel.name])
                out = panel.select(self._gradient)
                add = elementwise.add_matrices(self.dtype, (), out, out, term, *out.line_shape)
                task += [*products, add]
            tasks.append(remove_repeated_packing(task))
        return calls + self._plan_phases(tasks)

    def _group_panels(self, layers: Sequence[LayerInfo], factors: Factors) -> list[list[Panel]]:
        groups = []
        for layer in layers:
            own_factors = factors.get(layer.parameters[0].name, ())
            groups += split_into_panels(
                self._store, layer.parameters, own_factors, self.thread_count
            )
        return groups

    def _plan_fused_update(
        self, planner: OptimizerPlanner, panel: Panel, factors: list[GradientFactors]
    ) -> Task:
        a, b = panel.select_factors(factors[0])
        is_low_rank = len(factors) == 1 and b.row_count <= MAX_FUSED_RANK
        if is_low_rank and a.T.row_major and factors[0].method == "gemm":
            return [planner.plan_update(panel, b, a.T)]
        gradient, calls = panel.plan_gradient(self._store, factors)
        return [*calls, planner.plan_update(panel, gradient)]

    def _plan_blocks(
        self, row_count: int, size: int, plan_block: Callable[[int], list[Call]]
    ) -> list[Call]:
        if row_count <= size:
            return plan_block(row_count)
        program = self.arena.store_program(plan_block(size))
        calls = [loops.for_each_block("float64", (), self.arguments, program, size, size - 1)]
        return calls + plan_block(row_count % size) if row_count % size else calls

    def _plan_phases(self, *phases: Phase) -> list[Call]:
        calls: list[Call] = []
        for tasks in phases:
            if self.thread_count == 1 or len(tasks) < 2:
                calls += chain(*tasks)
                continue
            first, stride = task_queue.FIRST_TASK, task_queue.CACHE_LINE_WORDS
            words, address = self.arena.allocate(first + len(tasks) * stride, "int64")
            words[task_queue.TASK_COUNT] = len(tasks)
            words[first + 1 :: stride] = [self.arena.store_program(task) for task in tasks]
            calls.append(task_queue.run_phase("float64", (), self._task_slot, address))
        return calls
