"""The synthetic table of the serving suite."""

import numpy as np
import pandas as pd

NUMERIC_COLUMNS = [f"number_{index}" for index in range(8)]
CATEGORY_COUNTS = {"color": 3, "region": 8, "job": 15, "city": 40}


def create_mixed_table(row_count: int) -> pd.DataFrame:
    """Eight numeric columns, four categorical ones, and a binary `label`."""
    random = np.random.default_rng(0)
    numbers = random.normal(size=(row_count, len(NUMERIC_COLUMNS))).round(4)
    table = pd.DataFrame(numbers, columns=NUMERIC_COLUMNS)
    signal = numbers[:, :3].sum(axis=1) + random.normal(0, 0.5, row_count)
    for name, category_count in CATEGORY_COUNTS.items():
        codes = random.integers(category_count, size=row_count)
        table[name] = np.array([f"{name}_{code}" for code in range(category_count)])[codes]
        signal += (codes % 2 - 0.5) / 2
    return table.assign(label=np.where(signal > 0, "high", "low"))
