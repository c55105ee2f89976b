"""The selection, weighting and calibration of an ensemble, and the search under `time_limit`."""

import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import expit, log_softmax, softmax
from sklearn.metrics import log_loss

import mlp_accel
from mlp_accel.core.spec import NetworkSpec
from mlp_accel.tabular import arguments, recipe, runner, trainer
from mlp_accel.tabular.blending import Blender, OutOfFold
from mlp_accel.tabular.calibration import fit_calibration
from mlp_accel.tabular.ensemble import Member
from mlp_accel.tabular.io.dataset_reader import read_dataset
from mlp_accel.training.trainer import Trainer

SECONDS_PER_STEP = 0.01


@pytest.fixture
def short_recipe(monkeypatch):
    monkeypatch.setattr(recipe, "_choose_epochs", lambda spec, row_count: 6)


@pytest.fixture
def simulated_clock(monkeypatch):
    """A clock that advances only with training steps, so that no test depends on real time."""
    clock, complete_chunk = [0.0], Trainer.complete_chunk

    def complete_timed_chunk(self, *arguments):
        step_count = self.step_count
        complete_chunk(self, *arguments)
        self.seconds = self.step_count * SECONDS_PER_STEP
        clock[0] += (self.step_count - step_count) * SECONDS_PER_STEP

    monkeypatch.setattr(Trainer, "complete_chunk", complete_timed_chunk)
    for module in runner, trainer:
        monkeypatch.setattr(module, "time", lambda: clock[0])
        monkeypatch.setattr(module, "perf_counter", lambda: clock[0])
    monkeypatch.setattr(arguments, "time", lambda: clock[0])
    return clock


def create_rows(row_count=400, has_signal=True):
    random = np.random.RandomState(0)
    features = random.normal(size=(row_count, 4))
    return features, random.rand(row_count) < expit(4 * features[:, 0] * has_signal)


@pytest.mark.usefixtures("short_recipe")
def test_default_ensemble_has_three_weighted_settings_on_five_folds():
    model = mlp_accel.train(*create_rows(), layers=8)
    search, weights = model.summary["search"], [member.weight for member in model.members]
    assert (search["candidates"], len(search["selected"]), len(model.members)) == (6, 3, 15)
    assert np.reshape(weights, (5, 3)).sum(axis=1) == pytest.approx([1] * 5)
    assert model.summary["options"]["dropout"] == search["selected"][0]["dropout"]
    assert model.summary["validation"]["rows"] == 400


@pytest.mark.usefixtures("short_recipe")
def test_activations_for_each_layer_set_the_default_depth():
    model = mlp_accel.train(*create_rows(60), activation=("relu", "tanh", "silu"), models=1)
    activations = [block.activation for block in model.spec.blocks]
    assert activations == ["relu", "tanh", "silu", "identity"]


@pytest.mark.parametrize(("settings", "stops_early"), [({}, True), ({"epochs": 100}, False)])
def test_only_the_default_length_stops_early_on_noise(settings, stops_early):
    features, labels = create_rows(200, has_signal=False)
    model = mlp_accel.train(features, labels, layers=32, models=2, **settings)
    selected_epochs = model.summary["options"]["epochs"]
    assert (min(map(len, model.histories)) < selected_epochs) == stops_early


def test_blender_calibrates_the_mixture():
    """Each network sees half of the evidence, so their mean probability is underconfident."""
    random = np.random.RandomState(0)
    labels = random.randint(2, size=4000)
    features = random.normal(size=(4000, 2)) + (labels[:, None] - 0.5) * 1.5
    problem = (
        arguments.TrainArguments.from_settings()
        .create_trainer(read_dataset(features, y=labels), "numpy", 1)
        .problem
    )
    spec = NetworkSpec.from_widths((2, 2), (), problem.loss)
    members = [
        Member(spec, spec.flatten_parameters([np.outer(row, [0, 1.5]), np.zeros(2)]))
        for row in np.eye(2)
    ]

    def predict_probabilities(member):
        weights, biases = spec.split_parameters(member.parameters)
        return softmax(features @ weights + biases, axis=1)

    outputs = np.array([[predict_probabilities(member)] for member in members])
    blender = Blender(problem, OutOfFold(outputs, labels, np.ones(4000)))
    networks = [runner.FoldNetwork(problem.recipe, 0, member, None, 0) for member in members]
    blended = [predict_probabilities(n.member) for n in blender.apply(networks, np.ones(2))]
    uncalibrated_loss = log_loss(labels, outputs.mean(axis=(0, 1)))
    assert log_loss(labels, np.mean(blended, axis=0)) < 0.95 * uncalibrated_loss


@pytest.mark.usefixtures("short_recipe")
def test_given_options_apply_to_every_candidate():
    model = mlp_accel.train(*create_rows(), layers=8, dropout=0.3, learning_rate=0.02, models=3)
    assert len(model.members) == 3
    assert {member.spec.blocks[-1].dropout for member in model.members} == {0.3}
    assert model.summary["search"]["selected"][0]["learning_rate"] == 0.02


@pytest.mark.usefixtures("short_recipe")
@pytest.mark.parametrize(("time_limit", "min_candidates"), [(9, 6), (60, 12)])
def test_search_uses_most_of_the_time_limit_and_no_more(
    simulated_clock, time_limit, min_candidates
):
    model = mlp_accel.train(*create_rows(), layers=8, time_limit=time_limit, threads=1)
    assert time_limit / 2 < simulated_clock[0] <= time_limit
    assert model.summary["search"]["candidates"] >= min_candidates
    assert model.summary["validation"]["accuracy"] > 0.75


@pytest.mark.usefixtures("short_recipe", "simulated_clock")
def test_search_does_not_inflate_the_validation_score():
    model = mlp_accel.train(*create_rows(200, has_signal=False), layers=8, time_limit=60, threads=1)
    assert model.summary["search"]["candidates"] > 30
    assert model.summary["validation"]["loss"] > 0.97 * model.summary["baseline"]["loss"]


@pytest.mark.usefixtures("short_recipe")
def test_a_dask_cluster_trains_the_same_networks():
    distributed = pytest.importorskip("distributed")
    settings = {"layers": 8, "backend": "numpy"}
    with distributed.Client(processes=False, n_workers=1, dashboard_address=None) as client:
        remote = mlp_accel.train(*create_rows(), scheduler=client, **settings)
    expected = mlp_accel.train(*create_rows(), **settings)
    np.testing.assert_array_equal(remote.networks, expected.networks)


def test_calibration_recovers_a_known_temperature_and_bias():
    random = np.random.RandomState(0)
    logits = 2 * random.normal(size=(20_000, 3))
    expected = softmax(logits, axis=1)
    labels = (random.rand(20_000, 1) > expected.cumsum(axis=1)).sum(axis=1)
    outputs = softmax(logits / 2 + [0.3, 0, 0], axis=1)
    calibration = fit_calibration(outputs, labels, np.ones(20_000), "softmax")
    assert calibration.inverse_temperature == pytest.approx(2, rel=0.05)
    assert abs(calibration.apply_to_outputs(outputs, "softmax") - expected).mean() < 0.01


def test_sigmoid_calibration_minimizes_the_log_loss():
    random = np.random.RandomState(0)
    logits = random.normal(size=(3000, 2))
    labels = random.rand(3000, 2) < expit(0.5 * logits)

    def compute_loss(factor):
        signed = factor * np.where(labels, logits, -logits)
        return -log_softmax([signed, 0 * signed], axis=0)[0].mean()

    calibration = fit_calibration(expit(logits), labels * 1.0, np.ones(3000), "sigmoid")
    assert calibration.inverse_temperature == pytest.approx(
        minimize_scalar(compute_loss).x, rel=0.01
    )


@pytest.mark.parametrize("settings", [{}, {"models": 1}, {"epochs": 500, "validation": 0}])
def test_training_is_shortened_to_fit_a_short_time_limit(simulated_clock, settings):
    model = mlp_accel.train(*create_rows(), layers=8, time_limit=4, threads=1, **settings)
    assert 2 < simulated_clock[0] <= 4
    assert model.summary["train"]["accuracy"] > 0.75
