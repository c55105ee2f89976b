"""The fits of a sweep, and the refit of its best candidate."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from statistics import median
from time import perf_counter
from typing import Any

import numpy as np

from mlp_accel.errors import DivergenceError, InputError
from mlp_accel.parallel.tasks import PendingTask, TrainingErrors
from mlp_accel.tabular.evaluator import Evaluator
from mlp_accel.tabular.io.dataset import Dataset
from mlp_accel.tabular.metric_names import check_metric
from mlp_accel.tabular.metrics import choose_positive_index
from mlp_accel.tabular.model import Model
from mlp_accel.tabular.options import Options
from mlp_accel.tabular.problem import TrainingContext
from mlp_accel.tabular.scoring import compute_baseline_outputs
from mlp_accel.tabular.splits import RowStructure
from mlp_accel.tabular.trainer import TabularTrainer
from mlp_accel.tabular.training_rows import RowSubset
from mlp_accel.training.trainer import Trainer
from mlp_accel.utils.cache import SharedCache
from mlp_accel.utils.random import create_random_state

CACHE_ENTRIES = 8  # a fold's encoding and its encoded rows are one entry each

# Plain JSON: either "error", or "scores" and "baseline" (each by metric), "seconds" and
# "best_fraction", the fraction of its steps after which the first network had its best epoch.
type FoldResult = dict[str, Any]


class CrossValidation:
    """Fit number `fold * len(candidates) + candidate_index` gives one `FoldResult`.

    Attributes
    ----------
    metrics : tuple of str
        What each fit reports: `metric` if it is given, the accuracy or RMSE, and the loss.
    """

    def __init__(
        self,
        dataset: Dataset,
        candidates: Sequence[Options],
        fold_count: int,
        seed: int,
        backend: str,
        metric: str | None = None,
    ) -> None:
        target = dataset.schema.target
        self.metrics: tuple[str, ...] = (
            "rmse" if target.task == "regression" else "accuracy",
            "loss",
        )
        if metric is not None and metric not in self.metrics:
            check_metric(metric, target.task, len(target.classes))
            self.metrics = (metric, *self.metrics)
        self.dataset, self.fold_count, self.backend = dataset, fold_count, backend
        self.candidates = [options.remove_test_holdout() for options in candidates]
        self.fit_count = fold_count * len(candidates)
        self.positive_index = choose_positive_index(target, dataset.labels)
        self.structure = RowStructure.from_dataset(dataset)
        self.partitions = self.structure.create_partitions(fold_count, create_random_state(seed))
        cache = SharedCache(CACHE_ENTRIES)
        self._context = TrainingContext(self.structure, backend, 1, cache, self.fit_count)

    def start_fit(self, fit_index: int) -> PendingTask:
        """A task of two stages, each of which shares launches: selection, then training."""
        fold, candidate_index = divmod(fit_index, len(self.candidates))
        is_train, is_test = self.partitions[fold]
        options = self.candidates[candidate_index]
        try:
            fit = TabularTrainer(self.dataset, options, self._context, np.flatnonzero(is_train))
            selection = fit.start_selection()
        except InputError as error:
            failure = {"error": str(error)}
            return PendingTask([], lambda _: failure)

        def start_training(errors: TrainingErrors) -> PendingTask | FoldResult:
            try:
                selection.finish(errors)
                trainers = fit.create_selected_trainers()
            except (InputError, DivergenceError) as error:
                return {"error": str(error)}
            seconds = sum(trainer.seconds for trainer in selection.trainers)
            return PendingTask(trainers, partial(self._finish_fit, fit, trainers, is_test, seconds))

        return PendingTask(selection.trainers, start_training)

    def _finish_fit(
        self,
        fit: TabularTrainer,
        trainers: Sequence[Trainer],
        is_test: np.ndarray,
        selection_seconds: float,
        errors: TrainingErrors,
    ) -> FoldResult:
        if divergence := next(filter(None, errors), None):
            return {"error": str(divergence)}
        try:
            result = self._score_fold(fit, trainers, is_test)
        except InputError as error:
            return {"error": str(error)}
        seconds = selection_seconds + sum(trainer.seconds for trainer in trainers)
        return result | {"seconds": seconds, "best_fraction": _get_best_fraction(trainers[0])}

    def refit_candidate(
        self,
        candidate_index: int,
        fold_results: Sequence[FoldResult],
        threads: int | None,
        on_progress: Callable[[float], object],
    ) -> Model:
        """Train on all rows. A single network stops at the median best step of its folds."""
        options = self.candidates[candidate_index]
        context = TrainingContext(self.structure, self.backend, threads)
        if options.networks_per_recipe > 1 or options.validation == 0:
            return TabularTrainer(self.dataset, options, context).fit(on_progress)
        fit = TabularTrainer(self.dataset, replace(options, validation=0, patience=None), context)
        (trainer,), start_time = fit.create_trainers(), perf_counter()
        best_fraction = median(result["best_fraction"] for result in fold_results)
        last_step = max(1, round(best_fraction * trainer.total_steps))
        trainer.fit(
            lambda _: on_progress(min(1, trainer.step_count / last_step)),
            lambda _: trainer.step_count >= last_step,
        )
        seconds = perf_counter() - start_time
        model = fit.build_model([trainer])
        model.summary["train_seconds"] = seconds
        model.summary["us_per_iteration"] = seconds * 1e6 / trainer.step_count
        return model

    def _score_fold(
        self, fit: TabularTrainer, trainers: Sequence[Trainer], is_test: np.ndarray
    ) -> FoldResult:
        """The metrics on the test rows, of the networks and of the best constant prediction."""
        if self.dataset.sample_weights is not None:
            is_test = is_test & (self.dataset.sample_weights > 0)
        if not is_test.any():
            raise InputError("a fold has no row of positive weight; pass fewer `folds`")
        problem, rows = fit.problem, RowSubset(self.dataset, np.flatnonzero(is_test))
        target = self.dataset.schema.target
        evaluator = Evaluator(target, problem.loss, problem.encoding, self.positive_index)
        needs_report = len(self.metrics) > 2
        compute = evaluator.compute_report if needs_report else evaluator.compute_scores
        outputs = fit.predict_rows(trainers, rows.row_indices)
        constant = np.broadcast_to(compute_baseline_outputs(problem), outputs.shape)
        result = {}
        for key, values in ("scores", outputs), ("baseline", constant):
            report = compute(values, rows.labels, rows.sample_weights)
            result[key] = {name: report[name] for name in self.metrics}
        if not all(math.isfinite(value or 0) for value in result["scores"].values()):
            raise InputError("a validation score is not finite; scale the inputs")
        return result


def _get_best_fraction(trainer: Trainer) -> float:
    if trainer.early_stopping is None or trainer.early_stopping.best_epoch is None:
        return 1.0
    return trainer.history.iteration[trainer.early_stopping.best_epoch] / trainer.total_steps
