import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Integral, Real
from time import perf_counter
from typing import Any, Literal, NoReturn, Self

import numpy as np
from sklearn.base import is_classifier
from sklearn.metrics import check_scoring
from sklearn.model_selection import GridSearchCV, ParameterGrid, ParameterSampler, check_cv
from sklearn.utils import check_random_state, indexable

from mlp_accel.errors import InputError
from mlp_accel.serialization.pickling import VersionedState, export_class
from mlp_accel.utils.checks import check_integer, suggest_keywords
from mlp_accel.utils.random import draw_seed
from mlp_accel.utils.threads import check_threads

from .data import collect_lazy_frame, copy_to_host
from .search_execution import report_failures, route_params, run_search_tasks
from .search_results import create_cv_results, get_metric_names
from .search_tasks import (
    SearchTasks,
    clone_with_params,
    count_rows,
    create_candidates,
    find_networks,
)

type Scoring = str | Callable[..., Any] | Iterable[str] | Mapping[str, Any] | None


@export_class
class MLPSearchCV(VersionedState, GridSearchCV):
    """A parameter search that replaces `GridSearchCV`, or with `n_iter` `RandomizedSearchCV`.

    Fits run on threads over one copy of the data, in shared launches on a GPU, or on the cluster
    under joblib's Dask backend.

    Parameters
    ----------
    estimator : estimator
        An `MLPClassifier`, an `MLPRegressor`, or a `Pipeline` that ends in one.
    param_grid : dict or list of dict
        The values to try for each parameter. With `n_iter`, a value may be a distribution.
    scoring : str, callable, list, dict or None, default=None
        One metric or several. None uses the estimator's `score`.
    n_jobs : int or None, default=None
        The maximum number of threads, also for the refit. None uses every core.
    refit : bool, str or callable, default=True
        Whether to fit the best candidate on all rows. With several metrics, the name of the one
        that ranks the candidates. A callable maps `cv_results_` to the best index.
    cv : int, splitter, iterable or None, default=None
        The cross-validation splits. None means 5 folds.
    verbose : int, default=0
        1 prints the number of fits, and 2 also each result.
    pre_dispatch : int or str, default="2*n_jobs"
        Accepted for compatibility, and ignored.
    error_score : float or "raise", default=nan
        The score of a fit that fails.
    return_train_score : bool, default=False
        Whether `cv_results_` includes scores on the training rows.
    n_iter : int or None, default=None
        The number of candidates to sample. None tries the whole grid.
    random_state : int, RandomState or None, default=None
        Seeds the sampling of candidates.

    Attributes
    ----------
    cv_results_ : dict
        The parameters, scores, ranks and times of each candidate.
    best_estimator_ : estimator
        The refitted best candidate.
    best_score_ : float
        Its mean test score.
    best_params_ : dict
        Its parameters.
    best_index_ : int
        Its index in `cv_results_`.
    failures_ : dict
        The reason for each failed fit, by (candidate index, split index).
    scorer_ : callable or dict
        The scorer of each metric.
    n_splits_ : int
        The number of splits.
    refit_time_ : float
        The seconds that the refit took.
    multimetric_ : bool
        Whether there are several metrics.
    """

    cv_results_: dict[str, Any]
    best_estimator_: Any
    best_score_: float
    best_params_: dict[str, Any]
    best_index_: int
    failures_: dict[tuple[int, int], str]

    @suggest_keywords
    def __init__(
        self,
        estimator: Any,
        param_grid: Mapping[str, Any] | Sequence[Mapping[str, Any]],
        *,
        scoring: Scoring = None,
        n_jobs: int | None = None,
        refit: bool | str | Callable[[dict[str, Any]], int] = True,
        cv: Any = None,
        verbose: int = 0,
        pre_dispatch: int | str = "2*n_jobs",
        error_score: float | Literal["raise"] = np.nan,
        return_train_score: bool = False,
        n_iter: int | None = None,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        super().__init__(
            estimator,
            param_grid,
            scoring=scoring,
            n_jobs=n_jobs,
            refit=refit,
            cv=cv,
            verbose=verbose,
            pre_dispatch=pre_dispatch,
            error_score=error_score,
            return_train_score=return_train_score,
        )
        self.n_iter = n_iter
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Cross-validate every candidate, and refit the best.

        Parameters
        ----------
        X : array-like, sparse matrix or GPU array of shape (rows, features)
            The rows.
        y : array-like of shape (rows,) or (rows, outputs)
            The labels or targets.
        **params
            `groups` for the splitter, and arguments of the estimator's `fit`.

        Returns
        -------
        self
        """
        check_threads(self.n_jobs, "n_jobs")
        if self.error_score != "raise" and not isinstance(self.error_score, Real):
            raise InputError(f"`error_score` must be 'raise' or a number, got {self.error_score!r}")
        scorer = check_scoring(self.estimator, self.scoring, raise_exc=self.error_score == "raise")
        named_scorers = self._create_named_scorers()
        if named_scorers:
            self._check_refit_metric(list(named_scorers))
        # Splitters and scorers read host arrays. A GPU backend uploads the rows once.
        X, y = indexable(copy_to_host(collect_lazy_frame(X)), copy_to_host(y))
        params = {name: copy_to_host(value) for name, value in params.items()}
        fit_params, split_params, score_params = route_params(
            self, params, [*named_scorers.values()] or [scorer], count_rows(X)
        )
        splitter = check_cv(self.cv, y, classifier=is_classifier(self.estimator))
        splits = [
            (np.asarray(train), np.asarray(test))
            for train, test in splitter.split(X, y, **split_params)
        ]
        all_params = self._list_candidate_params()
        if not (all_params and splits):
            raise InputError("there is nothing to fit; pass at least one candidate and one split")
        tasks = SearchTasks(
            create_candidates(self.estimator, all_params),
            splits,
            [draw_seed(check_random_state(None)) for _ in splits],
            X,
            y,
            fit_params,
            scorer,
            score_params,
            self.return_train_score,
            self.error_score,
        )
        results = run_search_tasks(tasks, all_params, self.n_jobs, self.verbose)
        self.failures_ = report_failures(results, len(splits), self.error_score)

        metrics = get_metric_names(results)
        if metrics:
            self._check_refit_metric(metrics)
        subsets = ("test", "train") if self.return_train_score else ("test",)
        self.cv_results_ = create_cv_results(all_params, results, subsets, self.error_score)
        if not self.failures_:  # which have had their own warning
            self._warn_non_finite_scores(metrics or ["score"])
        self.scorer_, self.n_splits_ = named_scorers or scorer, len(splits)
        self.multimetric_ = metrics is not None
        self._select_best_candidate()
        if self.refit:
            self._refit_best_candidate(X, y, fit_params)
        return self

    def set_callbacks(self, *callbacks: Any) -> NoReturn:
        """Raise `InputError`, because scikit-learn's callbacks are not supported.

        Parameters
        ----------
        *callbacks
            Unused.
        """
        raise InputError("MLPSearchCV does not call scikit-learn's callbacks; pass `verbose=2`")

    def _list_candidate_params(self) -> list[dict[str, Any]]:
        if self.n_iter is None:
            return list(ParameterGrid(self.param_grid))
        check_integer("n_iter", self.n_iter)
        return list(ParameterSampler(self.param_grid, self.n_iter, random_state=self.random_state))

    def _create_named_scorers(self) -> dict[str, Any]:
        scoring = self.scoring
        if isinstance(scoring, list | tuple | set):
            scoring = {name: name for name in scoring}
        if not isinstance(scoring, Mapping):
            return {}
        return {name: check_scoring(self.estimator, each) for name, each in scoring.items()}

    def _check_refit_metric(self, metrics: list[str]) -> None:
        if not (self.refit is False or callable(self.refit) or self.refit in metrics):
            raise InputError(
                f"with several metrics, `refit` must be one of {metrics}, a callable or False, "
                f"got {self.refit!r}"
            )

    def _warn_non_finite_scores(self, metrics: list[str]) -> None:
        for metric in metrics:
            if not np.isfinite(means := self.cv_results_[f"mean_test_{metric}"]).all():
                message = f"One or more of the test scores are non-finite: {means}"
                warnings.warn(message, stacklevel=3)

    def _select_best_candidate(self) -> None:
        for name in ("index_", "score_", "params_", "estimator_"):
            self.__dict__.pop(f"best_{name}", None)
        self.__dict__.pop("feature_names_in_", None)
        results = self.cv_results_
        if callable(self.refit):
            index = self.refit(results)
            if not isinstance(index, Integral) or index not in range(len(results["params"])):
                raise InputError(f"`refit` must return the index of a candidate, got {index!r}")
        elif self.refit or not self.multimetric_:
            metric = self.refit if self.multimetric_ else "score"
            index = results[f"rank_test_{metric}"].argmin()
            self.best_score_ = results[f"mean_test_{metric}"][index]
        else:
            return
        self.best_index_, self.best_params_ = index, results["params"][index]

    def _refit_best_candidate(self, X: Any, y: Any, fit_params: dict[str, Any]) -> None:
        start_time, best = perf_counter(), clone_with_params(self.estimator, self.best_params_)
        unlimited_networks = [network for network in find_networks(best) if network.n_jobs is None]
        for network in unlimited_networks:
            network.n_jobs = self.n_jobs
        best.fit(X, y, **fit_params)
        for network in unlimited_networks:
            network.n_jobs = None
        self.best_estimator_, self.refit_time_ = best, perf_counter() - start_time
        if hasattr(best, "feature_names_in_"):
            self.feature_names_in_ = best.feature_names_in_
