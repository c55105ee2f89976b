"""The passes of a whole network over one block of rows."""

from mlp_accel.kernels.cpu import data_movement, loss, reduction
from mlp_accel.kernels.cpu.operation import Call

from .block import RowBlock
from .inputs import INPUT_PLANNERS
from .sequence import SequencePlanner


class NetworkPlanner:
    """Plans the forward pass on construction. Then call `plan_outputs` or `plan_loss`."""

    def __init__(self, block: RowBlock) -> None:
        spec = block.context.spec
        self._block, self._spec, self._dtype = block, spec, block.dtype
        record = block.context.signature.sparse_input or spec.input
        self._input = INPUT_PLANNERS[type(record)](block, record)
        self._layers = SequencePlanner(block, spec.layers[self._input.fused_layer_count :])
        self._logits = self._layers.plan_forward(self._input.plan_forward())
        self._loss_constants = 0
        if spec.loss.constants:
            constants, self._loss_constants = block.context.arena.allocate(spec.output_width)
            constants.reshape(-1, len(spec.loss.constants))[:] = spec.loss.constants

    def plan_outputs(self, logits: bool) -> None:
        block, outputs, width = self._block, self._logits, self._spec.output_width
        if not logits:
            source = block.convert_layout(outputs, row_major=False)
            outputs, variant = block.allocate(width, row_major=False), (self._spec.loss.name,)
            for part in block.slices:
                operands = (part.select(outputs), part.select(source))
                arguments = (*operands, part.stop - part.start, width, self._loss_constants)
                part.calls.append(loss.apply_output_function(self._dtype, variant, *arguments))
        outputs = block.convert_layout(outputs, row_major=True)
        for part in block.slices:
            part.calls.append(
                data_movement.store_outputs(self._dtype, (), part.rows, width, part.select(outputs))
            )

    def plan_loss(self) -> list[Call]:
        """Returns the calls that sum the rows' results, after all of the block's tasks."""
        block, signature = self._block, self._block.context.signature
        logits, width = block.convert_layout(self._logits, row_major=False), self._spec.output_width
        if signature.has_labels or width == 1:
            targets = block.gather_column(
                "targets", "int32" if signature.has_labels else self._dtype
            )
        else:
            targets = block.gather_rows("targets", width, row_major=False)
        if signature.has_sample_weights:
            sample_weights = block.gather_column("sample_weights", self._dtype)
        else:
            sample_weights = block.allocate_column(is_ones=True)
        results = {"loss": block.allocate_column(), "correct_count": block.allocate_column()}
        self._gradient = block.allocate(width, row_major=False)
        arguments = block.context.arguments
        for part in block.slices:
            part.calls.append(
                loss.compute_loss(
                    self._dtype,
                    (self._spec.loss.name, "labels" if signature.has_labels else "values"),
                    arguments,
                    *map(part.select, (logits, targets, self._gradient)),
                    part.stop - part.start,
                    width,
                    self._loss_constants,
                    *(
                        part.select(column).address
                        for column in (sample_weights, *results.values())
                    ),
                )
            )
        return [
            reduction.accumulate_sum(self._dtype, (name,), arguments, out.address, out.row_count)
            for name, out in results.items()
        ]

    def plan_backward(self) -> None:
        for planner in self._layers.planners[:1]:
            planner.unused_gradient_width = self._input.unused_gradient_width
        gradient = self._block.convert_layout(self._gradient, self._block.row_major)
        gradient = self._layers.plan_backward(gradient, self._input.backward_epilogue)
        if self._input.backward_epilogue is not None:
            self._input.plan_backward(gradient)
