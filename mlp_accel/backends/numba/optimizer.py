"""The calls of the optimizer: updates, gradient clipping and group lasso."""

from mlp_accel.core.optimizer import Optimizer
from mlp_accel.core.spec import ParameterInfo
from mlp_accel.kernels import formulas
from mlp_accel.kernels.cpu import data_movement, reduction, update
from mlp_accel.kernels.cpu.operation import Call
from mlp_accel.kernels.cpu.target import UNIT

from .arena import Arena, Matrix
from .block import Phase, Task
from .matmul import split_range
from .panels import Panel
from .parameters import ParameterStore

NORM_TASK_ELEMENTS = 2**16


class OptimizerPlanner:
    def __init__(
        self, store: ParameterStore, optimizer: Optimizer, arena: Arena, arguments: int
    ) -> None:
        self._store, self._optimizer, self._arena = store, optimizer, arena
        self._arguments, self._spec, self._dtype = arguments, store.spec, store.spec.dtype
        scales = optimizer.get_rate_scales(len(self._spec.parameters))
        self.rate_scales = dict(zip((x.name for x in self._spec.parameters), scales, strict=True))
        constants, address = arena.allocate(len(optimizer.constants) + 1)
        constants[:] = *optimizer.constants, 1 - (optimizer.ema_decay or 0)
        options = "clip " * (optimizer.clip_norm is not None) + "average" * optimizer.has_average
        self._variant = (optimizer.rule, options)
        self._common_arguments = (arguments, address, store.copy_stride)
        self._tables = [info for info in store.others if info.kind == "table"]
        self._used_rows: dict[str, tuple[int, int]] = {}
        self._squares: dict[Panel, int] = {}  # the address of each one's sum of squared weights

    def set_panels(self, panels: list[Panel]) -> None:
        """They cover every parameter that is neither a table nor a statistic."""
        _, address = self._arena.allocate(len(panels) + UNIT.get_lane_count(self._dtype))
        itemsize = self._store.itemsize
        self._squares = {panel: address + index * itemsize for index, panel in enumerate(panels)}

    def get_used_rows(self, table: ParameterInfo) -> tuple[int, int]:
        """The addresses of the list and the flags of `embedding.accumulate_table_gradient`."""
        if table.name not in self._used_rows:
            row_count = table.shape[0]
            _, address = self._arena.allocate(2 * row_count + 2, "int32")
            self._used_rows[table.name] = address, address + 4 * (row_count + 2)
        return self._used_rows[table.name]

    def plan_update(self, panel: Panel, gradient: Matrix, factors: Matrix | None = None) -> Call:
        """The panel's gradient is `gradient`, or `factors.T @ gradient`."""
        values, weights, biases = (
            panel.select(self._store),
            panel.parameters[0],
            panel.parameters[-1],
        )
        line_count, length = self._store.regions[weights.name].line_shape
        return update.update_parameters(
            self._dtype,
            (*self._variant, str(factors.row_count if factors else 0)),
            *self._common_arguments,
            values,
            gradient,
            factors,
            *values.line_shape,
            line_count - panel.lines[0] if weights.has_decay else 0,
            length - panel.offsets[0],
            self.rate_scales[weights.name],
            self.rate_scales[biases.name],
            self._squares[panel],
        )

    def plan_table_updates(self) -> Phase:
        tasks = []
        for info in self._tables:
            operands = [
                store.regions[info.name] for store in (self._store, self._store.step_gradient)
            ]
            settings = (info.shape[1], self.rate_scales[info.name], *self.get_used_rows(info))
            arguments = (*self._common_arguments, *operands, *settings)
            tasks.append([update.update_table_rows(self._dtype, self._variant, *arguments)])
        return tasks

    def plan_clipping(self) -> tuple[Phase, list[Call]]:
        """The tasks that sum the squares of `step_gradient`, and the calls that follow them."""
        if self._optimizer.clip_norm is None:
            return [], []
        parts: list[tuple[str, Matrix, int]] = []
        for info in self._spec.parameters:
            matrix = self._store.step_gradient.regions[info.name].lines
            if self.rate_scales[info.name] and info.kind == "table":
                parts.append(("used", matrix, self.get_used_rows(info)[0]))
            elif self.rate_scales[info.name] and info.kind == "dense":
                max_lines = max(1, NORM_TASK_ELEMENTS // matrix.column_count)
                for start, stop in split_range(matrix.row_count, max_lines):
                    parts.append(("all", matrix.slice_rows(start, stop), stop - start))
        _, squares = self._arena.allocate(len(parts), "float64")
        tasks = [
            [
                update.sum_squares(
                    self._dtype, (lines,), x, selection, x.column_count, squares + 8 * i
                )
            ]
            for i, (lines, x, selection) in enumerate(parts)
        ]
        arguments = (self._arguments, squares, len(parts), self._optimizer.clip_norm)
        return tasks, [update.compute_clip_factor("float64", (), *arguments)]

    def plan_group_lasso(self) -> Task:
        if not (self._optimizer.group_lasso and self._spec.dense_layers):
            return []
        name = self._spec.dense_layers[0].parameters[0].name
        weights, strength = self._store.regions[name], self._optimizer.group_lasso
        variant = ("horizontal" if weights.row_major else "vertical",)
        settings = (self._arguments, formulas.GROUP_LASSO_PERIOD, strength * self.rate_scales[name])
        operands = (weights, *weights.line_shape)
        return [update.apply_group_lasso(self._dtype, variant, *settings, *operands)]

    def plan_end_of_step(self) -> Task:
        """Sum the squared weights, and copy the running statistics to the moving average."""
        store, first = self._store, min(self._squares.values(), default=0)
        arguments = (self._arguments, first, len(self._squares))
        calls = [reduction.accumulate_sum(self._dtype, ("squared_weights",), *arguments)]
        for info in store.others:
            if info.kind == "statistic" and self._optimizer.has_average:
                values = store.regions[info.name]
                operands = (store.select_copy(values, len(store.array) - 1), values)
                calls.append(data_movement.copy_matrix(self._dtype, (), *operands, 1, info.size))
        return calls
