"""Where each parameter array and its gradient are stored in a group's buffers."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from mlp_accel.core.spec import NetworkSpec, ParameterInfo
from mlp_accel.utils.integers import round_up

from .program import RecordTypes

CHUNK_SIZE = 1024  # as in job.cuh
TILE_WIDTH = 32  # as in weight_layout.cuh
KINDS = ("dense", "table", "statistic")


class StoredParameter(NamedTuple):
    info: ParameterInfo
    parameter_index: int  # in `NetworkSpec.parameters`
    offset: int
    padded_size: int
    gradient_offset: int
    slice_count: int
    is_tiled: bool


class ParameterLayout:
    """Pads each array to whole chunks, and stores the embedding tables last.

    The arrays named in `tiled_names` have the order of weight_layout.cuh. `slice_counts` gives the
    number of partial gradients by name, with a default of 1; None means no gradient buffer.
    """

    def __init__(
        self,
        spec: NetworkSpec,
        slice_counts: Mapping[str, int] | None,
        tiled_names: Collection[str] = (),
    ) -> None:
        self._parameters: dict[str, StoredParameter] = {}
        self.padded_count = self.gradient_count = self.dense_chunk_count = 0
        for index, info in sorted(enumerate(spec.parameters), key=lambda x: x[1].kind == "table"):
            is_tiled = info.name in tiled_names
            shape = [round_up(size, TILE_WIDTH) for size in info.shape] if is_tiled else info.shape
            size = round_up(int(np.prod(shape)), CHUNK_SIZE)
            slice_count = 0
            if slice_counts is not None and info.kind == "dense":
                slice_count = slice_counts.get(info.name, 1)
            self._parameters[info.name] = StoredParameter(
                info, index, self.padded_count, size, self.gradient_count, slice_count, is_tiled
            )
            self.padded_count += size
            self.gradient_count += slice_count * size
            if info.kind != "table":
                self.dense_chunk_count += size // CHUNK_SIZE
        self.chunk_count = self.padded_count // CHUNK_SIZE

    def __getitem__(self, info: ParameterInfo) -> StoredParameter:
        return self._parameters[info.name]

    def list_chunk_parameters(self) -> np.ndarray:
        """Return the index of the parameter array of each chunk."""
        stored = self._parameters.values()
        indices = np.array([parameter.parameter_index for parameter in stored], np.int32)
        return indices.repeat([parameter.padded_size // CHUNK_SIZE for parameter in stored])

    def pack_parameters(self, record_types: RecordTypes) -> np.ndarray:
        """Return a `Parameter` record for each of `NetworkSpec.parameters`."""
        records = [
            record_types.create_record(
                "Parameter",
                offset=parameter.offset,
                flat_offset=parameter.info.offset,
                gradient_offset=parameter.gradient_offset,
                size=parameter.info.size,
                padded_size=parameter.padded_size,
                slice_count=parameter.slice_count,
                column_count=parameter.info.shape[-1],
                is_tiled=parameter.is_tiled,
                has_decay=parameter.info.has_decay,
                kind=KINDS.index(parameter.info.kind),
            )
            for parameter in sorted(self._parameters.values(), key=lambda x: x.parameter_index)
        ]
        return record_types.pack_records("Parameter", records)
