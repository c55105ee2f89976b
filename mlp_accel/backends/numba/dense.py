"""The planner of a dense layer."""

from mlp_accel.core.blocks import DenseBlock
from mlp_accel.kernels.cpu.formula_traits import is_backward_linear, should_fuse_activation
from mlp_accel.kernels.cpu.target import UNIT

from .arena import Matrix
from .block import GradientFactors
from .layers import LayerPlanner, plan_activation, plan_dropout
from .matmul import NO_EPILOGUE, Epilogue, plan_matmul
from .packed_matmul import count_words, get_number_format, plan_packed_matmul, plan_packing_of_a
from .zero_skipping import plan_zero_skipping_matmul


class DensePlanner(LayerPlanner[DenseBlock]):
    def plan_forward(self, inputs: Matrix) -> Matrix:
        block, name = self.block, self.record.activation
        self._is_packed = block.should_pack(self.layer)
        self._is_rounded = get_number_format(self.context.spec) == "bfloat16"
        dropped = block.save(plan_dropout(block, self.layer, self.record.dropout, inputs))
        self._inputs, outputs = block.append_ones(dropped), block.allocate(self.layer.output_width)
        pieces = self.context.get_weights(self.layer, block, is_forward=True)
        initial, start = None, 0
        if self._is_rounded:  # the biases are not, so they stay out of the product
            last, row_count = pieces[-1], pieces[-1].row_count
            initial = last.slice_rows(row_count - 1, row_count)
            pieces = [*pieces[:-1], last.slice_rows(0, row_count - 1)]
        is_fused = should_fuse_activation(name)
        for weights in pieces:
            stop = start + weights.row_count
            epilogue = (
                Epilogue("forward", name) if is_fused and weights is pieces[-1] else NO_EPILOGUE
            )
            a = self._inputs.slice_columns(start, stop)
            self._plan_product(True, outputs, a, weights, outputs if start else initial, epilogue)
            start = stop
        if is_fused:
            self.backward_epilogue = Epilogue("backward", name, block.save(outputs))
        else:
            outputs, self.backward_epilogue = plan_activation(block, name, outputs, True)
        return outputs

    def plan_backward(self, gradient: Matrix, epilogue: Epilogue | None) -> Matrix:
        block, width = self.block, self.layer.input_width
        factors = self._plan_factors(block.save(gradient))
        block.gradient_factors[self.layer.parameters[0].name] = factors
        if epilogue is None:
            return gradient
        (weights,) = self.context.get_weights(self.layer, block, is_forward=False)
        lane_count, out = UNIT.get_lane_count(self.dtype), block.allocate(width)
        start = min(self.unused_gradient_width, width - 1) // lane_count * lane_count
        assert not start or epilogue == NO_EPILOGUE
        b = weights.slice_rows(start, width).T
        # A linear epilogue commutes with dropout, so the product can apply it first.
        is_fused = not self.record.dropout or is_backward_linear(epilogue.activation)
        fused = epilogue if is_fused else NO_EPILOGUE
        self._plan_product(False, out.slice_columns(start, width), gradient, b, None, fused)
        plan_dropout(block, self.layer, self.record.dropout, out, may_overwrite=True)
        return out if is_fused else block.apply_epilogue(out, epilogue, in_place=True)

    def _plan_product(
        self,
        is_forward: bool,
        out: Matrix,
        a: Matrix,
        b: Matrix,
        initial: Matrix | None,
        epilogue: Epilogue,
    ) -> None:
        """out = epilogue(initial + a @ b), where `initial` may be `out` or a row of biases."""
        spec, packed_a = self.context.spec, a
        skips_zeros = self.block.should_skip_zeros(self.layer, is_forward)
        if self._is_rounded:
            shape = (a.row_count, count_words(spec, a.column_count))
            packed_a = self.context.arena.allocate_matrix(*shape, row_major=True)
        for part in self.block.slices:
            rows, a_rows, fused = part.select(out), part.select(packed_a), part.select(epilogue)
            if self._is_rounded:
                part.calls.append(plan_packing_of_a(spec, a_rows, part.select(a)))
            if self._is_packed and not skips_zeros:
                addend = rows if initial is out else initial
                part.calls.extend(plan_packed_matmul(spec, rows, a_rows, b, addend, fused))
            else:
                plan = plan_zero_skipping_matmul if skips_zeros else plan_matmul
                part.calls.extend(plan(self.dtype, rows, a_rows, b, initial is out, fused))

    def _plan_factors(self, deltas: Matrix) -> GradientFactors:
        block, weights_row_major = self.block, self.context.has_row_major_weights(self.layer)
        left, b = (self._inputs, deltas) if weights_row_major else (deltas, self._inputs)
        arguments = (self.layer, block.row_count, block.row_major, weights_row_major)
        method = self.context.cost_model.choose_gradient_method(*arguments)
        if method == "skipping" and block.row_major:
            return GradientFactors(self._pack_transposed(left), b, method)
        if self._is_packed:
            return GradientFactors(left.T, b, "packed", self._pack_transposed(left))
        if method != "dots":
            b = block.save(block.convert_layout(b, row_major=True))
        return GradientFactors(left.T, b, method)

    def _pack_transposed(self, matrix: Matrix) -> Matrix:
        spec = self.context.spec
        shape = (matrix.column_count, count_words(spec, matrix.row_count))
        out = self.context.arena.allocate_matrix(*shape, row_major=True)
        for part in self.block.slices:
            words = out.slice_columns(count_words(spec, part.start), count_words(spec, part.stop))
            part.calls.append(plan_packing_of_a(spec, words, part.select(matrix).T))
        return out
