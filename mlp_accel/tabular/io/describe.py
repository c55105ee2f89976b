"""Summary statistics of each column of a table."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from .cells import to_text
from .column_builder import ColumnBuilder
from .column_selection import ColumnSelection
from .name_hints import suggests_identifier
from .options import Dialect, Roles
from .schema import Column
from .sources import open_table

STATISTICS = ("mean", "std", "min", "25%", "50%", "75%", "max")
SECONDS_PER_DAY = 86_400


def describe_table(
    data: Any, roles: Roles, dialect: Dialect
) -> tuple[dict[str, dict[str, Any]], list[str]]:
    """The kind, counts and `STATISTICS` of each column, and notes on the rows left out.

    The standard deviation is that of a sample; for dates, it is in days.
    """
    with open_table(data, dialect) as table:
        selection, builders, kinds = ColumnSelection(table, roles, "float64"), [], {}
        for builder in map(selection.get_builder, range(len(table.names))):
            if builder.column.kind == "weight":
                kinds[builder.index] = "weight"
                builders.append(ColumnBuilder(table, builder.index, "number", "float64"))
            elif builder.is_read:
                builders.append(builder)
        keys: dict[int, list[pl.Series]] = {builder.index: [] for builder in builders}
        for batch in table.read_batches({each.index: each.plain_decimal for each in builders}):
            for builder in builders:
                batch.convert(builder.index, builder.add)
                if builder.discarded_kind or suggests_identifier(builder.name):
                    cells = batch.frame.to_series(builder.index)
                    keys[builder.index].append(to_text(cells, builder.cell_format).drop_nulls())
    columns = {builder.index: builder.finish() for builder in builders}
    groups = selection.finish_groups(builders, columns)
    if groups and groups.column_index is not None:
        kinds[groups.column_index] = "group"
    summaries = {}
    for builder in builders:
        index, column = builder.index, columns[builder.index]
        column = replace(column, kind=kinds.get(index, column.kind))
        if keys[index] and column.kind in ("identifier", "group", "text"):
            summaries[builder.name] = _summarize_keys(column, pl.concat(keys.pop(index)))
        elif column.kind != "empty" or index in table.nonempty_indices:
            values = np.concatenate(builder.chunks)
            summaries[builder.name] = _summarize(column, builder.column.kind, values)
        builder.chunks.clear()
    return summaries, table.get_notes()


def _summarize_keys(column: Column, text: pl.Series) -> dict[str, Any]:
    """A key is read as text, but has statistics if every value is a number."""
    numbers = text.cast(pl.Float64, strict=False)
    is_numeric = not numbers.has_nulls() and numbers.is_finite().all()
    values = numbers.to_numpy() if is_numeric else np.zeros(len(text))
    summary = _summarize(replace(column, origin=0), "number" if is_numeric else "category", values)
    return summary | {"distinct": text.n_unique()}


def _summarize(column: Column, stored_kind: str, values: np.ndarray) -> dict[str, Any]:
    values = np.sort(values[~np.isnan(values)])
    statistics: dict[str, Any] = dict.fromkeys(STATISTICS)
    if len(values) and stored_kind in ("number", "date"):
        levels = np.array([values.mean(), *np.quantile(values, [0, 0.25, 0.5, 0.75, 1])])
        levels = (levels + column.origin).tolist()
        mean, *quantiles = map(_format_date, levels) if stored_kind == "date" else levels
        deviation = float(values.std(ddof=1)) if len(values) > 1 else None
        statistics = dict(zip(STATISTICS, [mean, deviation, *quantiles], strict=True))
    distinct_count = int(np.count_nonzero(np.diff(values))) + bool(len(values))
    counts = {"count": len(values), "missing": column.missing_count, "distinct": distinct_count}
    return {"kind": column.kind, **counts, **statistics}


def _format_date(days: float) -> str:
    return str(np.datetime64(round(days * SECONDS_PER_DAY), "s")).removesuffix("T00:00:00")
