import re
from inspect import getdoc, signature

import pytest

import mlp_accel
from mlp_accel import InputError
from mlp_accel.cli.train import command
from mlp_accel.core.blocks import ActivationBlock, NormalizationBlock
from mlp_accel.tabular.arguments import SETTING_GROUPS, TrainArguments
from mlp_accel.utils.settings import get_flags


def test_signature_docstring_and_flags_agree():
    parameters = signature(mlp_accel.train).parameters
    section = getdoc(mlp_accel.train).partition("Parameters\n")[2].partition("Returns\n")[0]
    assert re.findall(r"^(\w+) : .+\n    \S", section, re.MULTILINE) == list(parameters)
    settings = {name for group in SETTING_GROUPS for name in get_flags(group)}
    keywords = set(parameters) - {"data", "y", "scheduler", "on_progress"}
    assert keywords == settings | {"preset", "backend", "threads"}
    assert keywords <= {option.name for option in command.params}
    assert {parameters[name].default for name in keywords} == {None}


@pytest.mark.parametrize(
    ("keyword", "expected"),
    [("random_state", "seed"), ("epoch", "epochs"), ("lr", "learning_rate")],
)
def test_unknown_keyword_suggests_the_nearest(keyword, expected):
    with pytest.raises(InputError, match=f"did you mean '{expected}'"):
        mlp_accel.train("wine", **{keyword: 1})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"batch_size": 0}, "batch.size"),
        ({"layers": (10**6, 10**6)}, "memory"),
        ({"layers": (8, 0)}, "`layers`"),
        ({"epochs": 1, "iterations": 1}, "not both"),
        ({"learning_rate": float("nan")}, "learning.rate"),
        ({"models": 0}, "`models`"),
        ({"time_limit": 0}, "`time_limit`"),
        ({"validation": 178}, "leaves none"),
        ({"activation": "swoosh"}, "unknown `activation`"),
        ({"loss": "mse", "task": "classification"}, "does not suit"),
        ({"momentum": 0.9}, "for sgd"),
        ({"preset": "iris"}, "unknown `preset`"),
        ({"seed": -1}, "`seed`"),
        ({"keep_best": "no"}, "`keep_best` must be True or False"),
        ({"nesterov": "false"}, "`nesterov` must be True or False"),
        ({"precision": "bfloat16", "dtype": "float64"}, "`precision"),
        ({"class_weight": "heavy"}, "`class_weight` must be"),
        ({"class_weight": {1: -1}}, "`class_weight` must be > 0"),
        ({"class_weight": {"rose": 2}}, "names 'rose'"),
        ({"class_weight": "balanced", "task": "regression"}, "does not suit"),
    ],
)
def test_invalid_settings_raise_input_error(settings, message):
    with pytest.raises(InputError, match=message):
        mlp_accel.train("wine", **settings)


def test_summary_has_the_options_that_ran_and_times_that_add_up():
    model = mlp_accel.train("wine", layers=8, models=2, embeddings=False)
    summary = model.summary
    options = summary["options"]
    assert None not in options.values()
    repeated = mlp_accel.train("wine", **options | {"validation": None})
    assert repeated.summary["validation"] == summary["validation"]
    assert options["epochs"] == len(model.histories[0].loss)
    *stages, total = summary["seconds"].values()
    assert sum(stages) == pytest.approx(total)
    microseconds = summary["us_per_iteration"] * summary["total_iterations"]
    assert microseconds / 1e6 == pytest.approx(summary["seconds"]["train"])


def test_network_options_reach_the_spec_and_the_config():
    settings = {"layers": (8, 8), "activation": "gelu", "normalization": "layer", "residual": True}
    settings |= {"optimizer": "adamw", "warmup": 20.0, "clip_norm": 0.5, "precision": "bfloat16"}
    arguments = TrainArguments.from_settings(epochs=30, models=1, **settings)
    trainer = arguments.create_trainer(arguments.read_dataset("wine"), "numpy", 1)
    spec, config = trainer.problem.recipe.spec, trainer.problem.recipe.config
    normalization = NormalizationBlock("layer")
    assert spec.blocks[1:3] == (normalization, ActivationBlock("gelu"))
    assert spec.blocks[3].blocks[0] == normalization
    assert spec.precision.matmul_dtype == "bfloat16"
    assert (config.warmup, config.optimizer.clip_norm, config.optimizer.name) == (20, 0.5, "adamw")
    assert trainer.fit().summary["validation"]["accuracy"] > 0.9
