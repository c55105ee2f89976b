"""Finding the key of a person or unit, whose rows must share a fold."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from mlp_accel.errors import InputError

from . import name_hints
from .column_builder import ColumnBuilder
from .names import split_name
from .options import Roles
from .schema import Column

MIN_GROUPS = 5
MIN_GROUPS_FOR_PLAIN_NAME = 10  # "unit" and "engine" may also name ordinary categories


class Groups(NamedTuple):
    column_index: int | None  # None for a level of a pandas index
    codes: np.ndarray
    name: str


def to_group_codes(values: np.ndarray) -> np.ndarray:
    """Consecutive int32 codes. Each missing value gets a code of its own."""
    return np.unique(values, return_inverse=True, equal_nan=False)[1].astype(np.int32)


def find_groups(
    builders: Sequence[ColumnBuilder],
    columns: Mapping[int, Column],
    roles: Roles,
    index_levels: Mapping[str, Any],
) -> Groups | None:
    """The repeated key of a person or unit with the fewest groups.

    The candidates are the finished `builders`, and the `index_levels` that are not also columns.
    """
    candidates = []
    for builder in builders:
        if builder.may_be_group and builder.column.kind == "category":
            values = np.concatenate(builder.chunks)
            present = values[~np.isnan(values)]
            if _is_group_key(columns[builder.index], len(np.unique(present)), len(values), roles):
                candidates.append(Groups(builder.index, to_group_codes(values), builder.name))
    for name, level in index_levels.items():
        if name_hints.suggests_group_key(name) and all(name != b.name for b in builders):
            codes, keys = level.factorize()
            categories, is_missing = tuple(map(str, keys[:100])), codes < 0
            column = Column(name, categories=categories, missing_count=int(is_missing.sum()))
            if _is_group_key(column, len(keys), len(codes), roles):
                codes = to_group_codes(np.where(is_missing, np.nan, codes))
                candidates.append(Groups(None, codes, name))
    if not candidates and roles.split == "group":
        raise InputError('`split="group"` needs a column whose values repeat; pass `group`')
    return min(candidates, key=lambda groups: groups.codes.max(), default=None)


def _is_group_key(column: Column, group_count: int, row_count: int, roles: Roles) -> bool:
    present_count = row_count - column.missing_count
    if not group_count < present_count or present_count < row_count / 2:
        return False
    if roles.split == "group":
        return group_count > 1
    if name_hints.suggests_identifier(column.name) or len(split_name(column.name)) > 1:
        return group_count >= MIN_GROUPS
    # A plain name needs values that look like keys, such as 17 or S017.
    has_digits = all(any(map(str.isdigit, level)) for level in column.categories[:100])
    is_person = name_hints.suggests_person(column.name)
    if has_digits and (is_person or split_name(column.name) == ("subject",)):
        return group_count >= MIN_GROUPS
    return (has_digits or is_person) and group_count >= MIN_GROUPS_FOR_PLAIN_NAME
