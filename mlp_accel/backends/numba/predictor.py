"""Prediction, with about a microsecond of overhead in each call."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from operator import is_
from typing import Any

import numpy as np

from mlp_accel.core.data import as_features, as_parameters, check_features
from mlp_accel.core.spec import NetworkSpec
from mlp_accel.kernels.cpu import loops
from mlp_accel.kernels.cpu.runtime import ARGUMENTS_DTYPE
from mlp_accel.utils.arrays import Array, to_host
from mlp_accel.utils.integers import ceil_div, round_up
from mlp_accel.utils.threads import get_thread_limit

from .arena import Arena
from .layout import get_block_size
from .matmul import split_range
from .parameters import ParameterStore
from .prediction_plan import ArrayPlan, PlanKey, StorePlan
from .signature import bind_features
from .thread_pool import SCRATCH_BYTES

CHUNK_FLOPS = 200_000_000  # threads share a large job in such chunks, and Ctrl-C waits for one
MIN_BLOCK_STEP = 16  # rows


@lru_cache(1024)
def choose_block_size(row_count: int, max_size: int) -> int:
    """One of a few sizes, so that few plans serve every row count. A last block runs in full."""
    size = ceil_div(row_count, ceil_div(row_count, max_size)) if row_count else 1
    power_of_two = 1 << (size - 1).bit_length()
    return min(power_of_two, round_up(size, max(MIN_BLOCK_STEP, power_of_two // 8)))


class NumbaPredictor:
    """With `constant_parameters`, it copies those once, and ignores the `parameters` of a call."""

    def __init__(
        self,
        spec: NetworkSpec,
        threads: int | None = None,
        constant_parameters: Sequence[Array] | None = None,
    ) -> None:
        self._spec, self._threads, self._block_size = spec, threads, get_block_size(spec)
        self._dtype, self._row_shape = np.dtype(spec.dtype), (spec.input_width,)
        weight_count = sum(info.size for info in spec.parameters if info.kind != "table")
        self._chunk_size = self._get_chunk_size(weight_count)
        self._idle_workspaces: list[_PredictionWorkspace] = []  # each call takes one
        self._store = None
        if constant_parameters is not None:
            self._store = ParameterStore(spec, (True,) * len(spec.dense_layers))
            self._store.pack(
                spec.flatten_parameters(as_parameters(spec, constant_parameters))[None]
            )

    def __call__(self, parameters: Sequence[Array], features: Any, logits: bool = False) -> Array:
        chunk_size = self._chunk_size
        if not (
            type(features) is np.ndarray
            and features.dtype == self._dtype
            and features.shape[1:] == self._row_shape
            and features.flags.c_contiguous
        ):
            features = to_host(as_features(features, self._spec.input_width, self._spec.dtype))
            if not isinstance(features, np.ndarray):  # only the stored values cost time
                check_features(self._spec, features)
                zero_count = self._spec.input_width - features.nnz // max(features.shape[0], 1)
                unused_count = zero_count * self._spec.layers[0].output_width
                chunk_size = self._get_chunk_size(self._spec.parameter_count - unused_count)
        row_count, arrays = features.shape[0], tuple(parameters)
        outputs = np.empty((row_count, self._spec.output_width), self._dtype)
        if row_count <= chunk_size:
            is_valid = self._predict_into(outputs, arrays, features, logits)
        else:
            is_valid = self._predict_chunks(outputs, arrays, features, logits, chunk_size)
        if not is_valid:  # one of these raises the error
            check_features(self._spec, as_features(features, None, self._spec.dtype))
        return outputs

    def _get_chunk_size(self, weight_count: int) -> int:
        return max(self._block_size, CHUNK_FLOPS // (2 * max(weight_count, 1000)))

    def _predict_chunks(
        self, outputs: Array, arrays: tuple[Array, ...], features: Array, logits: bool, size: int
    ) -> bool:
        def predict_chunk(bounds: tuple[int, int]) -> bool:
            rows = slice(*bounds)
            return self._predict_into(outputs[rows], arrays, features[rows], logits)

        chunks = split_range(len(outputs), size, self._block_size)
        thread_count = get_thread_limit(self._threads)
        with ThreadPoolExecutor(thread_count) as pool:
            return all((pool.map if thread_count > 1 else map)(predict_chunk, chunks))

    def _predict_into(
        self, outputs: Array, arrays: tuple[Array, ...], features: Array, logits: bool
    ) -> bool:
        """Returns whether the features are finite, and their category codes valid."""
        try:
            workspace = self._idle_workspaces.pop()
        except IndexError:
            workspace = _PredictionWorkspace(self._spec, self._store)
        sparse_input, values = None, features  # `features` keeps the CSR indices alive
        if type(features) is not np.ndarray:
            sparse_input, values = bind_features(workspace.records[0], features), features.data
        block_size = choose_block_size(len(outputs), self._block_size)
        program = workspace.get_program(arrays, (block_size, logits, sparse_input))
        is_valid: bool = loops.predict_rows(
            program, workspace.scratch, workspace.records, values.ravel(), outputs
        )
        self._idle_workspaces.append(workspace)
        return is_valid


class _PredictionWorkspace:
    """The plans and buffers that one call uses."""

    def __init__(self, spec: NetworkSpec, store: ParameterStore | None) -> None:
        self._spec, self._store, self._arena = spec, store, Arena(spec.dtype)
        self.records, self._arguments = self._arena.allocate(1, ARGUMENTS_DTYPE)
        _, self.scratch = self._arena.allocate(SCRATCH_BYTES, "uint8")
        self._arrays: tuple[Array, ...] = (None,)
        self._store_plans: dict[PlanKey, StorePlan] = {}
        self._array_plans: dict[PlanKey, ArrayPlan] = {}

    def get_program(self, arrays: tuple[Array, ...], key: PlanKey) -> int:
        if self._store is not None:
            if key not in self._store_plans:
                self._store_plans[key] = StorePlan(self._store, self._arguments, key)
            return self._store_plans[key].program
        if len(arrays) != len(self._arrays) or not all(map(is_, arrays, self._arrays)):
            self._arrays = as_parameters(self._spec, arrays)
        plan = self._array_plans.get(key)
        if plan is None or (plan.arrays is not self._arrays and not plan.bind(self._arrays)):
            plan = ArrayPlan(self._spec, self._arrays, self._arguments, key)
            self._array_plans[key] = plan
        return plan.program
