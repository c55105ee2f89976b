"""The cuBLAS strategy's forward and backward planner for each record type of a `NetworkSpec`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from mlp_accel.core import blocks
from mlp_accel.core.spec import LayerInfo
from mlp_accel.kernels.cuda.emitter import ACCUMULATE_RULE
from mlp_accel.kernels.formulas import ACTIVATIONS
from mlp_accel.utils.integers import ceil_div

from .batch_plan import WARP_SIZE, BatchPlan, count_row_slices, count_strips
from .cublas import Matrices

SPARSE_GRADIENT_WARPS = 2048
NO_BIASES = -1


class CudaLayerPlanner(ABC):
    """Appends one layer's launches to a plan. It never overwrites the matrix that it receives."""

    def __init__(self, plan: BatchPlan, layer: LayerInfo) -> None:
        self.plan, self.layer = plan, layer
        self.parameter_indices = [plan.get_parameter_index(info) for info in layer.parameters]

    @staticmethod
    def count_gradient_slices(layer: LayerInfo, batch_size: int) -> dict[str, int]:
        """Return the number of partial gradients that the kernels write, by parameter name."""
        vectors = (info for info in layer.parameters if len(info.shape) == 1)
        return {info.name: count_row_slices(batch_size) for info in vectors}

    @abstractmethod
    def plan_forward(self, inputs: Matrices) -> Matrices:
        """Return the outputs."""

    @abstractmethod
    def plan_backward(self, gradient: Matrices) -> Matrices:
        """Compute the gradient of the parameters, and return that of the inputs."""

    def plan_parameter_gradient(self, gradient: Matrices) -> None:
        """Like `plan_backward`, for a first layer whose inputs need no gradient."""
        self.plan_backward(gradient)

    def apply_dropout(self, values: Matrices) -> Matrices:
        if (
            self.layer.layer_index not in self.plan.group.key.dropout_layers
            or not self.plan.is_training
        ):
            return values
        result = self.plan.allocate(values.shape[1])
        self.plan.add_strip_kernel("apply_dropout_mask", self.layer.layer_index, values, result)
        return result


class CudaDropoutPlanner(CudaLayerPlanner):
    def plan_forward(self, inputs: Matrices) -> Matrices:
        return self.apply_dropout(inputs)

    def plan_backward(self, gradient: Matrices) -> Matrices:
        return self.apply_dropout(gradient)


class CudaActivationPlanner(CudaLayerPlanner):
    def plan_forward(self, inputs: Matrices) -> Matrices:
        return self.activate(inputs, NO_BIASES)

    def plan_backward(self, gradient: Matrices) -> Matrices:
        return self.backpropagate_activation(gradient, NO_BIASES)

    def activate(self, inputs: Matrices, biases_index: int) -> Matrices:
        """With biases, `inputs` is the layer's own product, which may be overwritten."""
        self._kind = self.plan.group.get_activation_index(self.layer)
        saves_input = ACTIVATIONS[vars(self.layer.block)["activation"]].saves_input
        is_in_place = biases_index != NO_BIASES and not saves_input
        outputs = inputs if is_in_place else self.plan.allocate(inputs.shape[1])
        self._saved = inputs if saves_input else outputs
        self.plan.add_strip_kernel("activate", self._kind, biases_index, inputs, outputs)
        return outputs

    def backpropagate_activation(self, gradient: Matrices, biases_index: int) -> Matrices:
        deltas = self.plan.allocate(gradient.shape[1])
        arguments = self._kind, biases_index, self._saved, gradient, deltas
        self.plan.add_strip_kernel("backpropagate_activation", *arguments)
        return deltas


class CudaDensePlanner(CudaActivationPlanner):
    def plan_forward(self, inputs: Matrices) -> Matrices:
        plan, self._inputs = self.plan, self.apply_dropout(inputs)
        products = plan.allocate(self.layer.output_width)
        plan.add_product(self._inputs, plan.get_weights(self.layer.parameters[0]), products, "NN")
        return self.activate(products, self.parameter_indices[1])

    def plan_backward(self, gradient: Matrices) -> Matrices:
        self.plan_parameter_gradient(gradient)
        plan, input_gradient = self.plan, self.plan.allocate(self.layer.input_width)
        weights = plan.get_weights(self.layer.parameters[0])
        plan.add_product(self._deltas, weights, input_gradient, "NT")
        return self.apply_dropout(input_gradient)

    def plan_parameter_gradient(self, gradient: Matrices) -> None:
        self._deltas = self.backpropagate_activation(gradient, self.parameter_indices[1])
        weight_gradient = self.plan.get_weight_gradient(self.layer.parameters[0])
        self.plan.add_product(self._inputs, self._deltas, weight_gradient, "TN")


class CudaSparseDensePlanner(CudaDensePlanner):
    """A first dense layer that reads CSR rows directly."""

    def plan_sparse_forward(self) -> Matrices:
        plan, width = self.plan, self.layer.output_width
        products, warp_count = plan.allocate(width), plan.row_count * ceil_div(width, WARP_SIZE)
        plan.add_warp_kernel("multiply_sparse", warp_count, self.parameter_indices[0], products)
        return self.activate(products, self.parameter_indices[1])

    def plan_parameter_gradient(self, gradient: Matrices) -> None:
        deltas = self.backpropagate_activation(gradient, self.parameter_indices[1])
        input_count = self.layer.input_width
        warp_inputs = ceil_div(input_count, SPARSE_GRADIENT_WARPS)
        arguments = self.parameter_indices[0], input_count, warp_inputs, deltas
        self.plan.add_warp_kernel(
            "sum_sparse_gradient", ceil_div(input_count, warp_inputs), *arguments
        )


class CudaPReLUPlanner(CudaLayerPlanner):
    @staticmethod
    def count_gradient_slices(layer: LayerInfo, batch_size: int) -> dict[str, int]:
        (slopes,) = layer.parameters
        shared_width = layer.input_width if slopes.size == 1 else 1
        return {slopes.name: count_strips(batch_size, shared_width)}

    def plan_forward(self, inputs: Matrices) -> Matrices:
        self._inputs, outputs = inputs, self.plan.allocate(self.layer.output_width)
        self.plan.add_strip_kernel("activate_prelu", *self.parameter_indices, inputs, outputs)
        return outputs

    def plan_backward(self, gradient: Matrices) -> Matrices:
        input_gradient = self.plan.allocate(self.layer.input_width)
        arguments = *self.parameter_indices, self._inputs, gradient, input_gradient
        self.plan.add_strip_kernel("backpropagate_prelu", *arguments)
        return input_gradient


class CudaNormalizationPlanner(CudaLayerPlanner):
    def plan_forward(self, inputs: Matrices) -> Matrices:
        plan, group, block, width = self.plan, self.plan.group, self.layer.block, inputs.shape[1]
        assert isinstance(block, blocks.NormalizationBlock)
        is_by_column = block.kind == "batch"
        is_fitting = plan.is_training and group.key.structure.rule != ACCUMULATE_RULE
        self._line_count = width if is_by_column else plan.row_count
        self._record = group.program.create_record(
            "Normalization",
            normalized=group.create_matrix_record(plan.allocate(width)),
            inverse_deviations=group.create_matrix_record(plan.allocate(self._line_count, 1)),
            scales_index=self.parameter_indices[0],
            is_centered=block.kind != "rms",
            is_by_column=is_by_column,
            uses_running_statistics=is_by_column and not is_fitting,
            epsilon=block.epsilon,
            momentum=block.momentum,
        )
        outputs = plan.allocate(width)
        plan.add_warp_kernel("normalize", self._line_count, self._record, inputs, outputs)
        return outputs

    def plan_backward(self, gradient: Matrices) -> Matrices:
        self.plan_parameter_gradient(gradient)
        input_gradient = self.plan.allocate(self.layer.input_width)
        arguments = self._line_count, self._record, gradient, input_gradient
        self.plan.add_warp_kernel("backpropagate_normalization", *arguments)
        return input_gradient

    def plan_parameter_gradient(self, gradient: Matrices) -> None:
        self.plan.add_strip_kernel("sum_normalization_gradient", self._record, gradient)


class CudaResidualPlanner(CudaLayerPlanner):
    def plan_forward(self, inputs: Matrices) -> Matrices:
        self._children = create_planners(self.plan, self.layer.children)
        return self._add(inputs, plan_forward_pass(self._children, inputs))

    def plan_backward(self, gradient: Matrices) -> Matrices:
        return self._add(gradient, plan_backward_pass(self._children, gradient))

    def _add(self, first: Matrices, second: Matrices) -> Matrices:
        sums = self.plan.allocate(self.layer.output_width)
        self.plan.add_strip_kernel("add_matrices", first, second, sums)
        return sums


PLANNER_TYPES: dict[type[blocks.Block], type[CudaLayerPlanner]] = {
    blocks.DenseBlock: CudaDensePlanner,
    blocks.ActivationBlock: CudaActivationPlanner,
    blocks.DropoutBlock: CudaDropoutPlanner,
    blocks.PReLUBlock: CudaPReLUPlanner,
    blocks.NormalizationBlock: CudaNormalizationPlanner,
    blocks.ResidualBlock: CudaResidualPlanner,
}


def create_planners(plan: BatchPlan, layers: Sequence[LayerInfo]) -> list[CudaLayerPlanner]:
    return [PLANNER_TYPES[type(layer.block)](plan, layer) for layer in layers]


def plan_forward_pass(planners: Sequence[CudaLayerPlanner], values: Matrices) -> Matrices:
    for planner in planners:
        values = planner.plan_forward(values)
    return values


def plan_backward_pass(planners: Sequence[CudaLayerPlanner], gradient: Matrices) -> Matrices:
    for planner in reversed(planners):
        gradient = planner.plan_backward(gradient)
    return gradient
