"""64-bit hashes of rows, each the sum of the hashes of its cells."""

import numpy as np

HASH_CHUNK_VALUES = 2**18


def hash_rows(values: np.ndarray, row_indices: np.ndarray | None = None) -> np.ndarray:
    """A 64-bit hash of each row. All NaNs are equal, and so are 0.0 and -0.0."""
    values = values.reshape(len(values), -1)
    multipliers = create_multipliers(values.shape[1])
    hashes = np.empty(len(values if row_indices is None else row_indices), np.uint64)
    chunk_rows = max(1, HASH_CHUNK_VALUES // values.shape[1])
    for start in range(0, len(hashes), chunk_rows):
        rows = slice(start, start + chunk_rows)
        chunk = values[rows if row_indices is None else row_indices[rows]]
        hashes[rows] = hash_cells(chunk, multipliers).sum(axis=1)
    return hashes


def create_multipliers(column_count: int) -> np.ndarray:
    multipliers = np.random.RandomState(0).randint(2**63, size=column_count, dtype=np.uint64)
    return multipliers * np.uint64(2) + np.uint64(1)


def hash_cells(cells: np.ndarray, multipliers: np.ndarray) -> np.ndarray:
    cells = cells.astype(np.float64) + 0.0
    cells[np.isnan(cells)] = np.nan
    bits = cells.view(np.uint64)
    for _ in range(2):  # the shifts make the mix nonlinear, so that cells cannot cancel
        bits ^= bits >> np.uint64(32)
        bits *= multipliers
    return bits
