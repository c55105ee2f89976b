"""The order in which a fit visits its rows: an endless stream of successive passes."""

from typing import Protocol

import numpy as np

from mlp_accel.backends.base import Backend, ShuffledRows
from mlp_accel.utils.integers import ceil_div


class Sampler(Protocol):
    can_rewind: bool

    def take_indices(self, count: int, may_rewind: bool = False) -> np.ndarray | ShuffledRows:
        """Return the next `count` row indices. A later `rewind` requires `may_rewind`."""

    def rewind(self, used_count: int) -> None:
        """Undo the last `take_indices`, except for its first `used_count` rows."""

    def prefetch(self, count: int) -> None:
        """Do the work of a later `take_indices(count)` now."""

    def get_state(self) -> np.ndarray: ...

    def set_state(self, state: np.ndarray) -> None: ...


class CounterSampler:
    """Counter-based shuffling, which a GPU computes itself for any number of models."""

    can_rewind = True

    def __init__(self, row_indices: np.ndarray, seed: int) -> None:
        self._row_indices, self._seed = row_indices, seed
        self._start = self._position = 0

    def take_indices(self, count: int, may_rewind: bool = False) -> ShuffledRows:
        self._start, self._position = self._position, self._position + count
        return ShuffledRows(self._row_indices, self._seed, self._start, count)

    def rewind(self, used_count: int) -> None:
        self._position = self._start + used_count

    def prefetch(self, count: int) -> None:
        """There is nothing to draw in advance."""

    def get_state(self) -> np.ndarray:
        pass_count = ceil_div(self._position, len(self._row_indices))
        return np.array([self._seed, pass_count], np.int64)

    def set_state(self, state: np.ndarray) -> None:
        self._seed, self._position = int(state[0]), int(state[1]) * len(self._row_indices)


class EpochSampler:
    """Shuffling with the same draws from `random` as scikit-learn's MLP makes.

    Without `random`, every pass is in the given order. Rewinding requires `owns_random`: no other
    code may draw from the generator during the fit. With `is_resumable`, it also restores the
    generator's state, so that a later fit can continue the stream.
    """

    def __init__(
        self,
        row_indices: np.ndarray,
        random: np.random.RandomState | None,
        backend: Backend,
        owns_random: bool = False,
        is_resumable: bool = True,
    ) -> None:
        self.can_rewind = (owns_random or random is None) and backend.supports_early_exit
        self._row_indices = self._last_pass = row_indices
        self._random, self._backend = random, backend
        self._pending = self._drawn = row_indices[:0]
        self._restores_state = self.can_rewind and is_resumable
        self._replay_count: int | None = None

    def take_indices(self, count: int, may_rewind: bool = False) -> np.ndarray:
        self._replay()
        if may_rewind and self._restores_state:
            random_state = self._random and self._random.get_state(legacy=False)
            self._saved_state = random_state, self._last_pass, self._pending
        return self._consume(count)

    def rewind(self, used_count: int) -> None:
        if self._restores_state:
            self._replay_count = used_count
        else:
            self._pending = self._drawn[used_count:]

    def prefetch(self, count: int) -> None:
        self._replay()
        if count > len(self._pending):
            pass_count = ceil_div(count - len(self._pending), len(self._row_indices))
            drawn = self._draw_passes(pass_count).ravel()
            self._pending = np.concatenate([self._pending, drawn]) if len(self._pending) else drawn

    def get_state(self) -> np.ndarray:
        """Return the last pass as positions in `row_indices`. The next pass permutes it."""
        self._replay()
        positions = np.empty(self._row_indices.max() + 1, np.int32)
        positions[self._row_indices] = np.arange(len(self._row_indices), dtype=np.int32)
        return positions[self._last_pass]

    def set_state(self, state: np.ndarray) -> None:
        """Continue from `get_state`, unless the number of rows has changed."""
        if self._random is not None and len(state) == len(self._row_indices):
            self._last_pass = self._row_indices[state]

    def _consume(self, count: int) -> np.ndarray:
        self.prefetch(count)
        self._drawn, self._pending = self._pending, self._pending[count:]
        return self._drawn[:count]

    def _replay(self) -> None:
        if self._replay_count is None:
            return
        count, self._replay_count = self._replay_count, None
        random_state, self._last_pass, self._pending = self._saved_state
        if self._random and random_state:
            self._random.set_state(random_state)
        self._consume(count)

    def _draw_passes(self, pass_count: int) -> np.ndarray:
        if self._random is None:
            return np.tile(self._last_pass, pass_count)
        passes = self._backend.shuffle(self._random, self._last_pass, pass_count)
        self._last_pass = passes[-1]
        return passes
