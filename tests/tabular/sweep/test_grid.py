import pytest

from mlp_accel.errors import InputError
from mlp_accel.tabular.options import Options
from mlp_accel.tabular.sweep.grid import expand_grid, parse_values
from mlp_accel.utils.settings import get_flags

FLAGS = get_flags(Options)


@pytest.mark.parametrize(
    ("name", "text", "values"),
    [
        ("dropout", "0, 0.25", [0, 0.25]),
        ("dropout", "0:0.3:4,0.5", [0, 0.1, 0.2, 0.3, 0.5]),
        ("learning_rate", "1e-4:1e-2:3:log", [0.0001, 0.001, 0.01]),
        ("seed", "3:6", [3, 4, 5, 6]),
        ("batch_size", "1:3:9", [1, 2, 3]),
        ("layers", "64,32x16,8 4,", [(64,), (32, 16), (8, 4), ()]),
        ("layers", "16:128:4:log", [(16,), (32,), (64,), (128,)]),
        ("activation", "relu,tanh selu", [("relu",), ("tanh", "selu")]),
        ("optimizer", "sgd,adam", ["sgd", "adam"]),
    ],
)
def test_lists_and_ranges(name, text, values):
    assert parse_values(FLAGS[name], text) == values


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("dropout", "0,,1", "'' is not a number"),
        ("epochs", "1.5", "not an integer"),
        ("dropout", "0:1", "LOW:HIGH:COUNT"),
        ("dropout", "1:0:3", "LOW < HIGH"),
        ("dropout", "0:inf:3", "LOW < HIGH"),
        ("dropout", "0:1:3:log", "0 < LOW"),
        ("seed", "0:99999999999", "100,000 values"),
        ("optimizer", "sgd:adam", "choose from"),
    ],
)
def test_invalid_values(name, text, message):
    with pytest.raises(InputError, match=message):
        parse_values(FLAGS[name], text)


def test_invalid_combinations_are_skipped():
    grid = expand_grid("wdbc", {"optimizer": ["sgd", "adam"], "momentum": [0, 0.9], "l2": [1]}, 5)
    assert [tuple(point.swept_values.values()) for point in grid.points] == [
        ("sgd", 0),
        ("sgd", 0.9),
        ("adam", 0),
    ]
    assert {(each.options.l2, each.options.layers) for each in grid.points} == {(1, (50, 50))}
    assert len(grid.skip_reasons) == 1


def test_value_without_a_valid_combination_is_an_error():
    with pytest.raises(InputError, match=r"`dropout` .* got 1\.5"):
        expand_grid(None, {"dropout": [0.1, 1.5], "l2": [0, 1]}, 5)


def test_fit_limit_is_checked_before_expansion():
    with pytest.raises(InputError, match="limit is 100,000"):
        expand_grid(None, {"seed": range(10**5), "epochs": range(1, 10**5)}, 5)
