"""The tasks of a search. Each fits one candidate on one fold, and scores it."""

import re
from contextlib import AbstractContextManager, nullcontext, suppress
from copy import copy, deepcopy
from dataclasses import dataclass, field
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from sklearn import config_context, get_config
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing

from mlp_accel.errors import InputError
from mlp_accel.parallel.tasks import PendingTask, TrainingErrors
from mlp_accel.utils.cache import SharedCache

from .base import BaseMLP
from .data import ValidatedData
from .object_pool import ObjectPool


class Candidate(NamedTuple):
    estimator: Any  # unfitted, with the candidate's parameters
    preprocessing_id: int  # equal for candidates whose earlier pipeline steps are equal


@dataclass
class FoldResult:
    fit_time: float = 0.0
    score_time: float = 0.0
    scores: dict[str, Any] = field(default_factory=dict)  # by "test" and "train"
    failure: str | None = None


@dataclass
class SearchTasks:
    """Task `candidate_index * fold_count + fold` has a `FoldResult` as its result."""

    candidates: list[Candidate]
    splits: list[tuple[np.ndarray, np.ndarray]]
    seeds: list[int]  # by fold, for each `random_state` that is None
    X: Any
    y: Any
    fit_params: dict[str, Any]
    scorer: Any
    score_params: dict[str, Any]
    scores_training_rows: bool
    error_score: Any  # a number, or "raise"
    _config: dict[str, Any] = field(default_factory=get_config)  # which is thread-local
    _full_data: SharedCache = field(default_factory=SharedCache)
    _fold_data: SharedCache = field(default_factory=SharedCache)
    _pool: ObjectPool = field(default_factory=ObjectPool)

    def __len__(self) -> int:
        return len(self.candidates) * len(self.splits)

    def sort_indices(self) -> list[int]:
        """Order the tasks so that those that share a preprocessed fold are adjacent."""
        fold_count = len(self.splits)
        keys = [
            (each.preprocessing_id, fold) for each in self.candidates for fold in range(fold_count)
        ]
        return sorted(range(len(self)), key=keys.__getitem__)

    def start_task(self, index: int) -> PendingTask:
        candidate_index, fold = divmod(index, len(self.splits))
        result, start_time = FoldResult(), perf_counter()
        try:
            with self._use_config():
                model, task = self._start_fit(self.candidates[candidate_index], fold)
        except Exception as error:
            self._record_failure(result, error)
            return PendingTask([], partial(_return_result, result))
        result.fit_time = perf_counter() - start_time
        return PendingTask(task.trainers, partial(self._finish_task, model, task, fold, result))

    def _finish_task(
        self, model: Any, task: PendingTask, fold: int, result: FoldResult, errors: TrainingErrors
    ) -> FoldResult:
        try:
            with self._use_config():
                start_time = perf_counter()
                task.finish(errors)
                result.fit_time += perf_counter() - start_time
                result.fit_time += sum(trainer.seconds for trainer in task.trainers)
                if task.trainers:
                    self._score_with_pooled_predictors(model, fold, result)
                else:
                    self._score_model(model, fold, result)
        except Exception as error:
            self._record_failure(result, error)
        return result

    def _use_config(self) -> AbstractContextManager[object]:
        return nullcontext() if get_config() == self._config else config_context(**self._config)

    def _start_fit(self, candidate: Candidate, fold: int) -> tuple[Any, PendingTask]:
        template = candidate.estimator
        pipeline = template if type(template) is Pipeline and len(template) > 1 else None
        step_name, last_step = ("", template) if pipeline is None else pipeline.steps[-1]
        weights_key = "sample_weight" if pipeline is None else f"{step_name}__sample_weight"
        has_own_fit = getattr(type(last_step), "fit", None) is not BaseMLP.fit
        if has_own_fit or self.fit_params.keys() - {weights_key}:
            model = self._clone_with_seed(template, fold)
            arguments = self._take_rows(self.splits[fold][0], self.fit_params)
            return model, PendingTask([], partial(_fit_model, model, *arguments))

        model = network = object.__new__(type(last_step))  # `copy` goes through the pickle state
        vars(network).update(vars(last_step))
        network.n_jobs, seed = 1, last_step.random_state
        network.random_state = self.seeds[fold] if seed is None else deepcopy(seed)
        key = candidate.preprocessing_id, fold, type(network)
        if pipeline is None:
            select_fold = partial(self._select_fold, network, fold, weights_key)
            if (source := self._fold_data.get((*key, "view"), select_fold)) is not None:
                with suppress(InputError):  # the cause may be in a row outside the fold
                    return model, network._start_task(source, len(self))
        copy_fold = partial(self._copy_fold, pipeline, network, fold, weights_key)
        steps, source = self._fold_data.get(key, copy_fold)
        if pipeline is not None:
            model = copy(pipeline)
            model.steps = [*steps, (step_name, network)]
        return model, network._start_task(source, len(self))

    def _select_fold(self, network: BaseMLP, fold: int, weights_key: str) -> ValidatedData | None:
        """Return the fold as a view of all rows, or None if that would change its result."""
        validate = partial(self._validate_full_data, network, weights_key)
        if (full_data := self._full_data.get(type(network), validate)) is None:
            return None
        source = full_data.select_rows(self.splits[fold][0])
        return source if source.has_every_class() else None

    def _validate_full_data(self, network: BaseMLP, weights_key: str) -> ValidatedData | None:
        try:
            weights = self.fit_params.get(weights_key)
            return network._validate_arguments(self.X, self.y, weights, None)
        except ValueError:  # such as a NaN, which fails only the folds that contain it
            return None

    def _copy_fold(
        self, pipeline: Pipeline | None, network: BaseMLP, fold: int, weights_key: str
    ) -> tuple[list[Any], ValidatedData]:
        """Return the fitted earlier steps, and the training rows as the network receives them."""
        X, y, params = self._take_rows(self.splits[fold][0], self.fit_params)
        steps = []
        if pipeline is not None:
            preprocessing = self._clone_with_seed(pipeline[:-1], fold)
            X, steps = preprocessing.fit_transform(X, y), preprocessing.steps
        return steps, network._validate_arguments(X, y, params.get(weights_key), None)

    def _clone_with_seed(self, estimator: Any, fold: int) -> Any:
        """Threads would draw from the global generator in a nondeterministic order."""
        model = clone(estimator)
        unseeded_names = [
            name
            for name, value in model.get_params().items()
            if value is None and name.rpartition("__")[2] == "random_state"
        ]
        for network in find_networks(model):
            network.n_jobs = 1
        return model.set_params(**dict.fromkeys(unseeded_names, self.seeds[fold]))

    def _score_with_pooled_predictors(self, model: Any, fold: int, result: FoldResult) -> None:
        """Reuse the predictors of an earlier network of the same shape."""
        network = model.steps[-1][1] if isinstance(model, Pipeline) else model
        key = tuple((matrix.shape, matrix.dtype) for matrix in network.coefs_)
        network._predictors = self._pool.acquire(key) or network._predictors
        self._score_model(model, fold, result)
        self._pool.release(key, network._predictors, sum(matrix.size for matrix in network.coefs_))

    def _score_model(self, model: Any, fold: int, result: FoldResult) -> None:
        training_rows, test_rows = self.splits[fold]
        start_time = perf_counter()
        result.scores["test"] = self._apply_scorer(model, test_rows, result)
        result.score_time = perf_counter() - start_time
        if self.scores_training_rows:
            result.scores["train"] = self._apply_scorer(model, training_rows, result)

    def _apply_scorer(self, model: Any, rows: np.ndarray, result: FoldResult) -> Any:
        X, y, params = self._take_rows(rows, self.score_params)
        scores = self.scorer(model, X, y, **params)
        for metric, score in scores.items() if isinstance(scores, dict) else ():
            if isinstance(score, str):  # the traceback of one of several metrics that failed
                reason = re.split(r"\n(?:  .*\n)+", score)[-1].strip()
                scores[metric], result.failure = self.error_score, f"scoring {metric}: {reason}"
        return scores

    def _take_rows(
        self, rows: np.ndarray, params: dict[str, Any]
    ) -> tuple[Any, Any, dict[str, Any]]:
        """Return copies of the rows of X, y and each parameter that has one value for each row."""
        row_count = count_rows(self.X)
        selected = {
            name: _take_items(value, rows)
            for name, value in params.items()
            if count_rows(value) == row_count and not name.endswith("_val")
        }
        y = None if self.y is None else _take_items(self.y, rows)
        return _take_items(self.X, rows), y, params | selected

    def _record_failure(self, result: FoldResult, error: Exception) -> None:
        if self.error_score == "raise":
            raise error
        result.failure = f"{type(error).__name__}: {error}"


def create_candidates(estimator: Any, all_params: list[dict[str, Any]]) -> list[Candidate]:
    last_name = estimator.steps[-1][0] if isinstance(estimator, Pipeline) else None
    preprocessing_ids: dict[object, int] = {}
    candidates = []
    for params in all_params:
        # Compared by identity: a grid yields the same objects repeatedly, hashable or not.
        key = tuple(
            (name, id(value))
            for name, value in params.items()
            if last_name and name.split("__")[0] != last_name
        )
        preprocessing_id = preprocessing_ids.setdefault(key, len(preprocessing_ids))
        candidates.append(Candidate(clone_with_params(estimator, params), preprocessing_id))
    return candidates


def clone_with_params(estimator: Any, params: dict[str, Any]) -> Any:
    return clone(estimator).set_params(**clone(params, safe=False))


def find_networks(model: Any) -> list[BaseMLP]:
    return [part for part in (model, *model.get_params().values()) if isinstance(part, BaseMLP)]


def count_rows(values: Any) -> int | None:
    if isinstance(values, list | tuple):
        return len(values)
    return next(iter(getattr(values, "shape", ())), None)


def _take_items(values: Any, rows: np.ndarray) -> Any:
    return values[rows] if type(values) is np.ndarray else _safe_indexing(values, rows)


def _fit_model(model: Any, X: Any, y: Any, params: dict[str, Any], errors: TrainingErrors) -> None:
    model.fit(X, y, **params)


def _return_result(result: FoldResult, errors: TrainingErrors) -> FoldResult:
    return result
