"""Errors, warnings and users' text on the terminal."""

import logging
import warnings
from pathlib import Path

import click
import pytest

import mlp_accel.tabular.io.describe
from mlp_accel.cli import cli
from mlp_accel.cli._messages import rewrite_keywords


@pytest.mark.parametrize(
    ("command", "message", "expected"),
    [
        ("train", "`learning_rate` must be > 0", "--learning-rate must be > 0"),
        ("train", 'pass `task="regression"`', "pass --task regression"),
        ("train", 'pass `decimal=","` or `missing="n a"`', "pass --decimal , or --missing 'n a'"),
        ("train", "`header=True` or `header=False`", "--header or --no-header"),
        (
            "train",
            "the model's `seed` isn't `validation=0.2`",
            "the model's --seed isn't --validation 0.2",
        ),
        ("predict", "`allow_unusable_columns=True`", "--allow-unusable-columns"),
        ("predict", "`coverage=0.99` is too high", "--interval 0.99 is too high"),
        ("predict", 'train with `loss="gaussian"`', "train with --loss gaussian"),
        ("train", "no column '`seed`'", "no column '`seed`'"),
        ("train", "the `plot` extra; run `pip install x`", "the `plot` extra; run `pip install x`"),
        ("train", "`grads` is unknown", "`grads` is unknown"),
    ],
)
def test_keywords_are_rewritten_as_flags(command, message, expected):
    ctx = click.Context(cli)
    ctx.invoked_subcommand = command
    assert rewrite_keywords(message, ctx) == expected


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train absent.csv", "cannot read absent.csv"),
        ("train", "give the table"),
        ("train wine --batch-size 0", "--batch-size must be"),
        ("train wine --momentum 0.9", "pass --optimizer sgd"),
        ("train wine --layers 4 x", "unexpected extra argument"),
        ("train wine --validation absent.csv", "cannot read absent.csv"),
        ("train wine --plot curves.txt", "unknown plot format"),
        # The table is absent too, so these are raised before it is read.
        ("train absent.csv -o nowhere/m.json", "directory does not exist"),
        ("train absent.csv -o wdbc.csv/m.json", "cannot write"),
        ("train absent.csv -o .", "is a directory"),
        ("predict wdbc.csv wdbc.csv", "is a table, not a model file"),
        ("evaluate absent.json wdbc.csv", "cannot read absent.json"),
    ],
)
def test_invalid_arguments_give_an_error_and_no_file(run, wdbc, line, message):
    assert message in run(line, fails=True)
    assert [path.name for path in Path().iterdir()] == ["wdbc.csv"]


def test_warnings_and_log_records_are_escaped_lines_on_standard_error(invoke, monkeypatch):
    def describe_table(*_):
        for _ in range(2):
            warnings.warn("check `date_order` of \x1b[2J", stacklevel=1)
        logging.getLogger("mlp_accel.child").info("left\nout %s", "`sheet`")
        return {}, []

    monkeypatch.setattr(mlp_accel.tabular.io.describe, "describe_table", describe_table)
    result = invoke("describe wine --json")
    assert result.stdout == "{}\n"
    assert result.stderr == "Warning: check --date-order of \\x1b[2J\nleft\\nout --sheet\n"


def test_text_from_a_table_is_never_interpreted(run):
    labels = ["=1+1", "\x1b[2J[bold]", "-2.5", "$\\oops$"]
    rows = "".join(f"{index % 4}.{index:02},{labels[index % 4]}\n" for index in range(40))
    Path("odd.csv").write_text("$\\a\x1b]0;$,label\n" + rows)
    output = run("train odd.csv --layers 16 --epochs 200 --models 1") + run("describe odd.csv")
    output += run("evaluate model.safetensors odd.csv") + run("histogram odd.csv")
    output += run("importance model.safetensors odd.csv --plot importance.png")
    assert "\x1b" not in output
    assert "\\x1b[2J[bold]" in output
    lines = run("predict model.safetensors odd.csv").splitlines()
    assert [line.partition(",")[0] for line in lines[21:25]] == ["'=1+1", *labels[1:]]
