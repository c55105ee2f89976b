"""Arrow's extension types, as which pandas writes periods and intervals, as ordinary columns."""

import json

import polars as pl

_FIRST_WEEK_DAY = -10  # pandas' week 0 starts on Monday 1969-12-22


def unwrap_extensions(frame: pl.DataFrame) -> pl.DataFrame:
    if not any(dtype.is_extension() for dtype in frame.dtypes):
        return frame
    return pl.DataFrame([_unwrap_extension(cells).alias(cells.name) for cells in frame])


def _unwrap_extension(cells: pl.Series) -> pl.Series:
    """A period becomes its first day, or its year. Any other type becomes its stored values."""
    dtype = cells.dtype
    if not isinstance(dtype, pl.BaseExtension):
        return cells
    stored = cells.ext.storage()
    if dtype.ext_name() != "pandas.period":
        return stored
    match json.loads(dtype.ext_metadata() or "")["freq"].partition("-")[0]:
        case "Y" | "A":
            return stored + 1970
        case "Q" | "M" as unit:
            months = pl.lit(stored) * (3 if unit == "Q" else 1)
            return pl.select(pl.date(1970 + months // 12, 1 + months % 12, 1)).to_series()
        case "W":
            return (stored * 7 + _FIRST_WEEK_DAY).cast(pl.Date)
        case "D":
            return stored.cast(pl.Date)
    return stored
