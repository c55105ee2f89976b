"""A block of rows: the buffers and calls that the layers' planners add to."""

from abc import ABC, abstractmethod
from collections import Counter
from typing import NamedTuple, cast

from mlp_accel.core.spec import LayerInfo, NetworkSpec, ParameterInfo
from mlp_accel.kernels.cpu import data_movement
from mlp_accel.kernels.cpu.operation import Call, Operation
from mlp_accel.kernels.cpu.target import UNIT
from mlp_accel.utils.integers import ceil_div

from .arena import Arena, Matrix
from .cost_model import CostModel, ProductMethod
from .matmul import NO_EPILOGUE, Epilogue, plan_epilogue, plan_transpose, split_range
from .packed_matmul import should_pack
from .signature import InputSignature

Task = list[Call]
Phase = list[Task]  # independent tasks, which threads can share


class PlanContext(ABC):
    """What all blocks of one program share, including where the parameters are."""

    def __init__(
        self, spec: NetworkSpec, signature: InputSignature, arguments: int, thread_count: int = 1
    ) -> None:
        self.spec, self.signature, self.thread_count = spec, signature, thread_count
        self.arguments = arguments  # the address of the runtime arguments
        self.dtype = spec.dtype
        self.arena, self.cost_model = Arena(spec.dtype), CostModel.from_spec(spec)

    def has_row_major_weights(self, layer: LayerInfo) -> bool:
        return True

    @abstractmethod
    def get_weights(self, layer: LayerInfo, block: "RowBlock", is_forward: bool) -> list[Matrix]:
        """A dense layer's weights and bias row, as matrices that are stacked vertically."""

    @abstractmethod
    def get_parameter(self, info: ParameterInfo) -> Matrix:
        """A parameter of any other layer: row-major, in the shape `get_matrix_shape`."""

    def get_gradient(self, info: ParameterInfo) -> Matrix:
        """The buffer to which a backward pass adds the parameter's gradient."""
        raise NotImplementedError

    def get_used_rows(self, table: ParameterInfo) -> tuple[int, int]:
        """The last two arguments of `embedding.accumulate_table_gradient`."""
        raise NotImplementedError

    def is_frozen(self, info: ParameterInfo) -> bool:
        raise NotImplementedError


class GradientFactors(NamedTuple):
    """The lines of a dense layer's gradient are the rows of `a @ b`.

    The factors are the transposed inputs and the deltas, or the reverse for column-major weights.
    """

    a: Matrix
    b: Matrix
    method: ProductMethod
    packed_a: Matrix | None = None  # for the method "packed"


class RowSlice(NamedTuple):
    """The rows `start` to `stop` of a block, and the calls that one thread makes for them."""

    start: int
    stop: int
    rows: tuple[int, int, int]  # the argument for an operation's `BatchRows`
    calls: Task

    def select[T: (Matrix, Epilogue)](self, operand: T) -> T:
        return operand.slice_rows(self.start, self.stop)


class RowBlock:
    """`row_count` rows, from position `start` of the batch's current block."""

    def __init__(
        self,
        context: PlanContext,
        row_count: int,
        row_major: bool,
        start: int = 0,
        is_training: bool = False,
        has_backward: bool = False,
    ) -> None:
        self.context, self.dtype = context, context.dtype
        self.row_count, self.row_major, self.is_training = row_count, row_major, is_training
        self.layout = "row_major" if row_major else "column_major"
        self.has_backward = has_backward
        self.rows = (context.arguments, start, row_count)
        self._lane_count = UNIT.get_lane_count(self.dtype)
        # Threads store whole vectors, which may hold two bfloat16 rows in each lane.
        alignment = self._lane_count * (2 if context.spec.precision.is_reduced else 1)
        bounds = split_range(row_count, ceil_div(row_count, context.thread_count), alignment)
        self.slices = [
            RowSlice(first, stop, (context.arguments, start + first, stop - first), [])
            for first, stop in bounds
        ]
        self._phases: list[Phase] = []
        self._buffers_with_ones: set[Matrix] = set()
        self._free_buffers: list[Matrix] = []
        self._pin_counts: Counter[int] = Counter()  # by address
        # The results of the backward pass: the factors of each dense layer by the name of its
        # weights, and tasks that add the other parameters' gradients to their buffers.
        self.gradient_factors: dict[str, GradientFactors] = {}
        self.gradient_tasks: Phase = []

    def allocate(self, width: int, row_major: bool | None = None) -> Matrix:
        """A buffer for each row's `width` values, followed by a column of ones."""
        row_major = self.row_major if row_major is None else row_major
        for index, matrix in reversed(list(enumerate(self._free_buffers))):
            if matrix.column_count == width and matrix.row_major == row_major:
                return self._free_buffers.pop(index)
        matrix = self.context.arena.allocate_matrix(self.row_count, width + 1, row_major, True)
        return matrix.slice_columns(0, width)

    def pin(self, matrix: Matrix, count: int = 1) -> Matrix:
        """Keep a buffer from being reused, until a negative `count` balances this one."""
        self._pin_counts[matrix.address] += count
        return matrix

    def save(self, matrix: Matrix) -> Matrix:
        """Pin a buffer that the backward pass or a gradient task will read."""
        return self.pin(matrix, self.has_backward)

    def release(self, matrix: Matrix, unless: Matrix | None = None) -> None:
        """Let `allocate` reuse a buffer while it is in cache, if it is not pinned or `unless`."""
        is_dead = matrix != unless and not self._pin_counts[matrix.address]
        if is_dead and matrix not in self._free_buffers:
            self._buffers_with_ones.discard(matrix)
            self._free_buffers.append(matrix)

    def should_pack(self, layer: LayerInfo) -> bool:
        return self.row_major and should_pack(self.context.spec, self.row_count, layer)

    def should_skip_zeros(self, layer: LayerInfo, is_forward: bool) -> bool:
        arguments = (layer, self.row_count, is_forward, self.context.has_row_major_weights(layer))
        return self.row_major and self.context.cost_model.should_skip_in_pass(*arguments)

    def allocate_column(self, is_ones: bool = False) -> Matrix:
        return self.context.arena.allocate_matrix(self.row_count, 1, False, is_ones)

    def append_ones(self, matrix: Matrix) -> Matrix:
        """A buffer from `allocate`, with its column of ones.

        Vector stores to a row-major buffer overwrite the ones unless its width is a multiple of
        the lane count.
        """
        width = matrix.column_count
        if matrix.row_major and width % self._lane_count and matrix not in self._buffers_with_ones:
            for part in self.slices:
                ones = part.select(matrix.slice_columns(width, width + 1))
                part.calls.append(data_movement.fill_ones(self.dtype, (), ones, ones.row_count))
        return matrix.slice_columns(0, width + 1)

    def convert_layout(self, matrix: Matrix, row_major: bool) -> Matrix:
        if matrix.row_major == row_major:
            return matrix
        out = self.allocate(matrix.column_count, row_major)
        if not row_major:
            self.pin(out)  # the transpose overwrites its ones
        for part in self.slices:
            part.calls.append(plan_transpose(self.dtype, part.select(out), part.select(matrix)))
        return out

    def apply_epilogue(self, source: Matrix, epilogue: Epilogue, in_place: bool = False) -> Matrix:
        if epilogue == NO_EPILOGUE:
            return source
        if in_place or epilogue.direction == "multiply":  # nothing else reads the derivatives
            out = source if in_place else cast("Matrix", epilogue.saved)
        else:
            out = self.allocate(source.column_count, source.row_major)
        for part in self.slices:
            operands = (part.select(out), part.select(source), part.select(epilogue))
            part.calls.extend(plan_epilogue(self.dtype, *operands))
        return out

    def gather_rows(self, source: str, width: int, row_major: bool) -> Matrix:
        """The block's rows of the features or targets."""
        out = self.allocate(width, row_major)
        self._buffers_with_ones.add(out)
        gather = data_movement.gather_rows if row_major else data_movement.gather_rows_transposed
        for part in self.slices:
            part.calls.append(gather(self.dtype, (source,), part.rows, width, part.select(out)))
        return out

    def gather_column(self, source: str, source_dtype: str) -> Matrix:
        out, variant = self.allocate_column(), (source, source_dtype)
        for part in self.slices:
            address = part.select(out).address
            part.calls.append(data_movement.gather_column(self.dtype, variant, part.rows, address))
        return out

    def add_elementwise(
        self, operation: Operation, variant: tuple[str, ...], *operands: Matrix, extra: int = 0
    ) -> None:
        """For an operation that takes matrices, their `line_shape`, and any `extra` address."""
        for part in self.slices:
            matrices = [part.select(operand) for operand in operands]
            arguments = (*matrices, *matrices[0].line_shape, *([extra] if extra else []))
            part.calls.append(operation(self.dtype, variant, *arguments))

    def add_serial_phase(self) -> RowSlice:
        """A slice of all rows, whose calls run between the other slices' earlier and later ones."""
        whole = RowSlice(0, self.row_count, self.rows, [])
        self._phases += [[part.calls.copy() for part in self.slices], [whole.calls]]
        for part in self.slices:
            part.calls.clear()
        return whole

    def list_phases(self) -> list[Phase]:
        return [*self._phases, [part.calls for part in self.slices]]
