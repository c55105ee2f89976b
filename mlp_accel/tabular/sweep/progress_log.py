"""A JSON Lines file of finished fits, from which an interrupted sweep resumes."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path

import numpy as np

from mlp_accel import __version__
from mlp_accel.parallel.tasks import ResultCallback
from mlp_accel.utils.files import translate_os_errors

from .cross_validation import CrossValidation, FoldResult


class ProgressLog:
    """The file name holds digests of the data and the options, so no other sweep reads it."""

    def __init__(self, directory: Path, validation: CrossValidation) -> None:
        dataset = validation.dataset
        arrays = dataset.values, dataset.labels, dataset.sample_weights, dataset.group_codes
        self._data_digest = _compute_digest(dataset.schema, *arrays, dataset.times)
        options = __version__, validation.backend, validation.metrics, validation.candidates
        options_digest = _compute_digest(options, np.array(validation.partitions))
        self._fit_indices = range(validation.fit_count)
        self.path = directory / f"sweep-{self._data_digest}-{options_digest}.progress"

    def read_results(self) -> dict[int, FoldResult]:
        results = {}
        with translate_os_errors("read", self.path), suppress(FileNotFoundError):
            for line in self.path.read_bytes().splitlines():
                with suppress(ValueError, TypeError):  # a truncated line; that fit runs again
                    fit_index, result = json.loads(line)
                    if fit_index in self._fit_indices and "scores" in result:
                        results[fit_index] = result
        return results

    def find_stale_logs(self) -> dict[Path, str]:
        """The logs of other sweeps in the directory, and whether "data" or "options" differ."""
        return {
            path: "options" if self._data_digest in path.name else "data"
            for path in sorted(self.path.parent.glob("sweep-*-*.progress"))
            if path != self.path
        }

    @contextmanager
    def open_for_append(self) -> Iterator[ResultCallback]:
        """Yield a function that records a result. A failed fit is omitted, so it is retried."""
        with translate_os_errors("write", self.path):
            stream = self.path.open("ab", buffering=0)

        def append_result(fit_index: int, result: FoldResult) -> None:
            if "error" not in result:
                with translate_os_errors("write", self.path):
                    stream.write(b"\n" + json.dumps([fit_index, result]).encode())

        with stream:
            try:
                yield append_result
            finally:
                if not stream.tell():
                    self.delete()

    def delete(self) -> None:
        self.path.unlink(missing_ok=True)


def _compute_digest(description: object, *arrays: np.ndarray | None) -> str:
    digest = sha256(repr(description).encode())
    for array in arrays:
        digest.update(b"-" if array is None else array.ravel(order="K").data)
    return digest.hexdigest()[:12]
