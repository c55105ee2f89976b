import numpy as np

from mlp_accel.errors import InputError

from .checks import check_integer


def create_random_state(seed: int | np.random.RandomState | None) -> np.random.RandomState:
    """A generator for `seed`. An existing generator is returned as it is."""
    if isinstance(seed, np.random.RandomState):
        return seed
    if seed is not None:
        check_integer("seed", seed, minimum=0)
        if seed >= 2**32:
            raise InputError(f"`seed` must be < {2**32}, got {seed}")
    return np.random.RandomState(seed)


def draw_seed(random: np.random.RandomState) -> int:
    return int(random.randint(2**32, dtype=np.uint32))
