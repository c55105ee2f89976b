"""The interface of a layer's planner, and the planners of the layers without parameters."""

from abc import ABC, abstractmethod

from mlp_accel.core.blocks import ActivationBlock, DropoutBlock
from mlp_accel.core.spec import LayerInfo
from mlp_accel.kernels import formulas
from mlp_accel.kernels.cpu import elementwise
from mlp_accel.kernels.cpu.formula_traits import is_backward_linear

from .arena import Matrix
from .block import RowBlock
from .matmul import NO_EPILOGUE, Epilogue


class LayerPlanner[Record](ABC):
    """Adds one layer's forward and backward calls to a block.

    A layer that ends with an activation leaves that activation's backward pass to the next layer,
    which can fuse it into a matrix product. It sets `backward_epilogue` to request that.
    """

    backward_epilogue = NO_EPILOGUE
    unused_gradient_width = 0  # the leading input columns whose gradient need not be computed

    def __init__(self, block: RowBlock, layer: LayerInfo, record: Record) -> None:
        self.block, self.layer, self.record = block, layer, record
        self.context, self.dtype = block.context, block.dtype

    @abstractmethod
    def plan_forward(self, inputs: Matrix) -> Matrix:
        """Returns the outputs, from `RowBlock.allocate`. It must not overwrite `inputs`."""

    @abstractmethod
    def plan_backward(self, gradient: Matrix, epilogue: Epilogue | None) -> Matrix:
        """Returns `epilogue` of the inputs' gradient, which is not needed if that is None.

        `gradient` has passed through `backward_epilogue`, and must not be overwritten.
        """


def plan_activation(
    block: RowBlock, name: str, inputs: Matrix, may_overwrite: bool
) -> tuple[Matrix, Epilogue]:
    """An activation as a separate pass. Returns its outputs, and its backward epilogue."""
    if name == "identity":
        return inputs, NO_EPILOGUE
    if not (block.has_backward and formulas.ACTIVATIONS[name].saves_input):
        outputs = block.apply_epilogue(inputs, Epilogue("forward", name), may_overwrite)
        return outputs, Epilogue("backward", name, block.save(outputs))
    if not is_backward_linear(name):
        outputs = block.apply_epilogue(inputs, Epilogue("forward", name))
        return outputs, Epilogue("backward", name, block.save(inputs))
    outputs = block.allocate(inputs.column_count)
    derivatives = inputs if may_overwrite else block.allocate(inputs.column_count)
    operation = elementwise.apply_activation_with_derivative
    block.add_elementwise(operation, (name,), outputs, derivatives, inputs)
    return outputs, Epilogue("multiply", saved=block.save(derivatives))


def plan_dropout(
    block: RowBlock, layer: LayerInfo, rate: float, source: Matrix, may_overwrite: bool = False
) -> Matrix:
    """Serves both passes."""
    if not (block.is_training and rate):
        return source
    out = source if may_overwrite else block.allocate(source.column_count)
    counters = (layer.layer_index, *formulas.get_dropout_constants(rate))
    for part in block.slices:
        arguments = (part.rows, *counters, part.select(out), part.select(source), out.column_count)
        part.calls.append(elementwise.apply_dropout(block.dtype, (block.layout,), *arguments))
    return out


class ActivationPlanner(LayerPlanner[ActivationBlock]):
    def plan_forward(self, inputs: Matrix) -> Matrix:
        name = self.record.activation
        outputs, self.backward_epilogue = plan_activation(self.block, name, inputs, False)
        return outputs

    def plan_backward(self, gradient: Matrix, epilogue: Epilogue | None) -> Matrix:
        return self.block.apply_epilogue(gradient, epilogue or NO_EPILOGUE)


class DropoutPlanner(LayerPlanner[DropoutBlock]):
    def plan_forward(self, inputs: Matrix) -> Matrix:
        return plan_dropout(self.block, self.layer, self.record.rate, inputs)

    def plan_backward(self, gradient: Matrix, epilogue: Epilogue | None) -> Matrix:
        if epilogue is None:
            return gradient
        out = self.plan_forward(gradient)
        return self.block.apply_epilogue(out, epilogue, in_place=out is not gradient)
