"""One planner for each type of input record."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

from mlp_accel.core.blocks import DenseBlock
from mlp_accel.core.inputs import (
    CategoryColumns,
    DenseInput,
    EmbeddingInput,
    PeriodicColumns,
    SparseInput,
)
from mlp_accel.core.spec import ParameterInfo
from mlp_accel.kernels.cpu import embedding, sparse

from .arena import Matrix
from .block import RowBlock
from .layers import plan_activation
from .matmul import NO_EPILOGUE, Epilogue, split_range

PERIODIC_TASK_COLUMNS = 8


class InputPlanner[Record](ABC):
    """Adds the calls that read a block's features. `backward_epilogue` is as in `LayerPlanner`."""

    backward_epilogue: Epilogue | None = None  # None: the stage needs no gradient
    fused_layer_count = 0  # the leading layers that this stage also plans
    unused_gradient_width = 0  # the leading output columns whose gradient it does not read

    def __init__(self, block: RowBlock, record: Record) -> None:
        self.block, self.record = block, record
        self.context, self.dtype = block.context, block.dtype

    @abstractmethod
    def plan_forward(self) -> Matrix: ...

    def plan_backward(self, gradient: Matrix) -> None:
        raise NotImplementedError


class DenseInputPlanner(InputPlanner[DenseInput]):
    def plan_forward(self) -> Matrix:
        return self.block.gather_rows("features", self.record.width, self.block.row_major)


class SparseInputPlanner(InputPlanner[SparseInput]):
    """CSR rows, fused with the dense layer that reads them. The block must be row-major."""

    fused_layer_count = 1

    def plan_forward(self) -> Matrix:
        block, layer = self.block, self.context.spec.layers[0]
        assert isinstance(layer.block, DenseBlock)
        pieces = self.context.get_weights(layer, block, is_forward=True)
        biases = pieces[-1].slice_rows(pieces[-1].row_count - 1, pieces[-1].row_count)
        out, variant = block.allocate(layer.output_width), (self.record.index_dtype,)
        for part in block.slices:
            arguments = (layer.output_width, pieces[0], biases.address, part.select(out))
            part.calls.append(sparse.sparse_forward(self.dtype, variant, part.rows, *arguments))
        out, self.backward_epilogue = plan_activation(block, layer.block.activation, out, True)
        return out

    def plan_backward(self, gradient: Matrix) -> None:
        layer, variant = self.context.spec.layers[0], (self.record.index_dtype,)
        out = self.context.get_gradient(layer.parameters[0])
        arguments = (self.block.rows, layer.input_width, layer.output_width, out, gradient)
        call = sparse.accumulate_sparse_gradient(self.dtype, variant, *arguments)
        self.block.gradient_tasks.append([call])


class CategoryPlanner:
    """`inputs`, and the embedding's own columns of the outputs, are column-major."""

    def __init__(
        self, block: RowBlock, record: CategoryColumns, inputs: Matrix, infos: list[ParameterInfo]
    ) -> None:
        self._block, self._inputs, (self._info,) = block, inputs, infos
        arena, offsets = block.context.arena, (*record.row_offsets, self._info.shape[0])
        columns = arena.store_integers(record.columns)
        self._arguments = (
            columns,
            len(record.columns),
            arena.store_integers(offsets),
            record.units,
        )

    def plan_forward(self, out: Matrix) -> None:
        block, table = self._block, self._block.context.get_parameter(self._info)
        for part in block.slices:
            arguments = (part.select(self._inputs), *self._arguments, table, part.select(out))
            part.calls.append(embedding.look_up_categories(block.dtype, (), part.rows, *arguments))

    def plan_backward(self, gradient: Matrix) -> None:
        block, context = self._block, self._block.context
        arguments = (block.rows, self._inputs, *self._arguments, context.get_gradient(self._info))
        call = embedding.accumulate_table_gradient(
            block.dtype, (), *arguments, gradient, *context.get_used_rows(self._info)
        )
        block.gradient_tasks.append([call])


class PeriodicPlanner:
    """`inputs`, and the embedding's own columns of the outputs, are column-major."""

    def __init__(
        self, block: RowBlock, record: PeriodicColumns, inputs: Matrix, infos: list[ParameterInfo]
    ) -> None:
        self._block, self._record, self._inputs, self._infos = block, record, inputs, infos
        self._parameters = list(map(block.context.get_parameter, infos))

    def plan_forward(self, out: Matrix) -> None:
        columns = (0, len(self._record.columns))
        for part in self._block.slices:
            inputs = part.select(self._inputs)
            for arguments in self._list_arguments(columns, inputs, part.select(out)):
                part.calls.append(embedding.embed_periodically(*arguments))

    def plan_backward(self, gradient: Matrix) -> None:
        first = self._block.context.get_gradient(self._infos[0])
        offset = (first.address - self._parameters[0].address) // first.itemsize
        for columns in split_range(len(self._record.columns), PERIODIC_TASK_COLUMNS):
            calls = self._list_arguments(columns, self._inputs, gradient)
            task = [embedding.accumulate_periodic_gradients(*each, offset) for each in calls]
            self._block.gradient_tasks.append(task)

    def _list_arguments(
        self, columns: tuple[int, int], inputs: Matrix, values: Matrix
    ) -> Iterator[tuple[Any, ...]]:
        """For each call on a range of the columns. `values` are the outputs or their gradient."""
        record, (start, stop) = self._record, columns
        indices = self._block.context.arena.store_integers(record.columns[start:stop])
        sizes = (stop - start, inputs.row_count, record.frequency_count, record.units)
        frequencies, phases, *linear = (each.slice_rows(start, stop) for each in self._parameters)
        for first, last in split_range(record.units, embedding.MAX_PERIODIC_UNITS):
            weights, biases = (each.slice_columns(first, last) for each in linear)
            lines = values.slice_columns(start * record.units + first, stop * record.units)
            operation = (self._block.dtype, (str(last - first),))
            yield *operation, inputs, indices, *sizes, frequencies, phases, weights, biases, lines


class EmbeddingInputPlanner(InputPlanner[EmbeddingInput]):
    def plan_forward(self) -> Matrix:
        block, record = self.block, self.record
        inputs = block.save(block.gather_rows("features", record.width, row_major=False))
        out = block.allocate(record.output_width, row_major=False)
        start = len(record.numeric_columns)
        columns = self.context.arena.store_integers(record.numeric_columns)
        for part in block.slices:
            operands = (
                part.select(out),
                part.select(inputs),
                columns,
                start,
                part.stop - part.start,
            )
            part.calls.append(embedding.select_columns(self.dtype, (), *operands))
        if record.embeddings:
            self.backward_epilogue, self.unused_gradient_width = NO_EPILOGUE, start
        self._planners, infos = [], iter(self.context.spec.input_parameters)
        for each in record.embeddings:
            own_infos = [next(infos) for _ in each.list_parameters()]
            planner = _EMBEDDING_PLANNERS[type(each)](block, each, inputs, own_infos)
            planner.plan_forward(out.slice_columns(start, start + each.output_width))
            self._planners.append((planner, start, start + each.output_width))
            start += each.output_width
        return block.convert_layout(out, block.row_major)

    def plan_backward(self, gradient: Matrix) -> None:
        gradient = self.block.convert_layout(gradient, row_major=False)
        for planner, start, stop in self._planners:
            planner.plan_backward(gradient.slice_columns(start, stop))


_EMBEDDING_PLANNERS: dict[type, Any] = {
    CategoryColumns: CategoryPlanner,
    PeriodicColumns: PeriodicPlanner,
}
INPUT_PLANNERS: dict[type, type[InputPlanner[Any]]] = {
    DenseInput: DenseInputPlanner,
    SparseInput: SparseInputPlanner,
    EmbeddingInput: EmbeddingInputPlanner,
}
