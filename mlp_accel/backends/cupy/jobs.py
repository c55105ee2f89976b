"""The work that one model does in a call, and its translation to a `Job` record."""

from typing import Any, NamedTuple

import numpy as np

from mlp_accel.backends.base import ShuffledRows, StepBatch
from mlp_accel.core.data import Data
from mlp_accel.utils.arrays import Array

from .datasets import get_dataset_fields, has_sparse_features
from .device import Pointer
from .group import GroupKey
from .model import DeviceModel
from .program import CudaRecord, RecordTypes

_NO_INDICES = np.empty(0, np.int64)
# No training steps, followed by one validation.
VALIDATION_ONLY = StepBatch(
    None, _NO_INDICES, np.empty((0, 4)), np.zeros(1, np.int64), False, first_step=0, dropout_seed=0
)
MIN_VALIDATION_CAPACITY = 64
MAX_VALIDATION_LAUNCH_ROWS = 2**16  # bounds the duration of a launch
SUM_COUNT = 3  # per step or validation: loss, correct count, squared weights


class Job(NamedTuple):
    """Training steps and validations on data that is on the device.

    With `predictions`, the validation writes the outputs of all its rows there, in storage order.
    """

    model: DeviceModel
    data: Data | None
    steps: StepBatch
    validation: Data | None
    predictions: Array = None
    writes_logits: bool = False

    @property
    def step_count(self) -> int:
        return len(self.steps.coefficients)

    @property
    def validation_steps(self) -> np.ndarray:
        return _NO_INDICES if self.validation is None else self.steps.validation_steps

    @property
    def validation_row_count(self) -> int:
        if self.predictions is not None:
            return len(self.predictions)
        return 0 if self.validation is None else len(self.validation)

    @property
    def batch_size(self) -> int:
        """The size of a full batch, so that a short batch rounds the same way in any call."""
        return self.steps.batch_size or int(np.diff(self.steps.batch_offsets).max(initial=0))


def create_group_key(job: Job) -> GroupKey:
    row_count = min(job.validation_row_count, MAX_VALIDATION_LAUNCH_ROWS)
    return GroupKey(
        job.model.structure,
        job.batch_size,
        has_sparse_features(job.data),
        has_sparse_features(job.validation),
        max(1 << (row_count - 1).bit_length(), MIN_VALIDATION_CAPACITY) if row_count else 0,
    )


class JobUploader:
    """Creates the `Job` records of one call. An array that several jobs share is uploaded once."""

    def __init__(self, record_types: RecordTypes) -> None:
        self._record_types = record_types
        self._uploads: dict[int, Array] = {}

    def create_record(self, job: Job, sums: Pointer, snapshots: Array) -> CudaRecord:
        """`sums` receives a row for each step, and then one for each validation."""
        model, steps, validation_steps = job.model, job.steps, job.validation_steps
        fields: dict[str, Any] = {}
        if job.data is not None:
            fields |= {
                "training": self._create_dataset(job, job.data, steps.row_indices),
                "batch_offsets": self._upload(job, steps.batch_offsets),
                "coefficients": self._upload(job, steps.coefficients),
            }
        if job.validation is not None and len(validation_steps):
            is_scored = job.predictions is None
            rows = model.upload_rows(job.validation.row_indices) if is_scored else None
            score_count = 2 * job.validation_row_count * is_scored
            fields |= {
                "validation": self._create_dataset(job, job.validation, rows),
                "validation_steps": self._upload(job, validation_steps),
                "validation_scores": model.context.create_empty(score_count, model.spec.dtype),
            }
        return self._record_types.create_record(
            "Job",
            stop_step=int(validation_steps[0]) if len(validation_steps) else job.step_count,
            step_count=job.step_count,
            validation_count=len(validation_steps),
            validation_row_count=job.validation_row_count,
            writes_logits=job.writes_logits,
            first_step=steps.first_step % 2**32,
            dropout_seed=steps.dropout_seed % 2**32,
            sums=sums,
            snapshots=snapshots,
            predictions=job.predictions,
            max_loss_term=steps.max_loss_term,
            **model.job_fields,
            **fields,
        )

    def _create_dataset(self, job: Job, data: Data, rows: Array) -> CudaRecord:
        fields = get_dataset_fields(data)
        if isinstance(rows, ShuffledRows):
            fields["row_indices"] = job.model.upload_rows(rows.rows)
            fields["shuffle_start"], fields["shuffle_seed"] = rows.start, rows.seed
            fields["shuffle_row_count"] = len(rows.rows)
        else:
            fields["row_indices"] = self._upload(job, rows)
        return self._record_types.create_record("Dataset", **fields)

    def _upload(self, job: Job, array: Array) -> Array:
        if id(array) not in self._uploads:
            self._uploads[id(array)] = job.model.context.upload(array)
        return self._uploads[id(array)]
