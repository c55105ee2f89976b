import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from mlp_accel import InputError
from mlp_accel.tabular import encoder as encoder_module
from mlp_accel.tabular.compiled_encoder import CompiledEncoder
from mlp_accel.tabular.encoder import Encoder
from mlp_accel.tabular.encoding import Categorical, Encoding, Numeric
from mlp_accel.tabular.io.schema import Column, Schema, Target

MIXED_ENCODING = Encoding(
    (
        Numeric(center=2, scale=0.5, fill=1, edges=(0, 2, 10), has_missing_indicator=True),
        Categorical(codes=(0, 2), has_other_category=True, has_missing_indicator=True),
        Numeric(scale=0, fill=0, periods=(4,)),
        Categorical(codes=(0,), has_other_category=False, has_missing_indicator=False),
    ),
    bin_height=0.5,
)
MIXED_VALUES = np.array([[4, 2, 1, 0], [np.nan, 1, 2, -1], [-6, np.nan, 0, np.nan], [99, 7, 3, 0]])
MIXED_INPUTS = np.array(
    [
        # 2 scaled, 2 bins, sine, cosine, missing indicator, 4 and 1 one-hot columns
        [1, 0, 0.5, -0.25, 1, 0, 0, 0, 1, 0, 0, 1],
        [-0.5, 0, 0, -0.5, 0, -1, 1, 0, 0, 1, 0, 0],
        [-4, 0, -0.5, -0.5, 0, 1, 0, 0, 0, 0, 1, 0],
        [48.5, 0, 0.5, 0.5, -1, 0, 0, 0, 0, 1, 0, 1],
    ]
)


@pytest.fixture(params=[Encoder, CompiledEncoder])
def encoder_class(request):
    return request.param


def test_inputs_equal_the_manual_calculation(encoder_class):
    inputs = encoder_class(MIXED_ENCODING, "float64").encode(MIXED_VALUES)
    np.testing.assert_allclose(inputs, MIXED_INPUTS, atol=1e-12)


def test_row_indices_select_rows_across_blocks(encoder_class, monkeypatch):
    monkeypatch.setattr(encoder_module, "CPU_BLOCK_VALUES", 1)
    row_indices = np.random.RandomState(0).randint(4, size=50)
    inputs = encoder_class(MIXED_ENCODING, "float64").encode(MIXED_VALUES, row_indices)
    np.testing.assert_allclose(inputs, MIXED_INPUTS[row_indices], atol=1e-12)


def test_soft_limit_bounds_extreme_values(encoder_class):
    encoder = encoder_class(Encoding((Numeric(),), soft_limit=3), "float32")
    inputs = encoder.encode(np.array([[4], [-1e30]], np.float32))
    np.testing.assert_allclose(inputs, [[2.4], [-3]], rtol=1e-6)


def test_embedding_codes_statistics_and_levels(encoder_class):
    level_encoding = Categorical((0, 2), True, True, is_embedded=True)
    features = (
        Categorical((1, 3), False, False, is_embedded=True, statistics=((10, 20, 30), (1, 2))),
        Numeric(fill=0, is_embedded=True, levels=(-1, 4, 9), level_encoding=level_encoding),
        Categorical((), False, False),
    )
    encoder = encoder_class(Encoding(features), "float32")
    values = [[1, -1, 0], [3, 9, 0], [0, 4, 0], [-1, np.nan, 0], [np.nan, 99, 0], [9, -5, 0]]
    expected = [
        # scaled, slot, two statistics, slot of the level
        [-1, 0, 10, 1, 0],
        [9, 1, 20, 2, 1],
        [4, 2, 30, 0, 2],
        [0, 2, 30, 0, 3],
        [99, 2, 30, 0, 2],
        [-5, 2, 30, 0, 2],
    ]
    np.testing.assert_array_equal(encoder.encode(np.array(values, np.float32)), expected)
    assert (encoder.periodic_columns, encoder.code_columns) == ((0,), (1, 4))
    assert (encoder.level_counts, encoder.statistics_columns) == ((3, 5), {0: slice(2, 4)})


def test_quantile_transform_interpolates_between_the_knots(encoder_class):
    features = (
        Numeric(scale=0, fill=1, knots=(0, 2, 10), knot_values=(-1, 0, 1)),
        Numeric(scale=0, knots=(5,), knot_values=(0.25,)),
    )
    encoder = encoder_class(Encoding(features), "float32")
    inputs = encoder.encode(np.float32([[-9, 0], [np.nan, 5], [2, 9], [8, 0], [10, 0], [99, 0]]))
    assert encoder.quantile_columns == (2, 3)
    np.testing.assert_array_equal(inputs[:, 2:].T, [[-1, -0.5, 0, 0.75, 1, 1], [0.25] * 6])


def test_missing_value_without_a_fill_is_an_error(encoder_class):
    encoder = encoder_class(Encoding((Numeric(fill=1), Numeric())), "float32")
    np.testing.assert_array_equal(encoder.encode(np.float32([[np.nan, 2]])), [[1, 2]])
    with pytest.raises(InputError, match="missing"):
        encoder.encode(np.float32([[1, 2], [1, np.nan]]))


def create_random_feature(random):
    def create_categorical():
        codes = tuple(np.flatnonzero(random.rand(6) < 0.6).tolist())
        record = Categorical(codes, *(random.rand(3) < 0.5).tolist())
        statistics = random.rand(random.randint(3), record.slot_count + 1).tolist()
        return replace(record, statistics=tuple(map(tuple, statistics)))

    if random.rand() < 0.4:
        return create_categorical()
    edges, levels = (np.unique(random.randint(-3, 8, random.randint(7))).tolist() for _ in range(2))
    return Numeric(
        *random.normal(size=3).tolist(),
        edges=tuple(edges),
        periods=(7.0, 1.5)[: random.randint(3)],
        has_missing_indicator=random.rand() < 0.5,
        knots=tuple(edges),
        knot_values=tuple(random.rand(len(edges))),
        levels=tuple(levels),
        level_encoding=create_categorical() if levels else None,
    )


@pytest.mark.parametrize("seed", range(20))
def test_compiled_encoder_matches_numpy_on_random_encodings(seed):
    random = np.random.RandomState(seed)
    features = tuple(create_random_feature(random) for _ in range(random.randint(1, 7)))
    encoding = Encoding(features, soft_limit=[None, 3.0][seed % 2])
    values = random.randint(-1, 9, (40, len(features))).astype(np.float32)
    values[random.rand(*values.shape) < 0.1] = np.nan
    expected = Encoder(encoding, "float32").encode(values)
    actual = CompiledEncoder(encoding, "float32").encode(values)
    np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-6)


def test_pruning_keeps_the_rare_categories_that_would_be_misread():
    column = Column("code", "category", categories=("AA", "Aa", "NA", "rare", "top"))
    schema = Schema((column, Column("y", "target")), Target(("y",), "regression"))
    encoding, schema = Encoding((Categorical((0, 4), True, True),)).prune_categories(schema)
    assert schema.features[0].categories == ("AA", "top", "Aa", "NA")
    assert encoding.features[0].compute_slots(np.arange(4)).tolist() == [0, 1, 2, 2]


def test_model_imports_without_polars():
    script = "import sys; sys.modules['polars'] = None; import mlp_accel.tabular.model"
    subprocess.run([sys.executable, "-c", script], check=True)
