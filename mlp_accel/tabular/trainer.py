"""Coordinates the stages of training on a table. It runs without polars until `Model` is built."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from time import perf_counter, time
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mlp_accel.errors import InputError
from mlp_accel.parallel.tasks import PendingTask, TrainingErrors
from mlp_accel.training.trainer import Trainer
from mlp_accel.utils.random import create_random_state

from .blending import blend_networks
from .intervals import Intervals
from .intervals_fit import ErrorSample, fit_intervals, sample_errors
from .io.dataset import Dataset
from .options import DEFAULT_FOLDS, Options
from .portfolio import Variant
from .problem import TabularProblem, TrainingContext
from .runner import FoldJob, FoldNetwork, ProgressCallback, TrainerRunner
from .scoring import list_validation_rows, score_members, score_validation
from .selection import (
    Selection,
    collect_networks,
    create_screening,
    finish_selection,
    select_recipes,
    train_recipes,
)
from .training_rows import RowSubset, remove_training_copies

if TYPE_CHECKING:
    from .model import Model

BACKTEST_MODELS = 2
BACKTEST_TIME = 0.25  # of the time limit, at most
FINISHING_TIME = 0.1  # of the time limit: for weighting, intervals, scoring and saving
SEARCHED_OPTIONS = (
    "layers", "epochs", "learning_rate", "weight_decay", "dropout", "input_shrinkage",
    "label_smoothing",
)  # fmt: skip


class FittedEnsemble(NamedTuple):
    networks: Sequence[FoldNetwork]
    summary: dict[str, Any]
    intervals: Intervals | None


class Backtest(NamedTuple):
    """The results on the latest rows of an ensemble that was trained on the earlier ones."""

    scores: dict[str, Any]
    errors: ErrorSample | None


class TabularTrainer:
    """Trains on `row_indices` of a dataset, or on all rows. `validation` is a separate table.

    Call `fit`. A caller that schedules many fits calls `create_trainers` instead, fits those, and
    passes them to `predict_rows` or `build_model`.
    """

    def __init__(
        self,
        dataset: Dataset,
        options: Options,
        context: TrainingContext | None = None,
        row_indices: np.ndarray | None = None,
        validation: Dataset | None = None,
    ) -> None:
        start_time = perf_counter()
        context = context or TrainingContext.from_dataset(dataset)
        call_time = time() if context.start_time is None else context.start_time
        self._deadline = call_time + (1 - FINISHING_TIME) * (options.time_limit or math.inf)
        rows = _select_weighted_rows(dataset, row_indices)
        holdout = None if validation is None else remove_training_copies(validation, dataset)
        self.split = context.structure.select(rows.row_indices).summarize()
        if validation is not None:
            self.split |= {"method": "file", "time": None}
        # A split by time is validated by a separate fit, so that this one can use the latest rows.
        self._options = options
        self._needs_backtest = self.split["method"] == "time" and options.validation != 0
        if self._needs_backtest:
            options = options.remove_test_holdout()
        self.problem = TabularProblem(options, context, rows, holdout)
        self._rows, self._selection = rows, Selection([self.problem.recipe])
        self._prepare_seconds = perf_counter() - start_time

    def fit(self, on_progress: ProgressCallback | None = None) -> Model:
        return self._create_model(self.fit_ensemble(on_progress))

    def fit_ensemble(self, on_progress: ProgressCallback | None = None) -> FittedEnsemble:
        """All of `fit` but the `Model`."""
        start_time, problem, context = perf_counter(), self.problem, self.problem.context
        problem.prepare_backend()
        backend_seconds = perf_counter() - start_time
        runner = TrainerRunner(context.threads, on_progress, self._deadline, context.scheduler)
        backtest = self._run_backtest(runner) if self._needs_backtest else None
        self._selection = select_recipes(problem, runner)
        networks = train_recipes(problem, runner, self._selection, 1.0)
        fitted = self._assemble(networks, runner, backtest)
        if on_progress:
            on_progress(1.0)
        seconds = {
            "prepare": self._prepare_seconds + backend_seconds,
            "train": runner.seconds,
            "validate": perf_counter() - start_time - backend_seconds - runner.seconds,
        }
        timings = {
            "total_iterations": runner.step_count,
            "train_seconds": runner.seconds,
            "us_per_iteration": runner.seconds * 1e6 / runner.step_count,
            "seconds": seconds | {"total": sum(seconds.values())},
        }
        return fitted._replace(summary=fitted.summary | timings)

    def create_trainers(self) -> list[Trainer]:
        """Select the recipes, which may train candidates, and create the remaining trainers."""
        self._selection = select_recipes(self.problem, TrainerRunner(self.problem.context.threads))
        return self.create_selected_trainers()

    def start_selection(self) -> PendingTask:
        """The first half of `create_trainers` as a task, for a fit without a time limit."""
        screening = create_screening(self.problem, TrainerRunner(self.problem.context.threads))
        if screening is None:
            return PendingTask([], lambda _: None)
        jobs = [FoldJob(recipe, 0) for recipe in screening.portfolio]
        trainers = [screening.problem.create_trainer(*job) for job in jobs]

        def select(errors: TrainingErrors) -> None:
            outcomes = zip(jobs, trainers, errors, strict=True)
            results = [error or FoldNetwork.from_trainer(job, t) for job, t, error in outcomes]
            screening.add_results(screening.portfolio, results)
            self._selection = finish_selection(self.problem, screening)

        return PendingTask(trainers, select)

    def create_selected_trainers(self) -> list[Trainer]:
        """The second half of `create_trainers`."""
        return [self.problem.create_trainer(*job) for job in self._list_jobs()]

    def predict_rows(self, trainers: Sequence[Trainer], row_indices: np.ndarray) -> np.ndarray:
        """The mean outputs of the fitted `trainers` on rows of the dataset."""
        problem = self.problem
        members = [network.member for network in blend_networks(problem, self._collect(trainers))]
        return problem.predict_outputs(members, RowSubset(problem.dataset, row_indices))

    def build_model(self, trainers: Sequence[Trainer]) -> Model:
        runner = TrainerRunner(self.problem.context.threads)
        return self._create_model(self._assemble(self._collect(trainers), runner))

    def _list_jobs(self) -> list[FoldJob]:
        return self._selection.list_jobs(self._selection.recipes, self.problem.rows.model_count)

    def _collect(self, trainers: Sequence[Trainer]) -> list[FoldNetwork]:
        networks = [
            *self._selection.trained,
            *map(FoldNetwork.from_trainer, self._list_jobs(), trainers),
        ]
        return collect_networks(self._selection.recipes, networks, self.problem.rows.model_count)

    def _run_backtest(self, runner: TrainerRunner) -> Backtest:
        """Train a small ensemble on the earlier rows, and score it on the latest."""
        options, context, rows = self._options, self.problem.context, self._rows
        is_train, is_test = context.structure.select(rows.row_indices).hold_out(
            options.validation or 1 / DEFAULT_FOLDS, create_random_state(options.seed)
        )
        model_count = min(options.networks_per_recipe, BACKTEST_MODELS)
        options = replace(options, models=model_count, validation=None, time_limit=None)
        context = context._replace(backend_name=self.problem.backend.name)
        problem = TabularProblem(options, context, rows.select(is_train), rows.select(is_test))
        runner.deadline = time() + BACKTEST_TIME * runner.remaining_seconds
        networks = train_recipes(problem, runner, select_recipes(problem, runner), 0.1)
        runner.deadline = self._deadline
        scored_rows = list_validation_rows(problem, blend_networks(problem, networks))
        return Backtest(score_validation(problem, scored_rows), sample_errors(problem, scored_rows))

    def _assemble(
        self, networks: list[FoldNetwork], runner: TrainerRunner, backtest: Backtest | None = None
    ) -> FittedEnsemble:
        problem = self.problem
        networks = blend_networks(problem, networks)
        scored_networks = networks
        if self._selection.unselected:
            scored_networks = [*self._selection.unselected, *(n for n in networks if n.fold != 0)]
        scored_rows = list_validation_rows(
            problem, networks if problem.rows.holdout else scored_networks
        )
        validation_scores = backtest.scores if backtest else score_validation(problem, scored_rows)
        intervals = None
        if errors := sample_errors(problem, scored_rows):
            runner.deadline += (self._options.time_limit or 0) * FINISHING_TIME / 2
            later_errors = backtest.errors if backtest else None
            intervals = fit_intervals(problem, runner, errors, later_errors)
        members = [network.member for network in networks]
        summary = {
            "backend": problem.backend.name,
            "task": problem.dataset.schema.target.task,
            "iterations": max(network.step_count for network in networks),
            "models": len(members),
            "unlabelled": problem.dataset.unlabelled_count,
            **self._summarize_settings(networks),
            "train": score_members(problem, [(problem.rows.training, members)]),
            **validation_scores,
            "split": self.split if validation_scores["validation"] else None,
        }
        return FittedEnsemble(networks, summary, intervals)

    def _summarize_settings(self, networks: Sequence[FoldNetwork]) -> dict[str, Any]:
        """The options of the recipe with the largest weight, and how the other recipes differ."""
        row_count, weights, recipes = (
            self.problem.rows.rows_per_network,
            defaultdict[Variant, float](float),
            {},
        )
        for recipe, _, member, *_ in networks:
            weights[recipe.variant] += member.weight / self.problem.rows.model_count
            recipes[recipe.variant] = recipe.summarize(row_count)
        validation: Any = self._options.validation
        if self.split["method"] == "file":
            validation = "file"
        elif validation is None:
            has_folds = self._options.networks_per_recipe > 1 and not self._needs_backtest
            validation = "folds" if has_folds else 1 / DEFAULT_FOLDS
        ranked = sorted(weights.items(), key=lambda item: -item[1])
        options = recipes[ranked[0][0]]
        options = options | {"models": len(networks), "validation": validation}
        selected = [
            {"weight": weight, **{name: recipes[variant][name] for name in SEARCHED_OPTIONS}}
            for variant, weight in ranked
        ]
        candidate_count = self._selection.candidate_count
        return {
            "options": {name: value for name, value in options.items() if value is not None},
            "search": {"candidates": candidate_count, "selected": selected}
            if candidate_count > 1
            else None,
        }

    def _create_model(self, fitted: FittedEnsemble) -> Model:
        from .model import Model

        problem = self.problem
        encoding, schema = problem.encoding.prune_categories(problem.dataset.schema)
        return Model(
            schema,
            encoding,
            [network.member for network in fitted.networks],
            [network.history for network in fitted.networks],
            fitted.summary,
            problem.context.backend_name,
            fitted.intervals,
        )


def _select_weighted_rows(dataset: Dataset, row_indices: np.ndarray | None) -> RowSubset:
    """Rows of weight 0 are omitted, so that they influence neither the encoding nor the folds."""
    rows = RowSubset(dataset, np.arange(len(dataset)) if row_indices is None else row_indices)
    if rows.sample_weights is None:
        return rows
    if not rows.sample_weights.any():
        raise InputError("the sample weights are all zero; give some row a positive weight")
    return rows.select(rows.sample_weights > 0)
