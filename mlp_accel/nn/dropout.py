import secrets

import numpy as np

from mlp_accel.kernels import formulas
from mlp_accel.serialization.pickling import export_class
from mlp_accel.utils.arrays import Array, get_array_module
from mlp_accel.utils.checks import check_number

from .base import Layer


@export_class
class Dropout(Layer):
    """In training, zero a random fraction of the values and scale up the rest.

    Parameters
    ----------
    rate : float, default 0.5
        The probability that a value is zeroed.
    seed : int, optional
        The seed of the masks in a hand-written loop. `Network.fit` uses its own `seed`.
    """

    def __init__(self, rate: float = 0.5, seed: int | None = None) -> None:
        check_number("rate", rate, below=1)
        self.rate = rate
        self._set_counters(secrets.randbits(32) if seed is None else seed, 0, 0)

    def _set_counters(self, seed: int, step: int, layer_index: int) -> None:
        """Make the next mask the one that a fused engine draws for this step and layer."""
        self._seed, self._step, self._layer = seed, step, layer_index

    def forward(self, x: Array, is_train: bool = True) -> Array:
        self._keys = None
        if is_train:
            xp = get_array_module(x)
            counters = (self._seed, self._step, self._layer)
            seed, step, layer = (xp.full(1, count % 2**32, np.uint32) for count in counters)
            positions = xp.arange(len(x), dtype=np.uint32)
            self._keys = formulas.dropout_key(seed, step, layer, positions)[:, None]
            self._step += 1
        return self._apply_mask(x)

    def backward(self, grad: Array) -> Array:
        return self._apply_mask(grad)

    def _apply_mask(self, values: Array) -> Array:
        if self._keys is None:
            return values
        xp = get_array_module(values)
        units = xp.arange(values.shape[1], dtype=np.uint32)
        constants = formulas.get_dropout_constants(self.rate)
        return formulas.dropout(xp, values, self._keys, units, *constants)
