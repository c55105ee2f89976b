"""Sequences of layers, residual blocks, and the table of each record's planner."""

from collections.abc import Sequence
from typing import Any

from mlp_accel.core import blocks
from mlp_accel.core.spec import LayerInfo
from mlp_accel.kernels.cpu import elementwise

from .arena import Matrix
from .block import RowBlock
from .dense import DensePlanner
from .layers import ActivationPlanner, DropoutPlanner, LayerPlanner
from .matmul import NO_EPILOGUE, Epilogue
from .normalization import NormalizationPlanner, PReLUPlanner


class SequencePlanner:
    def __init__(self, block: RowBlock, layers: Sequence[LayerInfo]) -> None:
        self._block = block
        self.planners = [_PLANNERS[type(each.block)](block, each, each.block) for each in layers]

    def plan_forward(self, values: Matrix) -> Matrix:
        for planner in self.planners:
            inputs, values = values, planner.plan_forward(values)
            self._block.release(inputs, unless=values)
        return values

    def plan_backward(self, gradient: Matrix, epilogue: Epilogue | None) -> Matrix:
        """As `LayerPlanner.plan_backward`, but `gradient` is that of the sequence's outputs."""
        epilogues = [epilogue, *(planner.backward_epilogue for planner in self.planners)]
        gradient = self._block.apply_epilogue(gradient, epilogues.pop() or NO_EPILOGUE)
        for planner in reversed(self.planners):
            previous, gradient = gradient, planner.plan_backward(gradient, epilogues.pop())
            self._block.release(previous, unless=gradient)
        return gradient


class ResidualPlanner(LayerPlanner[blocks.ResidualBlock]):
    def plan_forward(self, inputs: Matrix) -> Matrix:
        self._branch = SequencePlanner(self.block, self.layer.children)
        return self._plan_sum(inputs, self._branch.plan_forward(self.block.pin(inputs)))

    def plan_backward(self, gradient: Matrix, epilogue: Epilogue | None) -> Matrix:
        branch_gradient = self._branch.plan_backward(
            self.block.pin(gradient), epilogue and NO_EPILOGUE
        )
        if epilogue is None:
            return gradient
        return self.block.apply_epilogue(self._plan_sum(gradient, branch_gradient), epilogue, True)

    def _plan_sum(self, skip: Matrix, branch: Matrix) -> Matrix:
        """Unpins `skip`. The sum may overwrite either term, unless it is still pinned."""
        self.block.release(branch)
        self.block.release(self.block.pin(skip, -1))
        out = self.block.allocate(skip.column_count)
        self.block.add_elementwise(elementwise.add_matrices, (), out, skip, branch)
        return out


_PLANNERS: dict[type[blocks.Block], type[LayerPlanner[Any]]] = {
    blocks.DenseBlock: DensePlanner,
    blocks.ActivationBlock: ActivationPlanner,
    blocks.DropoutBlock: DropoutPlanner,
    blocks.PReLUBlock: PReLUPlanner,
    blocks.NormalizationBlock: NormalizationPlanner,
    blocks.ResidualBlock: ResidualPlanner,
}
