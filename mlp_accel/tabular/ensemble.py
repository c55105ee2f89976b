"""Weighted networks that share one encoder, and their evaluation on a backend."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from mlp_accel.backends.base import Backend
from mlp_accel.core.spec import NetworkSpec
from mlp_accel.errors import InputError

from .encoder import Encoder

CHUNK_VALUES = 2**20  # bounds rows x width of the widest layer, and so the temporary memory


class Member(NamedTuple):
    """One network of an ensemble. All members have the same input width, outputs and dtype."""

    spec: NetworkSpec
    parameters: np.ndarray  # flat
    weight: float = 1.0  # relative to the other members


def compute_weighted_mean(values: Sequence[Any], weights: Sequence[float]) -> Any:
    """For arrays, or for the symbolic values of a graph."""
    terms = [value * weight for value, weight in zip(values, weights, strict=True)]
    return sum(terms[1:], terms[0]) / sum(weights)


class Ensemble:
    """Maps rows of column values to the weighted mean of the members' outputs. Thread-safe."""

    def __init__(
        self,
        backend: Backend,
        members: Sequence[Member],
        encoder: Encoder,
        threads: int | None = None,
    ) -> None:
        self._encoder = encoder
        self._weights = np.array([member.weight for member in members], encoder.dtype)
        self._is_gaussian = members[0].spec.loss.name == "gaussian"
        self._predictors = [
            backend.bind_predictor(spec, tuple(spec.split_parameters(parameters)), threads)
            for spec, parameters, _ in members
        ]
        max_width = max(max(*m.spec.widths, m.spec.input.output_width) for m in members)
        max_width = max(max_width, len(members) * members[0].spec.output_width)
        self.max_chunk_rows = max(16, CHUNK_VALUES // max_width)

    def iterate_member_outputs(
        self, values: np.ndarray, row_indices: np.ndarray | None = None
    ) -> Iterator[tuple[slice, list[np.ndarray]]]:
        """Yield each chunk's slice of the selected rows, and each member's outputs for it."""
        for chunk, chunk_values in self.split_rows(values, row_indices):
            yield chunk, self.run_members(self._encoder.encode(chunk_values))

    def average(self, outputs: Sequence[np.ndarray]) -> np.ndarray:
        """The weighted mean of one array for each member."""
        mean: np.ndarray = compute_weighted_mean(outputs, self._weights.tolist())
        if self._is_gaussian:  # a mixture's variance includes the variance of its means
            squared_deviations = [(output - mean)[:, ::2] ** 2 for output in outputs]
            mean[:, 1::2] += compute_weighted_mean(squared_deviations, self._weights.tolist())
        return mean

    def predict(self, values: np.ndarray, row_indices: np.ndarray | None = None) -> np.ndarray:
        """The mean outputs for the selected rows. Raises `InputError` if one is not finite."""
        if row_indices is None and len(values) <= self.max_chunk_rows:
            return self._predict_chunk(values)
        return np.concatenate(
            [self._predict_chunk(x) for _, x in self.split_rows(values, row_indices)]
        )

    def split_rows(
        self, values: np.ndarray, row_indices: np.ndarray | None = None
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield each chunk's slice of the selected rows, and its values."""
        row_count = len(values if row_indices is None else row_indices)
        for start in range(0, row_count, self.max_chunk_rows):
            chunk = slice(start, start + self.max_chunk_rows)
            yield chunk, values[chunk if row_indices is None else row_indices[chunk]]

    def _predict_chunk(self, values: np.ndarray) -> np.ndarray:
        mean = self.average(self.run_members(self._encoder.encode(values)))
        if not np.isfinite(mean).all():
            raise InputError("a row's values are too large for the network; check their units")
        return mean

    @np.errstate(all="ignore")
    def run_members(self, inputs: np.ndarray) -> list[np.ndarray]:
        """Each member's outputs for rows that are already encoded."""
        return [predict(inputs) for predict in self._predictors]

    @np.errstate(all="ignore")
    def _compute_member_outputs(self, values: np.ndarray) -> list[np.ndarray]:
        return self.run_members(self._encoder.encode(values))
