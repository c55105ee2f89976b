"""Finds copies of rows that differ in one column, such as a timestamp or a jittered value."""

from collections.abc import Iterator

import numpy as np

from .row_hashes import create_multipliers, hash_cells, hash_rows

MIN_COPY_FRACTION = 0.05  # of the distinct rows
MAX_CHANCE_RATIO = 0.1  # of chance pairs to actual pairs, and of label conflicts to chance ones
MIN_EXPECTED_CONFLICTS = 10  # with fewer, labels may agree by chance
MAX_PAIRS_PER_COPY = 1.1  # copies link rows as a forest does, while a grid has many cycles
MAX_SAMPLE_ROWS = 20_000


def find_near_copies(
    values: np.ndarray, labels: np.ndarray, row_indices: np.ndarray
) -> np.ndarray | None:
    """A code for each of the distinct rows in `row_indices`, or None if few have such a copy.

    Unlike copies, similar observations often have conflicting labels, or coincide about as
    often as the resolution of their columns predicts.
    """
    label_hashes, row_count = hash_rows(labels, row_indices), len(row_indices)
    conflict_rate = 1 - 2 * _count_equal_pairs(label_hashes) / max(row_count**2 - row_count, 1)
    if not conflict_rate:
        return None
    min_pair_count = max(MIN_COPY_FRACTION * row_count, MIN_EXPECTED_CONFLICTS / conflict_rate)
    pairs_by_column = {}
    for column, pairs in _pair_rows(values, row_indices):
        is_conflict = label_hashes[pairs[0]] != label_hashes[pairs[1]]
        if is_conflict.mean() <= MAX_CHANCE_RATIO * conflict_rate:
            pairs_by_column[column] = pairs[:, ~is_conflict]
    if sum(pairs.shape[1] for pairs in pairs_by_column.values()) < min_pair_count:
        return None
    pairs = np.hstack(list(pairs_by_column.values()))
    # Rows of a class resemble each other. Rows of one regression target may all be copies.
    strata = label_hashes if labels.ndim == 1 else np.zeros_like(label_hashes)
    chance_counts = _count_equal_pairs(label_hashes) * _estimate_match_rates(
        values, row_indices, strata
    )
    if chance_counts[list(pairs_by_column)].sum() > MAX_CHANCE_RATIO * pairs.shape[1]:
        return None
    codes = label_components(row_count, *pairs)
    copy_count = row_count - codes.max() - 1
    return codes if pairs.shape[1] <= MAX_PAIRS_PER_COPY * copy_count else None


def _estimate_match_rates(
    values: np.ndarray, row_indices: np.ndarray, strata: np.ndarray
) -> np.ndarray:
    """For each column, the probability that two rows of a stratum are equal in all other columns.

    The estimate assumes that the columns are independent within a stratum.
    """
    sample = np.s_[:: 1 + len(row_indices) // MAX_SAMPLE_ROWS]
    rows, strata = row_indices[sample], strata[sample]
    counts = [
        _count_equal_pairs(strata + hash_cells(values[rows, column], multiplier))
        for column, multiplier in enumerate(create_multipliers(values.shape[1]))
    ]
    rates = np.array(counts) / max(_count_equal_pairs(strata), 1)
    log_rates = np.log(np.maximum(rates, np.finfo(float).tiny))
    return np.exp(log_rates.sum() - log_rates)


def _count_equal_pairs(keys: np.ndarray) -> int:
    counts = np.unique(keys, return_counts=True)[1]
    return int(counts @ (counts - 1)) // 2


def _pair_rows(values: np.ndarray, row_indices: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """For each column, (2, pairs) positions in `row_indices` of rows that differ only in it."""
    column_count = values.shape[1]
    if column_count < 2:
        return
    multipliers = create_multipliers(column_count)
    # Such rows are equal in the half without that column, which rules out most rows at once.
    for half in 0, 1:
        half_hashes = hash_rows(values[:, 1 - half :: 2], row_indices)
        positions = np.unique(_pair_equal_keys(half_hashes))
        if not len(positions):
            continue
        rows = row_indices[positions]
        hashes = hash_rows(values, rows)
        for column in range(half, column_count, 2):
            pairs = _pair_equal_keys(hashes - hash_cells(values[rows, column], multipliers[column]))
            if pairs.size:
                yield column, positions[pairs]


def _pair_equal_keys(keys: np.ndarray) -> np.ndarray:
    """(2, pairs) indices that chain each set of equal keys."""
    order = np.argsort(keys)
    starts = np.flatnonzero(np.diff(keys[order]) == 0)
    return order[np.stack([starts, starts + 1])]


def label_components(node_count: int, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The connected component of each node of an undirected graph."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(len(sources), bool), (sources, targets)), shape=(node_count,) * 2)
    return connected_components(graph, directed=False)[1]
