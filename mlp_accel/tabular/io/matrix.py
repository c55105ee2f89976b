"""Assembling a row-major matrix from columns."""

from collections.abc import Sequence

import numpy as np

from mlp_accel.errors import InputError
from mlp_accel.utils.memory import ALWAYS_FITS_BYTES, get_available_memory

TILE_VALUES = 2**16  # a tile of the transposition fits the L2 cache
MIN_TILE_ROWS = 1024


def check_table_memory(name: str, byte_count: int) -> None:
    """Refuse a table whose collected `byte_count` leaves no memory to assemble its matrix."""
    if byte_count > ALWAYS_FITS_BYTES and byte_count * 1.5 > get_available_memory():
        raise InputError(f"{name} is too large for the available memory; use a sample of it")


def stack_columns(columns: Sequence[np.ndarray], out: np.ndarray) -> np.ndarray:
    """Copy each of `columns` into the corresponding column of `out`, and return `out`."""
    tile_rows = max(TILE_VALUES // len(columns), MIN_TILE_ROWS)
    for start in range(0, len(out), tile_rows):
        rows = slice(start, start + tile_rows)
        out[rows] = np.array([column[rows] for column in columns], out.dtype).T
    return out
