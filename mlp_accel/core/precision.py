from dataclasses import dataclass
from typing import Self

from mlp_accel.errors import InputError
from mlp_accel.utils.checks import check_choice

DTYPES = ("float32", "float64")
PRECISIONS = ("float32", "tf32", "bfloat16")


@dataclass(frozen=True)
class Precision:
    """The number formats of a network.

    `parameter_dtype` is the type of the inputs, parameters, moments and accumulators.
    `matmul_dtype` is the format to which both operands of a matrix product are rounded.
    """

    parameter_dtype: str = "float32"
    matmul_dtype: str = "float32"

    def __post_init__(self) -> None:
        check_choice("dtype", self.parameter_dtype, DTYPES)
        if self.is_reduced:
            check_choice("precision", self.matmul_dtype, PRECISIONS)
            if self.parameter_dtype != "float32":
                raise InputError(
                    f'`precision="{self.matmul_dtype}"` requires `dtype="float32"`, '
                    f"got {self.parameter_dtype}"
                )

    @classmethod
    def from_names(cls, dtype: str = "float32", precision: str = "float32") -> Self:
        """From the two user-facing keywords. `precision="float32"` keeps all bits of `dtype`."""
        check_choice("precision", precision, PRECISIONS)
        return cls(dtype, dtype if precision == "float32" else precision)

    @property
    def is_reduced(self) -> bool:
        return self.matmul_dtype != self.parameter_dtype
