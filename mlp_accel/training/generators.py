"""Reuse of `RandomState` objects. Constructing one takes twenty times as long as seeding it."""

from collections import deque

import numpy as np

from mlp_accel.utils.random import create_random_state

MAX_IDLE_COUNT = 64

_idle_generators: deque[np.random.RandomState] = deque(maxlen=MAX_IDLE_COUNT)


def acquire_random_state(seed: int | np.random.RandomState | None) -> np.random.RandomState:
    """Return the same stream as `create_random_state(seed)`."""
    if type(seed) is int and 0 <= seed < 2**32:
        try:
            random = _idle_generators.pop()
        except IndexError:
            return np.random.RandomState(seed)
        random.seed(seed)
        return random
    return create_random_state(seed)


def release_random_state(random: np.random.RandomState) -> None:
    """Offer a generator that was created from an integer seed, and that nothing will use again."""
    _idle_generators.append(random)
