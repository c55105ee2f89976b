"""The entry points that Python calls. They set the runtime arguments and run programs.

They do not depend on the network, so each is compiled once.
"""

import numpy as np
from numba.extending import register_jitable

from ..stopping import apply_stopping_rule, should_stop
from ..tracing import Value
from . import subnormals, task_queue
from .emitter import VectorEmitter
from .jit_cache import kernel
from .operation import Index, Operation, execute_program, inline_intrinsic
from .runtime import RuntimeArguments

register_jitable(apply_stopping_rule)
register_jitable(should_stop)


@Operation
def for_each_block(
    xp: VectorEmitter,
    /,
    arguments: RuntimeArguments,
    program: Index,
    block_size: Index,
    max_remainder: Index,
) -> None:
    """Run `program` on successive blocks of the batch until at most `max_remainder` rows remain."""
    for _ in xp.while_loop(
        lambda: arguments["block_start"] + max_remainder < arguments["row_count"]
    ):
        execute_program(xp, program, xp.scratch)
        arguments["block_start"] += block_size


@inline_intrinsic
def _run_program(xp: VectorEmitter, program: Value, scratch: Value) -> None:
    mode = subnormals.enable_flush_to_zero(xp)
    execute_program(xp, program, scratch)
    subnormals.set_float_mode(xp, mode)


_run_worker = inline_intrinsic(task_queue.run_worker)


@kernel
def run_program(program: int, scratch: int) -> None:
    _run_program((program, scratch))


@kernel
def run_worker(task_slot: int, worker_index: int, thread_count: int, scratch: int) -> None:
    _run_worker((task_slot, worker_index, thread_count, scratch))


@kernel
def predict_rows(
    program: int, scratch: int, records: np.ndarray, features: np.ndarray, outputs: np.ndarray
) -> bool:
    """Returns False if a category code is invalid, or a dense feature may not be finite."""
    arguments = records[0]
    arguments.features, arguments.outputs = features.ctypes.data, outputs.ctypes.data
    arguments.block_start, arguments.row_count = 0, len(outputs)
    arguments.has_invalid_input = 0
    _run_program((program, scratch))
    return not arguments.has_invalid_input


@kernel
def train_steps(
    start: int,
    stop: int,
    programs: np.ndarray,
    validation_program: int,
    scratch: int,
    records: np.ndarray,
    row_indices: np.ndarray,
    batch_offsets: np.ndarray,
    coefficients: np.ndarray,
    validation_steps: np.ndarray,
    step_sums: np.ndarray,
    validation_sums: np.ndarray,
    parameters: np.ndarray,
    snapshots: np.ndarray,
    epoch_ends: np.ndarray,
    step_weights: np.ndarray,
    stopping_state: np.ndarray,
) -> int:
    """Run steps `start` to `stop` of a `StepBatch`. Returns the step of an early exit, or 0.

    Each row of `programs` is a batch size and its program. `records` holds the runtime arguments of
    training, then of validation. `parameters` and `snapshots` are bytes, so that one compiled loop
    serves both dtypes.
    """
    training, validation, validation_index, epoch = records[0], records[1], 0, 0
    while epoch < len(epoch_ends) and epoch_ends[epoch] <= start:
        epoch += 1
    while validation_index < len(validation_steps) and validation_steps[validation_index] <= start:
        validation_index += 1
    for step in range(start, stop):
        training.row_indices = np.int64(row_indices.ctypes.data) + 4 * batch_offsets[step]
        training.block_start, training.row_count = 0, batch_offsets[step + 1] - batch_offsets[step]
        training.scale, training.rate = coefficients[step, 0], coefficients[step, 1]
        training.l2, training.decay = coefficients[step, 2], coefficients[step, 3]
        training.loss = training.correct_count = training.squared_weights = 0
        program_index = 0
        while programs[program_index, 0] != training.row_count:
            program_index += 1
        _run_program((programs[program_index, 1], scratch))
        step_sums[step, 0], step_sums[step, 1] = training.loss, training.correct_count
        step_sums[step, 2] = training.squared_weights
        training.step += 1

        if validation_index < len(validation_steps) and (
            validation_steps[validation_index] == step + 1
        ):
            validation.block_start = 0
            validation.loss = validation.correct_count = 0
            _run_program((validation_program, scratch))
            validation_sums[validation_index, 0] = validation.loss
            validation_sums[validation_index, 1] = validation.correct_count
            for index in range(snapshots.shape[1]):
                snapshots[validation_index, index] = parameters[index]
            validation_index += 1

        if epoch < len(epoch_ends) and epoch_ends[epoch] == step + 1:
            if should_stop(
                stopping_state, epoch, epoch_ends, step_weights, step_sums, validation_sums
            ):
                return step + 1
            epoch += 1
    return 0
