"""Applying the user's `Roles` to the columns of a table."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from mlp_accel.errors import InputError

from . import name_hints
from .column_builder import ColumnBuilder
from .groups import Groups, find_groups, to_group_codes
from .names import quote_value
from .options import Roles
from .schema import Column
from .table import Table
from .targets import infer_target


class ColumnSelection:
    """Creates each column's builder on demand, with the kind that `roles` gives it."""

    def __init__(self, table: Table, roles: Roles, dtype: str) -> None:
        self._table, self._roles, self._dtype = table, roles, dtype
        self._builders: dict[int, ColumnBuilder] = {}
        forced_columns = {
            "number": roles.numeric,
            "category": roles.categorical,
            "date": roles.date,
            "ignored": roles.ignore,
            "weight": () if roles.weight is None else (roles.weight,),
        }
        self._kinds = {
            table.find_index(column): kind
            for kind, columns in forced_columns.items()
            for column in columns
        }
        if roles.group is not None:  # it is also a feature only if the user gave its type
            self._kinds.setdefault(table.find_index(roles.group), "ignored")
        self._detects_groups = roles.group is None and roles.split in (None, "group")

    def get_builder(self, index: int) -> ColumnBuilder:
        if index not in self._builders:
            table, kind = self._table, self._kinds.get(index)
            is_candidate = self._detects_groups and kind is None
            may_be_group = is_candidate and name_hints.suggests_group_key(table.names[index])
            builder = ColumnBuilder(table, index, kind, self._dtype, may_be_group=may_be_group)
            self._builders[index] = builder
        return self._builders[index]

    def find_targets(self) -> list[int]:
        """The indices of the given or inferred targets. Their builders then ignore them."""
        table, roles = self._table, self._roles
        indices = list(dict.fromkeys(map(table.find_index, roles.target)))
        for role, column in ("group", roles.group), ("weight", roles.weight):
            if column is not None and table.find_index(column) in indices:
                raise InputError(f"`{role}` and `target` must be different columns")
        if not indices:
            builders = map(self.get_builder, table.nonempty_indices)
            indices = [infer_target([x for x in builders if x.name not in table.index_names]).index]
            del self._builders[indices[0]]
        self._kinds |= dict.fromkeys(indices, "ignored")
        return indices

    @cached_property
    def group_builder(self) -> ColumnBuilder | None:
        """An additional builder for the column that `roles.group` names."""
        if self._roles.group is None:
            return None
        index = self._table.find_index(self._roles.group)
        return ColumnBuilder(self._table, index, "category", "float64", may_be_group=True)

    def finish_groups(
        self,
        builders: Sequence[ColumnBuilder],
        columns: Mapping[int, Column],
        index_levels: Mapping[str, Any] = {},
    ) -> Groups | None:
        """The given or detected groups. `builders` are finished, and gave `columns`."""
        if builder := self.group_builder:
            builder.finish()
            codes = to_group_codes(np.concatenate(builder.chunks))
            if not codes.any():
                raise InputError(
                    f"the `group` column {quote_value(builder.name)} has one value, so no rows "
                    "can be held out; pass a column with several groups"
                )
            return Groups(builder.index, codes, builder.name)
        if not self._detects_groups:
            return None
        return find_groups(builders, columns, self._roles, index_levels)
