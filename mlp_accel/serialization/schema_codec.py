"""The keys under which a model's table schema and encoding are stored."""

from mlp_accel.tabular.encoding import Categorical, Encoding, Numeric
from mlp_accel.tabular.io.schema import Column, Schema, Target

from .codecs import BOOLEAN, FLOAT, INTEGER, LABEL, STRING, optional, record_of, tuple_of, union_of

_COLUMN = record_of(
    Column,
    {
        "name": STRING,
        "kind": STRING,
        "origin": FLOAT,
        "categories": tuple_of(STRING),
        "missing_count": INTEGER,
        "unit": STRING,
        "notation": STRING,
        "decimal": optional(STRING),
        "day_first": optional(BOOLEAN),
        "century_start": INTEGER,
        "time_zone": optional(STRING),
        "minimum": optional(FLOAT),
        "maximum": optional(FLOAT),
    },
)
_TARGET = record_of(Target, {"names": tuple_of(STRING), "task": STRING, "classes": tuple_of(LABEL)})
SCHEMA = record_of(
    Schema,
    {
        "columns": tuple_of(_COLUMN),
        "target": _TARGET,
        "has_header": BOOLEAN,
        "missing_tokens": tuple_of(STRING),
        "row_count": INTEGER,
        "day_first": optional(BOOLEAN),
        "decimal": optional(STRING),
    },
)

_CATEGORICAL_FIELDS = {
    "codes": tuple_of(INTEGER),
    "has_other_category": BOOLEAN,
    "has_missing_indicator": BOOLEAN,
    "is_embedded": BOOLEAN,
    "statistics": tuple_of(tuple_of(FLOAT)),
}
_NUMERIC_FIELDS = {
    "center": FLOAT,
    "scale": FLOAT,
    "fill": optional(FLOAT),
    "edges": tuple_of(FLOAT),
    "periods": tuple_of(FLOAT),
    "has_missing_indicator": BOOLEAN,
    "is_embedded": BOOLEAN,
    "knots": tuple_of(FLOAT),
    "knot_values": tuple_of(FLOAT),
    "levels": tuple_of(FLOAT),
    "level_encoding": optional(record_of(Categorical, _CATEGORICAL_FIELDS)),
}
_FEATURE = union_of(
    {"numeric": (Numeric, _NUMERIC_FIELDS), "categorical": (Categorical, _CATEGORICAL_FIELDS)}
)
ENCODING = record_of(
    Encoding,
    {
        "features": tuple_of(_FEATURE),
        "soft_limit": optional(FLOAT),
        "bin_height": FLOAT,
        "target_center": tuple_of(FLOAT),
        "target_scale": tuple_of(FLOAT),
        "target_minimum": optional(FLOAT),
        "unbounded_targets": tuple_of(INTEGER),
        "predicts_variance": BOOLEAN,
    },
)
