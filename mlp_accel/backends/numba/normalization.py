"""The planners of the layers with a parameter for each feature: normalization and PReLU."""

from mlp_accel.core.blocks import NormalizationBlock, PReLUBlock
from mlp_accel.kernels.cpu import normalization
from mlp_accel.kernels.cpu.operation import Call, Operation

from .arena import Matrix
from .block import RowSlice
from .layers import LayerPlanner
from .matmul import Epilogue


def _plan_parameter_gradients(
    planner: "NormalizationPlanner | PReLUPlanner", variant: str, gradient: Matrix, saved: Matrix
) -> None:
    infos = planner.layer.parameters[:2]
    first, *_, second = [planner.context.get_gradient(info).address for info in infos] * 2
    arguments = (planner.block.save(gradient), saved, *gradient.line_shape, first, second)
    operation, block = normalization.accumulate_feature_gradients, planner.block
    block.gradient_tasks.append([operation(block.dtype, (variant, block.layout), *arguments)])


class NormalizationPlanner(LayerPlanner[NormalizationBlock]):
    def plan_forward(self, inputs: Matrix) -> Matrix:
        block, width, kind = self.block, self.layer.input_width, self.record.kind
        self._kind = "running" if kind == "batch" and not block.is_training else kind
        addresses = [self.context.get_parameter(info).address for info in self.layer.parameters]
        self._scales, addresses = addresses[0], addresses + [0] * (4 - len(addresses))
        momenta = [0.0, 0.0]
        if self._kind == "batch" and block.row_count > 1:
            is_frozen = map(self.context.is_frozen, self.layer.parameters[2:])
            momenta = [0.0 if each else self.record.momentum for each in is_frozen]
        outputs = block.allocate(width)
        self._normalized = block.save(block.allocate(width)) if block.has_backward else outputs
        # One element for each row or, in batch normalization, for each feature.
        self._inverse_deviations = self.context.arena.allocate_matrix(
            width if kind == "batch" else block.row_count, 1, row_major=False
        )
        for part in self._list_slices():
            operands = (part.select(each) for each in (outputs, self._normalized, inputs))
            arguments = (self.record.epsilon, *addresses, *momenta)
            part.calls.append(self._plan_call(normalization.normalize, part, *operands, *arguments))
        return outputs

    def plan_backward(self, gradient: Matrix, epilogue: Epilogue | None) -> Matrix:
        parameters = "scales" if self._kind == "rms" else "scales_and_shifts"
        _plan_parameter_gradients(self, parameters, gradient, self._normalized)
        if epilogue is None:
            return gradient
        out, operation = (
            self.block.allocate(gradient.column_count),
            normalization.normalize_backward,
        )
        for part in self._list_slices():
            operands = (part.select(each) for each in (out, gradient, self._normalized))
            part.calls.append(self._plan_call(operation, part, *operands, self._scales))
        return self.block.apply_epilogue(out, epilogue, in_place=True)

    def _list_slices(self) -> list[RowSlice]:
        return [self.block.add_serial_phase()] if self._kind == "batch" else self.block.slices

    def _plan_call(self, operation: Operation, part: RowSlice, *arguments: object) -> Call:
        """`arguments` are three matrices, then those that follow the inverse deviations."""
        deviations = self._inverse_deviations
        if self.record.kind != "batch":
            deviations = part.select(deviations)
        shape, variant = part.select(self._normalized).line_shape, (self._kind, self.block.layout)
        return operation(
            self.dtype, variant, *arguments[:3], *shape, deviations.address, *arguments[3:]
        )


class PReLUPlanner(LayerPlanner[PReLUBlock]):
    def plan_forward(self, inputs: Matrix) -> Matrix:
        self._inputs = self.block.save(inputs)
        self._slopes = self.context.get_parameter(self.layer.parameters[0]).address
        return self._plan_pass("forward", inputs)

    def plan_backward(self, gradient: Matrix, epilogue: Epilogue | None) -> Matrix:
        parameters = "shared_slope" if self.record.is_shared else "slopes"
        _plan_parameter_gradients(self, parameters, gradient, self._inputs)
        if epilogue is None:
            return gradient
        return self.block.apply_epilogue(self._plan_pass("backward", gradient), epilogue, True)

    def _plan_pass(self, direction: str, gradient: Matrix) -> Matrix:
        out = self.block.allocate(self.layer.input_width)
        variant = (direction, "shared" if self.record.is_shared else self.block.layout)
        operands = (out, self._inputs, gradient)
        self.block.add_elementwise(
            normalization.apply_prelu, variant, *operands, extra=self._slopes
        )
        return out
