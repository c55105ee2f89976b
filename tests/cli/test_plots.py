"""The data that the plots draw, read back from their matplotlib figures."""

import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from matplotlib.figure import Figure

import mlp_accel


@pytest.fixture
def figures(monkeypatch):
    saved, savefig = [], Figure.savefig
    monkeypatch.setattr(
        Figure, "savefig", lambda self, *a, **k: (saved.append(self), savefig(self, *a, **k))
    )
    return saved


@pytest.mark.parametrize(("loss", "metric"), [("squared_error", "rmse"), ("absolute_error", "mae")])
def test_best_epoch_is_marked_in_the_units_of_the_target(run, orders, figures, loss, metric):
    orders[:300].write_csv("train.csv")
    orders[300:].write_csv("test.csv")
    flags = f"--target cost --layers 8 --epochs 20 --models 1 --loss {loss} --validation test.csv"
    run(f"train train.csv {flags} --plot history.png")
    model, (axes,) = mlp_accel.load("model.safetensors"), figures[0].get_axes()
    history = model.histories[0]
    expected = (
        history.iteration[np.argmin(history.validation_loss)],
        model.evaluate("test.csv")[metric],
    )
    np.testing.assert_allclose(axes.lines[-1].get_xydata(), [expected], rtol=1e-4)
    assert axes.get_ylabel() == f"{metric.upper()} of cost"
    assert Path("history.png").read_bytes().startswith(b"\x89PNG")


def test_overlay_gives_each_unit_its_own_panel(run, figures):
    run("train wine --layers 4 --epochs 3 --models 2 -o _a.json")
    run("train wine --layers 4 --epochs 3 --models 1 -o b.json --target alcohol --validation 0")
    run("plot _a.json b.json -o both.svg")
    labels = [axes.get_ylabel() for axes in figures[0].get_axes()]
    assert labels == ["loss", "accuracy", "RMSE of alcohol"]
    text = Path("both.svg").read_text()
    assert all(part in text for part in ("_a.json: best epoch", "b.json: training"))
    assert "b.json: validation" not in text


def test_high_first_loss_gives_a_log_axis(run):
    run("train wine --preset wine --plot wine.svg")
    assert all(f"<!-- {tick} -->" in Path("wine.svg").read_text() for tick in (0.01, 0.1, 1, 10))


def test_histograms_show_percentages_of_each_class_and_list_omissions(run, orders, figures):
    size = orders["size"].clone().scatter([0, 1, 2], [None, None, 99999.0])
    shop = pl.Series([f"shop {index % 20}" for index in range(400)])
    orders.with_columns(size=size, shop=shop).write_csv("table.csv")
    assert "Not drawn (identifier): 'order_id'" in run("histogram table.csv --target late")
    panels = {axes.get_title(): axes for axes in figures[0].get_axes()}
    assert panels["size"].get_xlabel() == "not drawn: 2 missing, 1 outlier(s)"
    assert panels["shop"].get_xlabel() == "not drawn: 8 rarer values (40.0%)"
    assert "order_id" in figures[0].get_supxlabel()
    assert [step.get_data().values.sum() for step in panels["noise"].patches] == pytest.approx(
        [100] * 4
    )
    regions = [label.get_text() for label in panels["region"].get_yticklabels()]
    late = orders.filter(late="yes")["region"]
    expected = [100 * (late == region).mean() for region in regions]
    assert list(panels["region"].containers[1].datavalues) == pytest.approx(expected)


def test_histogram_legend_has_the_ranges_of_a_numeric_target(run, figures):
    pl.DataFrame({"x": np.sin(range(8)), "price": 250_000.5 * np.arange(1, 9)}).write_csv("a.csv")
    run("histogram a.csv")
    assert figures[0].legends[0].texts[-1].get_text() == "1,750,004 to 2,000,004 (2 rows)"


def test_histogram_draws_only_the_named_columns(run, figures):
    run("histogram wine --column alcohol --column hue")
    assert [axes.get_title() for axes in figures[0].get_axes()] == ["alcohol", "hue"]


@pytest.mark.parametrize(
    ("module", "flag", "extra"),
    [("matplotlib", "--plot a.png", "plot"), ("onnx", "-o a.onnx", "onnx")],
)
def test_missing_extra_is_reported_before_training(run, monkeypatch, module, flag, extra):
    monkeypatch.setitem(sys.modules, module, None)
    assert f"`{extra}` extra" in run(f"train absent.csv {flag}", fails=True)
