"""The planner of `EmbeddingInput`, which all strategies share."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from mlp_accel.core.inputs import CategoryColumns, EmbeddingInput, PeriodicColumns
from mlp_accel.core.spec import NetworkSpec

from .device import Device
from .layout import ParameterLayout
from .program import CudaRecord, RecordTypes


class EmbeddingPlan(NamedTuple):
    fields: dict[str, Any]  # of an `Embedding` record, without its matrices
    task_count: int = 0
    table_task_count: int = 0  # these tasks come first


def plan_embedding(
    device: Device,
    record_types: RecordTypes,
    spec: NetworkSpec,
    layout: ParameterLayout,
    batch_size: int,
) -> EmbeddingPlan:
    """Describe each column's outputs, and divide the gradient into one task for each block."""
    if not isinstance(spec.input, EmbeddingInput):
        return EmbeddingPlan({})
    constants = record_types.source.constants
    columns = list(_create_columns(record_types, spec, spec.input, layout))
    table_tasks, periodic_tasks = [], []
    for index, column in enumerate(columns):
        if column.kind == constants["COLUMN_CATEGORY"]:
            entries = range(0, min(column.entry_count, batch_size), constants["UPDATE_THREADS"])
            table_tasks += [(index, entry) for entry in entries]
        elif column.kind == constants["COLUMN_PERIODIC"]:
            entries = range(0, column.entry_count, constants["TASK_FREQUENCIES"])
            periodic_tasks += [(index, entry) for entry in entries]
    tasks = [
        record_types.create_record("EmbeddingTask", column_index=index, first_entry=entry)
        for index, entry in table_tasks + periodic_tasks
    ]
    fields = {
        "columns": device.upload(record_types.pack_records("EmbeddedColumn", columns)),
        "tasks": device.upload(record_types.pack_records("EmbeddingTask", tasks)),
        "column_count": len(columns),
        "output_width": spec.input.output_width,
    }
    return EmbeddingPlan(fields, len(tasks), len(table_tasks))


def list_feature_indices(stage: EmbeddingInput) -> np.ndarray:
    """Return the input column of each `EmbeddedColumn`. It may differ within a group."""
    embedded_columns = (column for embedding in stage.embeddings for column in embedding.columns)
    return np.array([*stage.numeric_columns, *embedded_columns], np.int32)


def _create_columns(
    record_types: RecordTypes, spec: NetworkSpec, stage: EmbeddingInput, layout: ParameterLayout
) -> Iterator[CudaRecord]:
    constants = record_types.source.constants
    for index in range(len(stage.numeric_columns)):
        yield record_types.create_record(
            "EmbeddedColumn", kind=constants["COLUMN_NUMERIC"], output_index=index
        )
    output_index, infos = len(stage.numeric_columns), iter(spec.input_parameters)
    for embedding in stage.embeddings:
        arrays = [layout[next(infos)] for _ in embedding.list_parameters()]
        for position in range(len(embedding.columns)):
            if isinstance(embedding, CategoryColumns):
                kind, entry_count = "COLUMN_CATEGORY", embedding.level_counts[position]
                offsets = [embedding.row_offsets[position] * embedding.units]
            else:
                assert isinstance(embedding, PeriodicColumns)
                kind, entry_count = "COLUMN_PERIODIC", embedding.frequency_count
                offsets = [position * x.info.size // len(embedding.columns) for x in arrays]
            yield record_types.create_record(
                "EmbeddedColumn",
                array_offsets=tuple(offsets),
                state_offsets=tuple(x.offset + y for x, y in zip(arrays, offsets, strict=True)),
                kind=constants[kind],
                output_index=output_index,
                unit_count=embedding.units,
                entry_count=entry_count,
                parameter_index=arrays[0].parameter_index,
            )
            output_index += embedding.units
