"""A fit with sgd, adam, adamw or rmsprop: one `Trainer`, reported in scikit-learn's terms."""

import math
from functools import partial
from numbers import Integral
from operator import add

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from mlp_accel.core.data import Data
from mlp_accel.errors import DivergenceError
from mlp_accel.training.factory import create_trainer
from mlp_accel.training.generators import release_random_state
from mlp_accel.training.resume_state import Checkpoint
from mlp_accel.training.sampler import EpochSampler
from mlp_accel.training.trainer import Trainer
from mlp_accel.utils.arrays import to_host
from mlp_accel.utils.random import draw_seed

from .holdout import create_r2_scorer, split_validation_rows
from .plateau import create_plateau_warning
from .problem import EpochCallback, FitProblem, FitResult, WarmStartState, create_non_finite_error

CURVE_NAMES = ("loss_curve_", "validation_loss_curve_", "validation_scores_")


class MinibatchSolver:
    """Call `solve`; or fit `trainer` through an executor, and then call `create_final_result`.

    `is_incremental` is for `partial_fit`. Without `is_resumable`, the result has no
    warm-start state.
    """

    def __init__(
        self,
        problem: FitProblem,
        threads: int | None = None,
        is_incremental: bool = False,
        is_resumable: bool = True,
    ) -> None:
        self._is_resumable = is_resumable
        self._problem, self._is_incremental = problem, is_incremental
        self._settings = settings = problem.settings
        backend, spec, config = problem.backend, problem.spec, problem.config
        previous = problem.previous
        state: WarmStartState | None = previous.get("_warm_start_state")
        self._split_state = state.split_state if state else None
        self._dropout_seed = state.dropout_seed if state else None
        self._best_loss = state.best_validation_loss if state and settings.early_stopping else None
        self._best_score = previous.get("best_validation_score_")
        # A resumed fit extends the estimator's lists in place, so that `partial_fit` is O(1).
        self._curves = [previous.get(name) or [] for name in CURVE_NAMES]
        self._reported_epoch_count = self._printed_epoch_count = 0

        data, validation = problem.data, problem.validation
        if settings.early_stopping and validation is None:
            data, validation = self._split_data()
        self.clips_batch_size = settings.batch_size != "auto" and settings.batch_size > len(data)
        if settings.dropout and self._dropout_seed is None:
            self._dropout_seed = draw_seed(problem.random)
        self._owns_random = isinstance(settings.random_state, Integral)
        shuffle_random = problem.random if config.shuffle else None
        scorer = None
        if validation is not None and not spec.is_classifier:
            scorer = create_r2_scorer(backend, spec, validation)
        self.trainer = create_trainer(
            backend,
            spec,
            config,
            data,
            validation,
            problem.parameters,
            problem.random,
            threads,
            dropout_seed=self._dropout_seed or 0,
            scorer=scorer,
            sampler=EpochSampler(
                data.row_indices, shuffle_random, backend, self._owns_random, is_resumable
            ),
        )
        if state:
            self.trainer.resume(self._select_valid_state(state), problem.parameters)
        self._printed_rate = self.trainer.scheduler.learning_rate

    def solve(self, on_epoch: EpochCallback | None = None) -> FitResult:
        on_progress = self._print_progress if self._settings.verbose else None
        try:
            self.trainer.fit(on_progress, on_epoch and partial(self._report_epoch, on_epoch))
        except KeyboardInterrupt:
            self.trainer.finish()
            warning = UserWarning("Training interrupted by user.")
            return self.create_final_result()._replace(warning=warning)
        except DivergenceError as error:
            return self.create_final_result(error)
        return self.create_final_result()

    def create_final_result(self, error: DivergenceError | None = None) -> FitResult:
        if error:
            return self._recover_best_epoch(error)
        trainer, state = self.trainer, None
        parameters, attributes, _, _ = self._create_result(trainer.parameters)
        if self._is_resumable:
            state = WarmStartState(
                trainer.create_checkpoint(),
                trainer.converged,
                self._settings.random_state,
                self._problem.random if self._owns_random else None,
                self._split_state,
                self._dropout_seed,
                self._best_loss,
            )
        elif self._owns_random:
            release_random_state(self._problem.random)
        return FitResult(parameters, attributes, state, self._create_convergence_warning())

    def _split_data(self) -> tuple[Data, Data]:
        """A warm start draws the same split again, so that it never validates on trained rows."""
        problem, random = self._problem, self._problem.random
        if self._split_state is None:
            self._split_state = random.get_state(legacy=False)
        else:
            bit_generator = getattr(np.random, self._split_state["bit_generator"])()
            bit_generator.state = self._split_state
            random = np.random.RandomState(bit_generator)
        is_binary = problem.spec.loss.name == "sigmoid" and problem.spec.output_width == 1
        labels = problem.source.take_selected(problem.source.targets) if is_binary else None
        fraction = self._settings.validation_fraction
        return split_validation_rows(problem.data, labels, fraction, random)

    def _select_valid_state(self, state: WarmStartState) -> Checkpoint:
        """Discard the parts of the checkpoint that would keep a warm start from learning."""
        trainer, checkpoint = self.trainer, state.checkpoint
        if state.converged and not self._is_incremental:  # an adaptive rate is at its minimum
            checkpoint = checkpoint._replace(learning_rate=checkpoint.initial_learning_rate)
        if self._best_loss is None or not isinstance(trainer.validation, Data):
            return checkpoint
        # A best score from other rows, or from weights edited since, might never be exceeded.
        loss = self._problem.compute_validation_loss(trainer.engine, trainer.validation)
        if math.isclose(loss, self._best_loss, rel_tol=1e-5):
            return checkpoint
        return checkpoint._replace(monitor=None)

    def _create_convergence_warning(self) -> Warning | None:
        trainer = self.trainer
        if self._is_incremental:
            return None
        if trainer.converged:
            return create_plateau_warning(self._problem, min(trainer.history.loss))
        if trainer.step_count < trainer.total_steps:  # a callback ended the fit
            return None
        return ConvergenceWarning(
            f"Stochastic Optimizer: Maximum iterations ({self._settings.max_iter}) reached and "
            "the optimization hasn't converged yet."
        )

    def _recover_best_epoch(self, error: DivergenceError) -> FitResult:
        if self.trainer.best_parameters is None:
            raise create_non_finite_error(error) from None
        result = self._create_result(to_host(self.trainer.best_parameters))
        for curve in self._curves:  # an entry for the epoch that diverged
            curve.append(math.nan)
        result.attributes["n_iter_"] += 1
        return result._replace(
            warning=ConvergenceWarning(f"{error}. The best epoch so far is kept.")
        )

    def _report_epoch(self, on_epoch: EpochCallback, trainer: Trainer) -> object:
        return on_epoch(self._create_result(trainer.get_parameters()))

    def _create_result(self, parameters: np.ndarray) -> FitResult:
        history, stopping = self.trainer.history, self.trainer.early_stopping
        assert stopping is not None
        first, self._reported_epoch_count = self._reported_epoch_count, len(history)
        losses, validation_losses, scores = self._curves
        losses.extend(map(add, history.loss[first:], history.penalty[first:]))
        validation_losses += history.validation_loss[first:]
        scores += history.validation_accuracy[first:]
        stops_early = stopping.rule.uses_validation
        if stops_early and stopping.best_epoch is not None:
            self._best_score = history.validation_accuracy[stopping.best_epoch]
            self._best_loss = history.validation_loss[stopping.best_epoch]
        attributes = {
            "n_iter_": len(history),
            "t_": self._problem.previous.get("t_", 0) + len(history) * len(self.trainer.data),
            "loss_": losses[-1] if losses else math.nan,
            "loss_curve_": losses,
            "best_loss_": None if stops_early else -stopping.best_score,
            "validation_loss_curve_": validation_losses or None,
            "validation_scores_": scores or None,
            "best_validation_score_": self._best_score if stops_early else None,
        }
        return FitResult(parameters, attributes)

    def _print_progress(self, trainer: Trainer) -> None:
        history, settings, rate = trainer.history, self._settings, trainer.scheduler.learning_rate
        for epoch in range(self._printed_epoch_count, len(history)):
            loss = history.loss[epoch] + history.penalty[epoch]
            print(f"Iteration {epoch + 1}, loss = {loss:.8f}")
            if history.validation_accuracy:
                print(f"Validation score: {history.validation_accuracy[epoch]:f}")
        self._printed_epoch_count = len(history)
        if trainer.converged or rate != self._printed_rate:
            self._printed_rate = rate
            monitor = (
                f"Validation {settings.monitor}" if settings.early_stopping else "Training loss"
            )
            action = "Stopping." if trainer.converged else f"Setting learning rate to {rate:f}"
            print(
                f"{monitor} did not improve more than tol={settings.tol:f} for "
                f"{settings.n_iter_no_change} consecutive epochs. {action}"
            )
