"""The built-in tables, exported from scikit-learn's copies.

Both are from the UCI Machine Learning Repository.
wdbc: Breast Cancer Wisconsin (Diagnostic), by W. H. Wolberg, W. N. Street and O. L. Mangasarian.
wine: Wine, by M. Forina and others (PARVUS, Genoa).
"""

from pathlib import Path

import polars as pl

BUILTIN = {name: Path(__file__).with_name("data") / f"{name}.csv" for name in ("wdbc", "wine")}
_WDBC_WIDTH = 32


def find_wdbc_names(frame: pl.DataFrame) -> list[str] | None:
    """The column names, if `frame` has the published wdbc layout: ID, M or B, and 30 numbers."""
    if frame.width < _WDBC_WIDTH or frame.dtypes[1] != pl.String:
        return None
    labels = set(frame.to_series(1).str.strip_chars().str.to_uppercase().drop_nulls())
    if not labels or labels - {"M", "B", "", "?", "NA"}:
        return None
    if any((cells.cast(pl.String) != "").any() for cells in frame.get_columns()[_WDBC_WIDTH:]):
        return None
    with BUILTIN["wdbc"].open(encoding="utf-8") as stream:
        return ["id", *stream.readline().strip().split(","), *[""] * (frame.width - _WDBC_WIDTH)]
