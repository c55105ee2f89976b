from typing import Any

import numpy as np

from mlp_accel.utils.arrays import Array, get_array_module


class FormulaNamespace:
    """The `xp` of a formula that runs eagerly: the array's own module, plus `erf`."""

    def __init__(self, array: Array) -> None:
        self._module = get_array_module(array)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._module, name)

    def erf(self, x: Array) -> Array:
        if self._module is np:
            from scipy.special import erf
        else:
            from cupyx.scipy.special import erf
        return erf(x)
