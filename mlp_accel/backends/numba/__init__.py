"""The Numba backend. Python plans a step as a list of calls; compiled loops then replay it."""

import ctypes
from collections.abc import Callable, Sequence
from functools import partial

import numba
import numpy as np

from mlp_accel.backends.base import Backend, Engine, Predictor, ShuffledRows
from mlp_accel.core.optimizer import Optimizer
from mlp_accel.core.spec import NetworkSpec
from mlp_accel.errors import BackendError
from mlp_accel.kernels.cpu.permutation import compute_shuffled_rows
from mlp_accel.kernels.cpu.shuffle import shuffle_epochs
from mlp_accel.kernels.cpu.target import CPU_NAME, UNIT, has_bfloat16_dot_product
from mlp_accel.utils.arrays import Array

from .engine import NumbaEngine
from .predictor import NumbaPredictor


class NumbaBackend(Backend):
    name = "numba"
    supports_early_exit = True

    def __init__(self) -> None:
        self.accelerates_bfloat16 = has_bfloat16_dot_product()

    def describe_device(self) -> str:
        if numba.config.DISABLE_JIT:
            raise BackendError("the numba backend needs the JIT; unset NUMBA_DISABLE_JIT")
        return f"CPU ({CPU_NAME}, {UNIT.name}), Numba {numba.__version__}"

    def create_engine(
        self, spec: NetworkSpec, optimizer: Optimizer, threads: int | None = None
    ) -> Engine:
        return NumbaEngine(spec, optimizer, threads)

    def create_predictor(self, spec: NetworkSpec, threads: int | None = None) -> Predictor:
        return NumbaPredictor(spec, threads)

    def bind_predictor(
        self, spec: NetworkSpec, parameters: Sequence[Array], threads: int | None = None
    ) -> Callable[..., Array]:
        return partial(NumbaPredictor(spec, threads, parameters), ())

    def expand_rows(self, rows: ShuffledRows) -> np.ndarray:
        return compute_shuffled_rows(rows.rows, rows.seed, rows.start, rows.count)

    def shuffle(self, random: np.random.RandomState, order: np.ndarray, passes: int) -> np.ndarray:
        orders = np.empty((1 + passes, len(order)), np.int32)
        orders[0] = order
        bit_generator = np.random.default_rng(random).bit_generator
        next_uint32 = ctypes.c_void_p.from_buffer(bit_generator.ctypes.next_uint32).value
        draws = np.empty(len(order), np.uint32)
        with bit_generator.lock:
            shuffle_epochs(next_uint32, bit_generator.ctypes.state_address, orders, draws)
        return orders[1:]
