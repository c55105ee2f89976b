"""One call on a group: copy the models in, alternate steps and validations, and copy them out."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate, pairwise

import numpy as np

from mlp_accel.backends.base import StepResults
from mlp_accel.kernels.formulas import GROUP_LASSO_PERIOD
from mlp_accel.utils.arrays import Array

from .device import Device, Pointer
from .group import ModelGroup
from .jobs import SUM_COUNT, Job, JobUploader

type PendingResults = Callable[[], list[StepResults]]


def enqueue_jobs(group: ModelGroup, jobs: Sequence[Job]) -> PendingResults:
    """Enqueue the jobs without synchronizing, and return a function that waits for the results."""
    context, program = group.context, group.program
    sum_counts = (job.step_count + len(job.validation_steps) for job in jobs)
    sum_offsets = list(accumulate(sum_counts, initial=0))
    sums = context.create_zeros((sum_offsets[-1], SUM_COUNT), np.float64)
    snapshots = [_allocate_snapshots(job) for job in jobs]
    uploader = JobUploader(program)
    # The records' arrays may be freed on return: the memory pool reuses them in stream order.
    records = [
        uploader.create_record(job, Pointer.from_array(sums, SUM_COUNT * offset), job_snapshots)
        for job, offset, job_snapshots in zip(jobs, sum_offsets, snapshots, strict=False)
    ]
    records += [program.create_record("Job")] * (group.slot_count - len(jobs))
    context.write(group.jobs, program.pack_records("Job", records).reshape(group.jobs.shape))

    group.state.fill(0)  # the padding may hold NaN from a model that diverged
    group.launch_common("copy_state", group.layout.chunk_count, False)
    _run_segments(group, jobs)
    if group.key.batch_size:
        group.launch_common("copy_state", group.layout.chunk_count, True)
    finish_download = context.start_download(sums)

    def get_results() -> list[StepResults]:
        job_sums = np.split(finish_download(), sum_offsets[1:-1])
        return [
            StepResults(
                rows[: job.step_count],
                rows[job.step_count :, :2],
                partial(_copy_snapshot, context, job_snapshots),
            )
            for job, rows, job_snapshots in zip(jobs, job_sums, snapshots, strict=True)
        ]

    return get_results


def _allocate_snapshots(job: Job) -> Array:
    if not (job.steps.keep_snapshots and len(job.validation_steps)):
        return None
    spec = job.model.spec
    shape = len(job.validation_steps), spec.parameter_count
    return job.model.context.create_empty(shape, spec.dtype)


def _copy_snapshot(device: Device, snapshots: Array, validation_index: int) -> Array:
    """A copy, since a view would keep all of the call's snapshots allocated."""
    with device.activate():
        return snapshots[validation_index].copy()


def _run_segments(group: ModelGroup, jobs: Sequence[Job]) -> None:
    """Run each model up to its next validation, and then validate all of them together."""
    validation_count = max(len(job.validation_steps) for job in jobs)
    bounds = np.zeros((validation_count + 2, len(jobs)), np.int64)
    for column, job in zip(bounds.T, jobs, strict=True):
        column[1:] = job.step_count
        column[1 : 1 + len(job.validation_steps)] = job.validation_steps
    has_lasso = np.array([job.model.optimizer.group_lasso > 0 for job in jobs])
    first_steps = np.array([job.steps.first_step for job in jobs])
    lasso_phases = -(bounds + first_steps)[:, has_lasso] % GROUP_LASSO_PERIOD
    row_count = max(job.validation_row_count for job in jobs)
    snapshot_blocks = group.layout.chunk_count * any(job.steps.keep_snapshots for job in jobs)
    for index, step_count in enumerate(np.diff(bounds, axis=0).max(axis=1).tolist()):
        _run_segment(group, step_count, set(lasso_phases[index].tolist()))
        if index < validation_count:
            group.launch_validation(index, row_count)
            group.launch_common("finish_validation", 1 + snapshot_blocks, index)


def _run_segment(group: ModelGroup, step_count: int, lasso_phases: set[int]) -> None:
    """Group lasso precedes each step whose offset, modulo its period, is in `lasso_phases`."""
    lasso_offsets = {
        offset for phase in lasso_phases for offset in range(phase, step_count, GROUP_LASSO_PERIOD)
    }
    for start, stop in pairwise(sorted({0, *lasso_offsets, step_count})):
        if start in lasso_offsets:
            group.launch_group_lasso()
        group.run_steps(stop - start)
