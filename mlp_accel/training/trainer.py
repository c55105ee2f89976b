"""The training loop. It plans chunks of steps and records their results; an engine runs them."""

import math
from bisect import bisect_left
from collections.abc import Callable
from time import perf_counter
from typing import Self

import numpy as np

from mlp_accel.backends.base import Backend, Engine, StepResults, TrainRequest
from mlp_accel.core.data import BatchSource, Data
from mlp_accel.errors import BackendError, InputError
from mlp_accel.utils.arrays import Array, to_host

from .config import TrainingConfig
from .divergence import Divergence, DivergenceDetector
from .early_stopping import EarlyStopping
from .planner import ChunkPlanner
from .recorder import Recorder, Scorer
from .resume_state import Checkpoint, TrainingProgress
from .sampler import Sampler
from .session import EngineSession, select_fallback

Observer = Callable[["Trainer"], object]


class Trainer:
    """Trains one model. The result does not depend on how the steps are divided into chunks.

    Create it with `create_trainer`, and call `fit`. An executor instead calls `create_request`,
    runs the request and calls `record_results` until `has_ended`, and then calls `finish`.
    """

    parameters: np.ndarray  # the result: the best epoch's or the last, averaged if configured

    def __init__(
        self,
        session: EngineSession,
        config: TrainingConfig,
        sampler: Sampler,
        dropout_seed: int = 0,
        scorer: Scorer | None = None,
    ) -> None:
        stopping, validation = config.stopping, session.validation
        self._keeps_best = stopping is not None and stopping.uses_validation
        if self._keeps_best and validation is None:
            raise InputError("early stopping requires validation rows; pass `validation`")
        session.data.compute_total_weight()  # raises if it is zero
        validation_weight = validation.compute_total_weight() if validation else None
        self._session, self.config = session, config
        self._recorder = Recorder(config, validation_weight, scorer)
        self._detector = DivergenceDetector(config.max_loss_growth)
        self.early_stopping: EarlyStopping | None = None
        if stopping:
            score_factors = self._recorder.get_score_factors(stopping.monitor)
            self.early_stopping = EarlyStopping(stopping, score_factors)
        keeps_snapshots = self._keeps_best or scorer is not None
        self._planner = planner = ChunkPlanner(
            session, config, sampler, self.early_stopping, dropout_seed, keeps_snapshots
        )
        if not isinstance(validation, Data | None):  # it is then scored between engine calls
            planner.sizer.max_epochs = 1

        self.history, self.scheduler = self._recorder.history, planner.scheduler
        self.step_count, self.total_steps = 0, planner.total_steps
        self.step_work = planner.sizer.step_work  # rows x parameters
        self.host_rows_per_step = planner.host_rows_per_step
        self.seconds = 0.0
        self.finished = False
        self.converged = False  # whether the stopping rule ended training
        self.best_parameters: Array | None = None  # with a validation monitor; maybe on the device

    @property
    def backend(self) -> Backend:
        return self._session.backend

    @property
    def engine(self) -> Engine:
        return self._session.engine

    @property
    def data(self) -> BatchSource:
        return self._session.data

    @property
    def validation(self) -> BatchSource | None:
        return self._session.validation

    @property
    def has_ended(self) -> bool:
        """Whether no step remains to be run."""
        return self.finished or self.converged or self.step_count == self.total_steps

    def resume(self, checkpoint: Checkpoint, parameters: np.ndarray) -> None:
        """Continue an earlier fit from `parameters`, its result or an edited copy of it.

        State that belongs to a setting that has changed since is discarded.
        """
        optimizer, stopping = self.config.optimizer, self.early_stopping
        self.scheduler.progress = checkpoint.progress
        self._planner.sampler.set_state(checkpoint.row_order)
        if checkpoint.initial_learning_rate == self.config.learning_rate and self._reduces_rate:
            self.scheduler.learning_rate = checkpoint.learning_rate
        if stopping and stopping.rule.monitor == checkpoint.monitor:
            stopping.best_score = checkpoint.best_score
            stopping.bad_epoch_count = checkpoint.bad_epoch_count
            self.best_parameters = parameters if self._keeps_best else None
        state = self._session.create_state(parameters)
        moments_shape = optimizer.moment_count, len(parameters)
        if checkpoint.update_rule != optimizer.rule or checkpoint.moments.shape != moments_shape:
            self.scheduler.progress = checkpoint.progress._replace(step_count=0)
        else:
            state[1:] = checkpoint.moments
        result, last = checkpoint.best_and_last_parameters or (np.empty(0), parameters)
        can_continue = self.best_parameters is not None or optimizer.has_average
        if can_continue and np.array_equal(result, parameters):
            state[0] = last
        elif optimizer.has_average:
            state[-1] = parameters
        self._session.set_initial_state([np.asarray(row, parameters.dtype) for row in state])

    def fit(self, on_progress: Observer | None = None, on_epoch: Observer | None = None) -> Self:
        """Train to the end, and call `on_progress` after each chunk.

        `on_epoch` is called after each epoch, and ends training by returning true. It limits
        each chunk to one epoch.
        """
        if on_epoch:
            self._planner.sizer.max_epochs = 1
        while not self.finished:
            epoch_count = len(self.history)
            self.train_chunk()
            if on_progress:
                on_progress(self)
            is_epoch_end = len(self.history) > epoch_count
            if on_epoch and is_epoch_end and on_epoch(self) and not self.finished:
                self.finish()
        return self

    def train_chunk(self) -> None:
        """Train for about `pacing.CHUNK_SECONDS`, and call `finish` if training has ended."""
        self.complete_chunk(*self.run_chunk())

    def plan_chunk(self) -> None:
        """Do the host's preparation for the next `run_chunk` now."""
        start_time = perf_counter()
        self._planner.get_pending_steps(self.step_count, None)
        self.seconds += perf_counter() - start_time

    def run_chunk(self) -> tuple[StepResults, float]:
        """The first half of `train_chunk`. Return the engine's results, and the seconds taken."""
        start_time = perf_counter()
        try:
            results = self._run_request(self.create_request())
        except BackendError as error:
            if self.step_count:
                raise
            self.move_to_backend(select_fallback(self.backend, error))
            results = self._run_request(self.create_request())
        return results, perf_counter() - start_time

    def complete_chunk(self, results: StepResults, seconds: float) -> None:
        """The second half of `train_chunk`, given the result of `run_chunk`."""
        start_time = perf_counter()
        self.record_results(results)
        if self.has_ended:
            self.finish()
        seconds += perf_counter() - start_time
        self.seconds += seconds
        self._planner.sizer.record_duration(len(results.step_sums), seconds)

    def create_request(self, step_budget: int | None = None) -> TrainRequest:
        """Plan at most `step_budget` steps; by default, as many as the measured speed allows.

        Until `record_results` is called, it returns the same steps again.
        """
        return self._planner.create_request(self.step_count, step_budget)

    def move_to_backend(self, backend: Backend) -> None:
        """Replace the backend, before any results have been recorded."""
        self._session.move_to_backend(backend)

    def prefetch_indices(self, step_count: int) -> None:
        """While a request runs, draw the rows of up to `step_count` steps that must follow it."""
        self._planner.prefetch_indices(self.step_count, step_count)

    def record_results(self, results: StepResults) -> None:
        """Update the history and the stopping rule with the results of the last request."""
        chunk, first_epoch = self._planner.complete_chunk(len(results.step_sums)), len(self.history)
        if not isinstance(self.validation, Data | None) and len(chunk.epoch_ends):
            parameters = self.get_parameters()
            results = results._replace(
                validation_sums=np.array([self._session.evaluate(self.validation, parameters)]),
                get_snapshot=[parameters].__getitem__,
            )
        with np.errstate(all="ignore"):
            self._recorder.record_chunk(self.step_count, chunk, results)
        divergence = self._find_divergence(results, first_epoch)
        if divergence:
            self.history.truncate(bisect_left(self.history.iteration, divergence.iteration))
        self.step_count += chunk.step_count
        if self.early_stopping:
            self._apply_stopping_rule(self.early_stopping, results, first_epoch)
        if divergence:
            raise divergence.create_error()

    def get_parameters(self) -> np.ndarray:
        """Return a copy of the last epoch's flat parameters, or of their moving average."""
        state = self._final_state if self.finished else self.engine.get_state()
        return self._session.select_result(state).copy()

    def finish(self, state: np.ndarray | None = None) -> None:
        """End training, and store its result in `parameters` and in the engine.

        `state` is `engine.get_state()`, if the caller has fetched it already.
        """
        self._final_state = state = self.engine.get_state() if state is None else state
        if not np.isfinite(state).all():
            raise Divergence(self.step_count, "the weights are not finite").create_error()
        self.parameters = self._session.select_result(state)
        if self.best_parameters is not None:
            self.parameters = self.best_parameters = to_host(self.best_parameters)
        if self.best_parameters is not None or self.config.optimizer.has_average:
            self.engine.set_state([self.parameters])
        self.finished = True

    def create_checkpoint(self) -> Checkpoint:
        """Return the state of a finished fit of `epochs`, for `resume`."""
        previous, stopping = self.scheduler.progress, self.early_stopping
        epoch_count, has_best = len(self.history), self.best_parameters is not None
        # After early stopping has ended a fit, the next one starts from its best epoch.
        continues_from_last = not self.converged if has_best else self.config.optimizer.has_average
        return Checkpoint(
            progress=TrainingProgress(
                previous.step_count + self.step_count,
                previous.epoch_count + epoch_count,
                previous.row_count + epoch_count * len(self.data),
            ),
            update_rule=self.config.optimizer.rule,
            moments=self._final_state[1:].copy(),
            row_order=self._planner.sampler.get_state(),
            initial_learning_rate=self.config.learning_rate,
            learning_rate=self.scheduler.learning_rate,
            monitor=stopping.rule.monitor if stopping else None,
            best_score=stopping.best_score if stopping else -math.inf,
            bad_epoch_count=stopping.bad_epoch_count if stopping else 0,
            best_and_last_parameters=(
                (self.parameters.copy(), self._final_state[0]) if continues_from_last else None
            ),
        )

    def evaluate(self, source: BatchSource) -> tuple[float, float]:
        """Apply `Engine.evaluate` to any source, loading its rows in parts if necessary."""
        return self._session.evaluate(source)

    @property
    def _reduces_rate(self) -> bool:
        return self.early_stopping is not None and self.early_stopping.rule.slows_first

    def _run_request(self, request: TrainRequest) -> StepResults:
        if not self.backend.supports_lockstep:
            return request.engine.train(request.data, request.steps, request.validation)
        wait_for_results = self.backend.start_group([request])
        self.prefetch_indices(len(request.steps.coefficients))
        return wait_for_results()[0]

    def _apply_stopping_rule(
        self, stopping: EarlyStopping, results: StepResults, first_epoch: int
    ) -> None:
        should_stop = stopping.update(self.history, first_epoch)
        best_epoch = stopping.best_epoch
        if self._keeps_best and best_epoch is not None and best_epoch >= first_epoch:
            self.best_parameters = results.get_snapshot(best_epoch - first_epoch)
        if should_stop and self._reduces_rate and self.scheduler.reduce_learning_rate():
            stopping.bad_epoch_count = 0
        else:
            self.converged = should_stop

    def _find_divergence(self, results: StepResults, first_epoch: int) -> Divergence | None:
        detector, compute_initial_loss = self._detector, self._session.compute_initial_loss
        candidates = (
            detector.check_steps(self.step_count, results.step_sums[:, 0]),
            detector.check_epochs(self.history, first_epoch, compute_initial_loss),
        )
        return min(filter(None, candidates), default=None)
