"""The lockstep executor: trainers advance together, so that a GPU runs them in shared launches.

The host synchronizes with the device a fixed number of times for each chunk, whatever the number
of models. Row orders that the device cannot compute are drawn on threads, as far as possible
while the previous chunk runs.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial
from itertools import batched, chain
from operator import methodcaller
from threading import Event
from time import perf_counter

import numpy as np

from mlp_accel.backends.base import Backend, StepResults, TrainRequest
from mlp_accel.core.data import Data
from mlp_accel.errors import BackendError, DivergenceError
from mlp_accel.training.pacing import count_affordable_steps, count_first_steps
from mlp_accel.training.session import select_fallback
from mlp_accel.training.trainer import Observer, Trainer
from mlp_accel.utils.integers import ceil_div

MAX_LAUNCH_ROWS = 5 * 10**7  # of host-drawn row indices; about four copies exist at a time
MIN_THREADED_ROWS = 2**20  # drawing fewer takes less time than dispatching the work to threads
MAX_OVERRUN = 3  # of a chunk's target duration, before the step budget is reduced
# Device bytes for each parameter: its value, moments, gradient, snapshots and activations.
BYTES_PER_PARAMETER = 64


class LaunchGroup:
    """Collects trainers until they reach a backend's capacity."""

    def __init__(self) -> None:
        self.trainers_by_backend: dict[Backend, list[Trainer]] = defaultdict(list)
        self.is_full = False
        self._byte_count = 0
        self._table_ids: set[int] = set()

    def add_trainers(self, trainers: Sequence[Trainer]) -> None:
        for trainer in trainers:
            members, data = self.trainers_by_backend[trainer.backend], trainer.data
            members.append(trainer)
            self._byte_count += BYTES_PER_PARAMETER * trainer.engine.parameter_count
            self._byte_count += data.row_indices.nbytes
            if isinstance(data, Data) and id(data.features) not in self._table_ids:
                self._table_ids.add(id(data.features))
                self._byte_count += data.features.size * data.features.dtype.itemsize
            capacity = trainer.backend.get_group_capacity()
            if len(members) >= capacity.model_count or self._byte_count >= capacity.byte_count:
                self.is_full = True


class LockstepExecutor:
    """Gives all trainers of one backend the same step budget in each chunk."""

    def __init__(self, backend: Backend, thread_count: int, on_progress: Observer | None) -> None:
        self._backend, self._thread_count, self._on_progress = backend, thread_count, on_progress
        self._errors: dict[Trainer, DivergenceError] = {}

    def fit_trainers(
        self, trainers: Sequence[Trainer], cancelled: Event
    ) -> dict[Trainer, DivergenceError]:
        """Return the errors of those that diverged.

        If the first chunk fails, the trainers move to the backend's fallback, and stay unfinished.
        """
        active = [trainer for trainer in trainers if not trainer.finished]
        if not active:
            return self._errors
        self._step_budget = count_first_steps(sum(each.step_work for each in active), True)
        with ThreadPoolExecutor(self._thread_count) as pool:
            while active and not cancelled.is_set():
                try:
                    self._train_chunk(active, pool)
                except BackendError as error:
                    if any(trainer.step_count for trainer in active):
                        raise
                    fallback = select_fallback(self._backend, error)
                    for trainer in active:
                        trainer.move_to_backend(fallback)
                    break
                active = [each for each in active if not (each.finished or each in self._errors)]
        return self._errors

    def _train_chunk(self, trainers: Sequence[Trainer], pool: Executor) -> None:
        start_time = perf_counter()
        host_rows = sum(trainer.host_rows_per_step for trainer in trainers)
        budget = min(self._step_budget, MAX_LAUNCH_ROWS // max(host_rows, 1))
        threads = pool if budget * host_rows >= MIN_THREADED_ROWS else None
        requests: list[TrainRequest] = list(
            self._map_trainers(methodcaller("create_request", budget), trainers, threads)
        )
        step_counts = [len(request.steps.coefficients) for request in requests]
        prefetching = self._map_trainers(
            methodcaller("prefetch_indices", budget), trainers, threads
        )
        try:
            wait_for_results = self._backend.start_group(requests)
        finally:
            list(prefetching)
        all_results = wait_for_results()
        seconds = perf_counter() - start_time
        affordable = count_affordable_steps(max(step_counts), seconds, len(trainers))
        # A small overrun may be the host's fixed cost, which fewer steps would not reduce.
        is_small_overrun = affordable < max(step_counts) <= MAX_OVERRUN * affordable
        self._step_budget = max(step_counts) if is_small_overrun else affordable
        self._record_results(trainers, all_results)

        work = np.multiply(step_counts, [float(trainer.step_work) for trainer in trainers])
        shares = (perf_counter() - start_time) / work.sum() * work
        for trainer, seconds in zip(trainers, shares.tolist(), strict=True):
            trainer.seconds += seconds
            if self._on_progress and trainer not in self._errors:
                self._on_progress(trainer)

    def _record_results(self, trainers: Sequence[Trainer], results: list[StepResults]) -> None:
        self._apply_to_each(Trainer.record_results, trainers, results)
        ended = [each for each in trainers if each.has_ended and each not in self._errors]
        if with_best := [trainer for trainer in ended if trainer.best_parameters is not None]:
            fetched = self._backend.fetch_arrays([each.best_parameters for each in with_best])
            for trainer, parameters in zip(with_best, fetched, strict=True):
                trainer.best_parameters = parameters
        if ended:
            states = self._backend.get_states([trainer.engine for trainer in ended])
            self._apply_to_each(Trainer.finish, ended, states)

    def _apply_to_each[Argument](
        self,
        method: Callable[[Trainer, Argument], None],
        trainers: Sequence[Trainer],
        arguments: Sequence[Argument],
    ) -> None:
        for trainer, argument in zip(trainers, arguments, strict=True):
            try:
                method(trainer, argument)
            except DivergenceError as error:
                self._errors[trainer] = error.with_traceback(None)

    def _map_trainers[Result](
        self,
        function: Callable[[Trainer], Result],
        trainers: Sequence[Trainer],
        pool: Executor | None,
    ) -> Iterator[Result]:
        """With a `pool` the work starts now; without one it is done as the results are read."""
        if pool is None or self._thread_count == 1:
            return map(function, trainers)
        parts = batched(trainers, ceil_div(len(trainers), self._thread_count))
        return chain.from_iterable(pool.map(partial(_map_eagerly, function), parts))


def _map_eagerly[Result](
    function: Callable[[Trainer], Result], trainers: Sequence[Trainer]
) -> list[Result]:
    return list(map(function, trainers))
