from dataclasses import dataclass

from mlp_accel.errors import InputError
from mlp_accel.kernels.formulas import LOSSES
from mlp_accel.utils.checks import check_choice, check_number

CLASSIFICATION_LOSSES = ("softmax", "sigmoid")
_DEFAULT_CONSTANTS = {"huber": (1.0,), "quantile": (0.5,), "gaussian": (0.0, 1.0)}


@dataclass(frozen=True)
class LossSpec:
    """An output function and its loss.

    A target has one output for each of `constants` (Huber's delta, the quantile levels, or the
    Gaussian's two roles), or a single output if there are none. Output j has the constant
    `constants[j % len(constants)]`, and `Data` repeats each target for each of its outputs.
    """

    name: str  # a key of `formulas.LOSSES`
    constants: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        check_choice("loss", self.name, LOSSES)
        default = _DEFAULT_CONSTANTS.get(self.name, ())
        constants = tuple(self.constants) or default
        if self.name == "quantile":
            for level in constants:
                check_number("quantiles", level, below=1, allow_zero=False)
        elif self.name == "huber" and len(constants) == 1:
            check_number("delta", constants[0], allow_zero=False)
        elif constants != default:
            raise InputError(f"the {self.name} loss does not take the constants {constants}")
        object.__setattr__(self, "constants", tuple(map(float, constants)))

    @property
    def outputs_per_target(self) -> int:
        return len(self.constants) or 1
