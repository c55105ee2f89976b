"""Converting in-memory tables to polars columns."""

import math
import sys
from collections.abc import Mapping
from dataclasses import replace
from datetime import timedelta
from typing import Any

import numpy as np
import polars as pl

from mlp_accel.errors import InputError
from mlp_accel.utils.arrays import is_sparse, to_host

from .fork_check import check_not_forked
from .options import Roles
from .scalars import find_ambiguous_mark

type Columns = tuple[list[pl.Series], list[str] | None]


def is_pandas(data: Any, class_name: str) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(data, getattr(pandas, class_name))


def to_columns(data: Any) -> Columns:
    """The columns of a frame, series, mapping, record list or array, and their names if any."""
    check_not_forked()
    if isinstance(data, pl.LazyFrame):
        data = data.collect()
    if isinstance(data, pl.Series) or is_pandas(data, "Series"):
        data = data.to_frame()
    if isinstance(data, pl.DataFrame):
        return data.get_columns(), data.columns
    if is_pandas(data, "DataFrame"):
        columns = [_from_pandas(cells) for _, cells in data.items()]
        has_default_labels = list(data.columns) == list(range(len(columns)))
        return columns, None if has_default_labels else list(map(str, data.columns))
    if isinstance(data, list | tuple) and data:
        data = _collect_records(data)
    if isinstance(data, np.ndarray | np.void) and data.dtype.names:
        data = {name: data[name] for name in data.dtype.names}
    if isinstance(data, Mapping):
        columns = list(map(_to_series, data.values()))
        if len(set(map(len, columns))) > 1:
            raise InputError("the columns differ in length; give each a value for every row")
        return columns, list(map(str, data))
    if not isinstance(data, np.ndarray | list | tuple) and (native := _to_native(data)) is not None:
        return to_columns(native)
    array = _to_array(data)
    if array.ndim not in (1, 2):
        raise InputError(
            f"a table must be a path, a data frame or a 2-D array, got {type(data).__name__}"
        )
    names = list(map(str, data.columns)) if hasattr(data, "columns") else None
    return [_from_numpy(cells) for cells in np.atleast_2d(array.T)], names


def _collect_records(rows: Any) -> Any:
    """A list of mappings or named tuples as a mapping of columns; any other list unchanged."""
    if hasattr(rows, "_asdict"):
        return rows._asdict()
    if all(hasattr(row, "_asdict") for row in rows):
        rows = [row._asdict() for row in rows]
    if not all(isinstance(row, Mapping) for row in rows):
        return rows
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: [row.get(name) for row in rows] for name in names}


def _to_native(data: Any) -> Any:
    """The data frame or series of another library, as that of pandas or polars; else None."""
    if hasattr(data, "__dask_graph__"):  # narwhals is moving its Dask support to a plugin
        return data.compute()
    import narwhals

    frame = narwhals.from_native(data, pass_through=True, allow_series=True)
    if isinstance(frame, narwhals.LazyFrame):
        frame = frame.collect()
    if isinstance(frame, narwhals.DataFrame | narwhals.Series):
        return frame.to_pandas() if frame.implementation.is_pandas_like() else frame.to_polars()
    is_arrow = hasattr(data, "schema") and hasattr(data, "__arrow_c_stream__")
    return pl.DataFrame(data) if is_arrow else None


def get_index_levels(data: Any) -> dict[str, Any]:
    """The levels of a pandas frame's index by name; empty for any other table."""
    if not is_pandas(data, "DataFrame"):
        return {}
    levels = map(data.index.get_level_values, range(data.index.nlevels))
    return {str(level.name or "index"): level for level in levels}


def resolve_integer_labels(data: Any, roles: Roles) -> Roles:
    """If a pandas frame labels its columns with integers, `target=2` means `frame[2]`."""
    if not is_pandas(data, "DataFrame"):
        return roles
    positions = {
        label: position
        for position, label in enumerate(data.columns, 1)
        if not isinstance(label, str | None)
    }
    resolved: dict[str, Any] = {
        role: tuple(positions.get(column, column) for column in value)
        if isinstance(value, tuple)
        else positions.get(value, value)
        for role, value in vars(roles).items()
    }
    return replace(roles, **resolved)


def check_lengths(features: list[pl.Series], other: list[pl.Series], name: str = "y") -> None:
    feature_count, other_count = (
        len(columns[0]) if columns else 0 for columns in (features, other)
    )
    if not features or not other or feature_count != other_count:
        raise InputError(
            f"the features and {name} differ in length ({feature_count:,} and {other_count:,} "
            "rows); give one value for each row"
        )


def _to_series(cells: Any) -> pl.Series:
    if isinstance(cells, pl.Series):
        return cells
    if any(is_pandas(cells, name) for name in ("Series", "Index", "Categorical")):
        return _from_pandas(sys.modules["pandas"].Series(cells))
    return _from_numpy(np.atleast_1d(_to_array(cells)))


def _to_array(data: Any) -> np.ndarray:
    if is_sparse(data):
        raise InputError("a table cannot be sparse; call toarray(), or use MLPClassifier")
    if isinstance(data, np.ma.MaskedArray):
        return data
    # NumPy would convert a list of mixed types to strings, and large integers to floats.
    if not isinstance(data, list | tuple):
        return np.asarray(to_host(data))
    if any(isinstance(row, np.ma.MaskedArray) and row.ndim for row in data):
        data = [row.tolist() if isinstance(row, np.ma.MaskedArray) else row for row in data]
    return np.array(data, object)


def _from_numpy(cells: np.ndarray) -> pl.Series:
    if cells.dtype.kind == "c" or cells.ndim > 1:
        raise InputError("each cell must be one real number, string or date; split the others")
    if isinstance(cells, np.ma.MaskedArray):
        series = _from_numpy(np.asarray(cells.data))
        return series.set(pl.Series(np.ma.getmaskarray(cells)), None)
    if cells.dtype.kind in "Mm":
        return pl.Series(cells.astype(f"{cells.dtype.kind}8[us]"))
    if cells.dtype.kind == "f" and cells.dtype.itemsize not in (4, 8):
        cells = cells.astype(np.float64)
    if cells.dtype.kind in "biuf":
        return pl.Series(cells.astype(cells.dtype.newbyteorder("="), copy=False))
    return _from_objects((cells.astype(str) if cells.dtype.kind == "S" else cells).tolist())


def _from_objects(values: list[Any]) -> pl.Series:
    types = set(map(type, values)) - {type(None)}
    if types <= {str} or types == {float}:
        return pl.Series(values, dtype=pl.Float64 if float in types else pl.String)
    if types != {int}:
        values = list(map(to_python_scalar, values))
        types = set(map(type, values)) - {type(None)}
    if not types.isdisjoint((list, tuple, np.ndarray, complex)):
        raise InputError(
            "the rows differ in length, or a cell is not one real number, string or date"
        )
    if types == {bool} or (types and all(issubclass(each, timedelta) for each in types)):
        return pl.Series(values)
    if types == {int} and all(-(2**127) <= value < 2**127 for value in filter(None, values)):
        integers = pl.Series(values, dtype=pl.Int128)
        narrowed = integers.cast(pl.Int64, strict=False)
        return narrowed if narrowed.null_count() == integers.null_count() else integers
    if types <= {float, int, bool} and types != {int}:
        floats = [None if value is None else float(value) for value in values]
        return pl.Series(floats, dtype=pl.Float64)
    return pl.Series(list(map(_format_object, values)), dtype=pl.String)


def to_python_scalar(cell: Any) -> Any:
    """A NumPy scalar as a Python one, and None for the missing values of NumPy and pandas."""
    if isinstance(cell, np.datetime64 | np.timedelta64):
        cell = cell.astype(f"{cell.dtype.kind}8[us]")
    if isinstance(cell, np.generic):
        cell = cell.item()
    if isinstance(cell, float):
        return None if math.isnan(cell) else cell
    return None if type(cell).__name__ in ("NAType", "NaTType", "MaskedConstant") else cell


def _format_object(cell: Any) -> str | None:
    if cell is None:
        return None
    text = str(cell)
    # A number must not look like 1.234 with a thousands separator.
    return text + "0" if not isinstance(cell, str) and find_ambiguous_mark(text) else text


def _from_pandas(cells: Any) -> pl.Series:
    """polars' own conversion would require pyarrow."""
    if zone := getattr(cells.dtype, "tz", None):
        if name := getattr(zone, "key", None) or ("UTC" if str(zone) == "UTC" else None):
            return _from_numpy(cells.dt.tz_convert(None).to_numpy()).dt.convert_time_zone(name)
    elif isinstance(cells.dtype, np.dtype):
        return _from_numpy(cells.to_numpy())
    elif cells.dtype.name == "category":
        levels = pl.Series([*map(str, cells.cat.categories), None], dtype=pl.String)
        return levels.gather(cells.cat.codes.to_numpy(np.int64)).cast(pl.Categorical)
    return _from_objects(cells.to_numpy(object, na_value=None).tolist())
