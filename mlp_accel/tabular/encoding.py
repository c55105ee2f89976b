"""The fitted records that map a table's columns to network inputs, and outputs to targets.

`encoding_fit.py` fits them and `encoder.py` applies them. They are stored in the model file.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .io.scalars import MISSING_TOKENS
from .io.schema import Column, Schema
from .io.vocabulary import UNKNOWN_CODE, Vocabulary

BIN_HEIGHT = 0.125  # small, so that the bins start as a minor correction to the scaled value
CODE_OFFSET = 2  # of code 0 in a slot table
MAX_SCALE = 1e30  # keeps the reciprocal of a tiny spread finite in float32


@dataclass(frozen=True)
class Categorical:
    """The encoding of a category column, which maps each value to a slot.

    The slots are: one for each of `codes`, then the other category, then the missing indicator.
    A value that has no slot maps to the index `slot_count`.
    """

    codes: tuple[int, ...]  # indices of the column's categories that have their own slot
    has_other_category: bool  # whether rare and unseen categories share a slot
    has_missing_indicator: bool
    is_embedded: bool = False  # whether the input is the slot's index, or else one-hot
    statistics: tuple[tuple[float, ...], ...] = ()  # each is one more input, indexed by slot

    @property
    def slot_count(self) -> int:
        return len(self.codes) + self.has_other_category + self.has_missing_indicator

    def create_slot_table(self) -> np.ndarray:
        """The slots of: a missing value, an unseen category, each code, and all higher codes."""
        other_slot = len(self.codes) if self.has_other_category else self.slot_count
        slots = np.full(CODE_OFFSET + max(self.codes, default=-1) + 2, other_slot)
        slots[CODE_OFFSET + np.array(self.codes, np.intp)] = np.arange(len(self.codes))
        slots[0] = self.slot_count - self.has_missing_indicator
        return slots

    def compute_slots(self, codes: np.ndarray) -> np.ndarray:
        """The slot of each code. NaN is a missing value, and -1 an unseen category."""
        indices = np.fmax(codes, -CODE_OFFSET).astype(np.intp) + CODE_OFFSET
        slots: np.ndarray = self.create_slot_table().take(indices, mode="clip")
        return slots

    def is_valid_for(self, category_count: int) -> bool:
        has_valid_codes = all(0 <= code < category_count for code in self.codes)
        lengths = {len(values) for values in self.statistics}
        return has_valid_codes and lengths <= {self.slot_count, self.slot_count + 1}

    def matches_column(self, column: Column) -> bool:
        return column.kind == "category" and self.is_valid_for(len(column.categories))


@dataclass(frozen=True)
class Numeric:
    """The encoding of a number or date column. Its first input is `(value - center) * scale`."""

    center: float = 0.0
    scale: float = 1.0
    fill: float | None = None  # replaces a missing value; None makes a missing value an error
    edges: tuple[float, ...] = ()  # piecewise-linear encoding: one input for each interval
    periods: tuple[float, ...] = ()  # periodic features: a sine and a cosine for each
    has_missing_indicator: bool = False
    is_embedded: bool = False  # whether the first input also feeds a learned periodic embedding
    # A column of integer codes is also encoded as a category, whose code is the index of the
    # value in the ascending `levels`.
    levels: tuple[float, ...] = ()
    level_encoding: Categorical | None = None
    # A quantile transform: one more input, `np.interp(value, knots, knot_values)`.
    knots: tuple[float, ...] = ()  # strictly ascending
    knot_values: tuple[float, ...] = ()

    def matches_column(self, column: Column) -> bool:
        if len(self.knots) != len(self.knot_values) or (np.diff(self.knots) <= 0).any():
            return False
        if self.level_encoding and not self.level_encoding.is_valid_for(len(self.levels)):
            return False
        return column.kind != "category" and bool(self.levels) == bool(self.level_encoding)


@dataclass(frozen=True)
class Encoding:
    """One record for each feature column, and the transform of the regression targets."""

    features: tuple[Numeric | Categorical, ...]
    soft_limit: float | None = None  # the bound that scaled values approach
    bin_height: float = BIN_HEIGHT
    target_center: tuple[float, ...] = ()
    target_scale: tuple[float, ...] = ()
    target_minimum: float | None = None  # a lower bound on the predictions
    unbounded_targets: tuple[int, ...] = ()  # the indices of the targets without that bound
    # Whether `predict` returns a Gaussian's unscaled variance after each mean, as `Network` does.
    predicts_variance: bool = False

    def transform_targets(self, labels: np.ndarray) -> np.ndarray:
        """Map labels to the units in which the networks are trained."""
        return (labels - self.target_center) / self.target_scale if self.target_scale else labels

    def inverse_transform_targets(self, outputs: np.ndarray) -> np.ndarray:
        """Map network outputs to the units of the targets."""
        if self.target_scale:
            outputs = outputs * self.target_scale + self.target_center
        return self.clip_targets(outputs)

    def clip_targets(self, values: np.ndarray) -> np.ndarray:
        if self.target_minimum is None:
            return values
        return np.maximum(values, self.get_lower_bounds(values.shape[-1]))

    def get_lower_bounds(self, column_count: int) -> Any:
        """`target_minimum` for `column_count` columns, of which each target has equally many."""
        if not self.unbounded_targets:
            return self.target_minimum
        is_unbounded = np.isin(range(len(self.target_center)), self.unbounded_targets)
        bounds = np.where(is_unbounded, -np.inf, self.target_minimum or 0.0)
        return bounds.repeat(column_count // len(bounds))

    def prune_categories(self, schema: Schema) -> tuple["Encoding", Schema]:
        """Drop the names of the categories that have no input, and renumber the others."""
        features, kept = [], {}
        for feature, column in zip(self.features, schema.features, strict=True):
            if isinstance(feature, Categorical):
                kept[column.name] = _list_required_categories(column, feature.codes)
                feature = replace(feature, codes=tuple(range(len(feature.codes))))
            features.append(feature)
        columns = tuple(replace(c, categories=kept.get(c.name, ())) for c in schema.columns)
        return replace(self, features=tuple(features)), replace(schema, columns=columns)


def _list_required_categories(column: Column, codes: tuple[int, ...]) -> tuple[str, ...]:
    """Those of `codes`, then any that would be read as one of them, or as missing, if dropped."""
    encoded = tuple(column.categories[code] for code in codes)
    vocabulary = Vocabulary(encoded)
    others = [name for name in column.categories if name not in vocabulary.exact_codes]
    return encoded + tuple(
        name
        for name in others
        if name in MISSING_TOKENS or vocabulary.get_code(name) != UNKNOWN_CODE
    )
