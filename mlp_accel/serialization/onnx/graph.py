"""Builds an ONNX graph. As an `Emitter`, it also traces the shared element-wise formulas."""

from collections.abc import Callable
from itertools import count
from typing import Any

import numpy as np

from mlp_accel.errors import InputError
from mlp_accel.kernels.tracing import Emitter, Value
from mlp_accel.utils.extras import import_extra

OPSETS = {"": 20, "ai.onnx.ml": 3}
IR_VERSION = 9
MAX_CONSTANT_BYTES = 2**31 - 2**24  # a protocol buffer holds at most 2 GiB
_BINARY_OPERATORS = {
    "+": "Add",
    "-": "Sub",
    "*": "Mul",
    "/": "Div",
    "<": "Less",
    "&": "And",
    "^": "Xor",
}


class Graph(Emitter):
    """An operand is a `Value` or a constant. A Python number becomes a float32 constant."""

    def __init__(self) -> None:
        self.onnx = import_extra("onnx", "onnx")
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._inputs: list[Any] = []
        self._outputs: list[Any] = []
        self._constant_bytes = 0
        self._node_numbers = count()

    def add_input(self, name: str, dtype: Any, *row_shape: int) -> Value:
        self._inputs.append(self._describe_tensor(name, dtype, row_shape))
        return Value(self, name)

    def add_output(self, name: str, value: Value, dtype: Any, *row_shape: int) -> None:
        self._nodes.append(self.onnx.helper.make_node("Identity", [value.raw], [name]))
        self._outputs.append(self._describe_tensor(name, dtype, row_shape))

    def add_node(self, operator: str, *operands: Any, **attributes: Any) -> Value:
        inputs = [x.raw if isinstance(x, Value) else self._add_constant(x) for x in operands]
        output = f"mlp_accel/{operator}_{next(self._node_numbers)}"
        self._nodes.append(self.onnx.helper.make_node(operator, inputs, [output], **attributes))
        return Value(self, output)

    def cast(self, value: Value, dtype: Any) -> Value:
        return self.add_node("Cast", value, to=self._get_tensor_type(dtype))

    def select_columns(self, matrix: Value, columns: Any) -> Value:
        return self.add_node("Gather", matrix, np.asarray(columns, np.int64), axis=1)

    def concatenate(self, matrices: list[Value]) -> Value:
        return self.add_node("Concat", *matrices, axis=1) if len(matrices) > 1 else matrices[0]

    def look_up(self, keys: Value, table: dict[Any, int], default: int) -> Value:
        """Map strings or float32 numbers to int64 values. `table` must not be empty."""
        keys_name = "keys_strings" if isinstance(next(iter(table)), str) else "keys_floats"
        attributes = {keys_name: list(table), "values_int64s": list(table.values())}
        return self.add_node(
            "LabelEncoder", keys, domain="ai.onnx.ml", default_int64=default, **attributes
        )

    def split_words(self, texts: Value) -> Value:
        """A row of words for each text, padded with empty strings."""
        words = self.add_node("StringSplit", texts)
        self._nodes[-1].output.append(f"{words.raw}_counts")
        return words

    def replace_if(
        self, condition: Value, vector: Value, add_replacement: Callable[[], Value], dtype: Any
    ) -> Value:
        """The nodes of `add_replacement` run only if the scalar `condition` is true."""

        def create_branch(add_nodes: Callable[[], Value]) -> Any:
            outer_nodes, self._nodes = self._nodes, []
            output = self._describe_tensor(add_nodes().raw, dtype, ())
            nodes, self._nodes = self._nodes, outer_nodes
            return self.onnx.helper.make_graph(nodes, output.name, [], [output])

        return self.add_node(
            "If",
            condition,
            then_branch=create_branch(add_replacement),
            else_branch=create_branch(lambda: self.add_node("Identity", vector)),
        )

    def binary(self, symbol: str, left: Any, right: Any) -> Value:
        return self.add_node(_BINARY_OPERATORS[symbol], left, right)

    def where(self, condition: Value, chosen: Any, otherwise: Any) -> Value:
        return self.add_node("Where", condition, chosen, otherwise)

    def function(self, name: str, x: Value) -> Value:
        if name == "expm1":
            return self.exp(x) - 1
        if name == "log1p":
            return self.log(x + 1)
        return self.add_node("Abs" if name == "fabs" else name.capitalize(), x)

    def serialize(self, metadata: dict[str, str], producer_version: str) -> bytes:
        helper = self.onnx.helper
        model = helper.make_model(
            helper.make_graph(
                self._nodes, "mlp_accel", self._inputs, self._outputs, self._constants
            ),
            opset_imports=[helper.make_opsetid(*opset) for opset in OPSETS.items()],
            ir_version=IR_VERSION,
            producer_name="mlp_accel",
            producer_version=producer_version,
        )
        helper.set_model_props(model, metadata)
        return bytes(model.SerializeToString())

    def _add_constant(self, value: Any) -> str:
        array = np.asarray(value, np.float32 if type(value) in (int, float) else None)
        self._constant_bytes += array.nbytes
        if self._constant_bytes > MAX_CONSTANT_BYTES:
            raise InputError("an ONNX file holds at most 2 GB; export a smaller model")
        name = f"mlp_accel/constant_{len(self._constants)}"
        self._constants.append(self.onnx.numpy_helper.from_array(array, name))
        return name

    def _describe_tensor(self, name: str, dtype: Any, row_shape: tuple[int, ...]) -> Any:
        tensor_type = self._get_tensor_type(dtype)
        return self.onnx.helper.make_tensor_value_info(name, tensor_type, ["rows", *row_shape])

    def _get_tensor_type(self, dtype: Any) -> int:
        return int(self.onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
