"""The engine: it runs planned programs on a tuned number of threads."""

import math
from collections.abc import Sequence
from time import perf_counter

import numpy as np

from mlp_accel.backends.base import EarlyExit, Engine, StepBatch, StepResults
from mlp_accel.core.data import Data
from mlp_accel.core.optimizer import Optimizer
from mlp_accel.core.spec import NetworkSpec
from mlp_accel.kernels.cpu import loops
from mlp_accel.utils.threads import check_threads, get_thread_limit

from .autotune import ThreadCountTuner, should_parallelize
from .signature import InputSignature, bind_data
from .thread_pool import count_active_pools
from .workspace import Workspace, acquire_workspace

MAX_CACHED_TUNERS = 12
MAX_DEFERRED_PARAMETERS = 2**16  # beyond this, another copy of the state costs more than planning
NO_EARLY_EXIT = EarlyExit(np.empty(0, np.int64), np.empty(0), np.empty(0))
SERIAL_TUNER = ThreadCountTuner(0, 0, max_threads=1)  # its only interval never ends


class NumbaEngine(Engine):
    """It acquires a workspace when it first computes.

    Without one, `_state` holds the leading rows of its state, and the others are zero.
    """

    _workspace: Workspace | None = None

    def __init__(self, spec: NetworkSpec, optimizer: Optimizer, threads: int | None) -> None:
        check_threads(threads)
        optimizer.get_rate_scales(len(spec.parameters))  # checks their count
        self._spec, self._threads = spec, threads
        self._workspace_key = hash((spec, optimizer)), spec, optimizer
        self.parameter_count = spec.parameter_count
        self._flops_per_row = max(spec.flops_per_row, 1)  # a network may have no dense layer
        self._tuners: dict[tuple[str, int, int], ThreadCountTuner] = {}
        self._copy_count = 1 + optimizer.moment_count
        self._state = self._empty_state = np.empty((0, spec.parameter_count), spec.dtype)

    def __del__(self) -> None:
        if self._workspace is not None:
            self._workspace.release()

    def train(self, data: Data, steps: StepBatch, validation: Data | None) -> StepResults:
        workspace, offsets = self._load_workspace(), steps.batch_offsets
        arguments = workspace.training_arguments
        signature = bind_data(arguments, data)
        arguments["step"], arguments["seed"] = steps.first_step, steps.dropout_seed
        arguments["max_loss_term"] = steps.max_loss_term
        batch_sizes = steps.batch_sizes or tuple(set(np.diff(offsets).tolist()))
        batch_size, step_count = max(steps.batch_size, *batch_sizes), len(steps.coefficients)
        workspace.update_layout(batch_size, signature)
        validation_kind = "average" if workspace.validated_copy else "evaluation"
        validation_steps = steps.validation_steps[:0]
        if validation is not None:
            validation_steps = steps.validation_steps
            validation_signature = bind_data(workspace.evaluation_arguments, validation)
        store, flops_per_row = workspace.store, self._flops_per_row
        step_sums, validation_sums = np.empty((step_count, 3)), np.empty((len(validation_steps), 2))
        snapshot_size = store.copy_stride * steps.keep_snapshots
        snapshots = np.empty((len(validation_steps), snapshot_size), self._spec.dtype)

        tuner, start = self._get_tuner("step", batch_size), 0
        while start < step_count:
            thread_count, flops = tuner.interval
            stop = start + math.ceil(min(step_count - start, flops / flops_per_row / batch_size))
            programs = {
                size: workspace.get_program("step", size, signature, thread_count)
                for size in batch_sizes
            }
            validation_program = validation and workspace.get_program(
                validation_kind, len(validation), validation_signature, thread_count
            )
            with workspace.pool.start(thread_count):
                start_time = perf_counter()
                exit_step = loops.train_steps(
                    start,
                    stop,
                    np.array([(size, program.address) for size, program in programs.items()]),
                    validation_program.address if validation_program else 0,
                    workspace.pool.scratch_address,
                    workspace.records,
                    steps.row_indices,
                    offsets,
                    steps.coefficients,
                    validation_steps,
                    step_sums,
                    validation_sums,
                    store.array[workspace.validated_copy].view(np.uint8),
                    snapshots.view(np.uint8),
                    *(steps.early_exit or NO_EARLY_EXIT),
                )
                seconds = perf_counter() - start_time
            if exit_step:
                step_sums = step_sums[:exit_step]
                validation_sums = validation_sums[: validation_steps.searchsorted(exit_step + 1)]
                break
            tuner.record_time(int(offsets[stop] - offsets[start]) * flops_per_row, seconds)
            start = stop
        return StepResults(
            step_sums, validation_sums, lambda index: store.unpack(snapshots[index, None])[0]
        )

    def evaluate(self, data: Data) -> tuple[float, float]:
        signature = bind_data(self._load_workspace().evaluation_arguments, data)
        return self._run_once("evaluation", len(data), signature)

    def compute_loss_and_gradient(self, data: Data) -> tuple[float, np.ndarray]:
        workspace, total_weight = self._load_workspace(), data.compute_total_weight()
        signature = bind_data(workspace.evaluation_arguments, data)
        workspace.evaluation_arguments["scale"] = 1 / total_weight
        workspace.update_layout(len(data), signature)
        loss, _ = self._run_once("gradient", len(data), signature)
        return loss / total_weight, workspace.store.gradient.unpack()[0]

    def get_state(self) -> np.ndarray:
        if self._workspace is not None:
            return self._workspace.store.unpack()
        zeros = np.zeros((self._copy_count - len(self._state), self.parameter_count))
        return np.concatenate([self._state, zeros], dtype=self._spec.dtype)

    def set_state(self, state: Sequence[np.ndarray] | np.ndarray) -> None:
        rows, dtype = state[: self._copy_count], self._spec.dtype
        if self._workspace or self.parameter_count > MAX_DEFERRED_PARAMETERS:
            for index, row in enumerate(rows):
                self._load_workspace().store.pack(np.require(row, dtype, ["C", "W"])[None], index)
        elif len(rows) < len(self._state):
            self._state[: len(rows)] = rows
        else:
            self._state = np.array(rows, dtype, order="C")

    def release_workspace(self) -> None:
        if (workspace := self._workspace) and workspace.is_reusable:
            self._state, self._workspace = workspace.store.unpack(), None
            workspace.release()

    def __reduce__(self) -> str:
        raise TypeError("an engine holds memory addresses and cannot be copied; use get_state()")

    def _load_workspace(self) -> Workspace:
        if self._workspace is None:
            workspace = acquire_workspace(self._workspace_key)
            workspace.store.pack(self._state)
            self._workspace, self._state = workspace, self._empty_state
        return self._workspace

    def _get_tuner(self, kind: str, row_count: int) -> ThreadCountTuner:
        flops_per_row = self._flops_per_row
        block_flops = min(row_count, self._load_workspace().block_size) * flops_per_row
        if self._threads == 1 or not should_parallelize(block_flops):
            return SERIAL_TUNER
        max_threads = get_thread_limit(self._threads) // (1 + count_active_pools())
        key = (kind, row_count, max_threads)
        if key not in self._tuners:
            if len(self._tuners) == MAX_CACHED_TUNERS:
                self._tuners.clear()
            step_flops = row_count * flops_per_row
            self._tuners[key] = ThreadCountTuner(block_flops, step_flops, max_threads)
        return self._tuners[key]

    def _run_once(
        self, kind: str, row_count: int, signature: InputSignature
    ) -> tuple[float, float]:
        """Run an evaluation or gradient program. Returns the loss and the correct count."""
        workspace, tuner = self._load_workspace(), self._get_tuner(kind, row_count)
        arguments, thread_count = workspace.evaluation_arguments, tuner.interval.thread_count
        program = workspace.get_program(kind, row_count, signature, thread_count)
        arguments["block_start"] = arguments["loss"] = arguments["correct_count"] = 0
        with workspace.pool.start(thread_count):
            start_time = perf_counter()
            loops.run_program(program.address, workspace.pool.scratch_address)
            tuner.record_time(row_count * self._flops_per_row, perf_counter() - start_time)
        return float(arguments["loss"]), float(arguments["correct_count"])
