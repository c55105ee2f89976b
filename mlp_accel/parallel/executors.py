"""The local executor: tasks run on threads, and pass to the lockstep executor on a GPU."""

import math
from collections.abc import Iterable, Mapping, Sequence, Sized
from functools import partial
from threading import Event, Lock, RLock

from mlp_accel.errors import DivergenceError
from mlp_accel.training.trainer import Observer, Trainer
from mlp_accel.utils.threads import get_thread_limit

from .lockstep import LaunchGroup, LockstepExecutor
from .tasks import PendingTask, ResultCallback, Task, TrainingErrors
from .thread_pool import run_on_threads

MAX_BATCH_SIZE = 32  # tasks
MAX_BATCH_WORK = 10**10  # rows x parameters of all planned steps: under a second
STEP_OVERHEAD_WORK = 10**4  # the fixed cost of a step, in the same unit


def fit_trainers(
    trainers: Sequence[Trainer], workers: int | None = None, on_progress: Observer | None = None
) -> TrainingErrors:
    """Fit each trainer to the result that it would reach alone, and return any divergence errors.

    `on_progress` may be called from several threads.
    """
    errors: TrainingErrors = [None] * len(trainers)
    tasks = [partial(PendingTask, [trainer], _get_only_error) for trainer in trainers]
    run_tasks(tasks, errors.__setitem__, workers, on_progress)
    return errors


def run_tasks(
    tasks: Iterable[Task],
    on_result: ResultCallback | None = None,
    workers: int | None = None,
    on_progress: Observer | None = None,
) -> None:
    """Start, fit and finish each task, on at most `workers` threads.

    A task is started on demand and released when it is finished, so memory does not grow with
    the number of tasks. `on_result` is called by one thread at a time. Any error other than
    divergence cancels all tasks.
    """
    ThreadExecutor(tasks, on_result, get_thread_limit(workers), on_progress).run()


class ThreadExecutor:
    """Each worker thread takes the next tasks, and fits them or adds them to the launch group.

    A worker takes several small tasks, and runs each stage for all of them before the next stage.
    Python code runs about three times as fast when repeated as after an engine call, which leaves
    the processor's caches cold, and its time under the GIL limits how many threads help.
    """

    def __init__(
        self,
        tasks: Iterable[Task],
        on_result: ResultCallback | None,
        thread_count: int,
        on_progress: Observer | None,
    ) -> None:
        self._tasks, self._on_result, self._on_progress = enumerate(tasks), on_result, on_progress
        self._thread_count = self._worker_count = thread_count
        # With a count of 0, workers take one task at a time. An observer may enforce a time limit,
        # and so must see each chunk as soon as it has run.
        self._task_count = 0
        if isinstance(tasks, Sized):
            self._task_count = 0 if on_progress else len(tasks)
            self._worker_count = max(1, min(thread_count, len(tasks)))
        self._cancelled = Event()
        self._task_lock, self._group_lock, self._result_lock = Lock(), RLock(), Lock()
        self._group = LaunchGroup()
        self._grouped_tasks: dict[int, PendingTask] = {}

    def run(self) -> None:
        run_on_threads(self._run_worker, self._worker_count, self._cancelled)
        while self._grouped_tasks:  # finishing a task can add its next stage
            self._fit_group()

    def _run_worker(self) -> None:
        while batch := self._start_batch():
            self._run_batch(batch)

    def _start_batch(self) -> dict[int, PendingTask]:
        """Batches shrink towards the end, so that the workers finish together."""
        batch: dict[int, PendingTask] = {}
        work, max_size = 0.0, 1
        while len(batch) < max_size and work < MAX_BATCH_WORK and not self._cancelled.is_set():
            with self._task_lock:
                index, task = next(self._tasks, (0, None))
            if task is None:
                break
            if not batch:
                fair_size = (self._task_count - index) // (2 * self._worker_count - 1)
                max_size = min(fair_size, MAX_BATCH_SIZE)
            batch[index] = task()
            work += _estimate_work(batch[index])
        return batch

    def _run_batch(self, batch: dict[int, PendingTask]) -> None:
        """Fit and finish the tasks, and then their next stages. The batch is emptied."""
        while batch:
            for index, task in list(batch.items()):
                if any(trainer.backend.supports_lockstep for trainer in task.trainers):
                    self._add_to_group(index, batch.pop(index))
            errors = self._fit_batch([each for task in batch.values() for each in task.trainers])
            self._finish_batch(batch, errors)

    def _fit_batch(self, trainers: list[Trainer]) -> dict[Trainer, DivergenceError]:
        errors: dict[Trainer, DivergenceError] = {}
        while active := [each for each in trainers if not (each.finished or each in errors)]:
            for trainer in active:
                trainer.plan_chunk()
            chunks = []
            for trainer in active:
                if self._cancelled.is_set():
                    return errors
                chunks.append(trainer.run_chunk())
                if len(active) > 1:
                    trainer.engine.release_workspace()
            for trainer, chunk in zip(active, chunks, strict=True):
                try:
                    trainer.complete_chunk(*chunk)
                    if self._on_progress:
                        self._on_progress(trainer)
                except DivergenceError as error:
                    errors[trainer] = error.with_traceback(None)  # which would keep the engine
        return errors

    def _add_to_group(self, index: int, task: PendingTask) -> None:
        with self._group_lock:
            self._grouped_tasks[index] = task
            self._group.add_trainers(task.trainers)
            if self._group.is_full:
                self._fit_group()

    def _fit_group(self) -> None:
        tasks, group = self._grouped_tasks, self._group
        self._grouped_tasks, self._group = {}, LaunchGroup()
        errors: dict[Trainer, DivergenceError | None] = {}
        for backend, trainers in group.trainers_by_backend.items():
            if backend.supports_lockstep:
                executor = LockstepExecutor(backend, self._thread_count, self._on_progress)
                errors.update(executor.fit_trainers(trainers, self._cancelled))
            # These are on a CPU backend, possibly because the GPU has just failed.
            remaining = [each for each in trainers if not (each.finished or each in errors)]
            if remaining and not self._cancelled.is_set():
                remaining_errors = fit_trainers(remaining, self._thread_count, self._on_progress)
                errors.update(zip(remaining, remaining_errors, strict=True))
        self._finish_batch(tasks, errors)
        self._run_batch(tasks)

    def _finish_batch(
        self, batch: dict[int, PendingTask], errors: Mapping[Trainer, DivergenceError | None]
    ) -> None:
        """Remove each task from `batch`, or replace it with its next stage."""
        for index in list(batch):
            task = batch.pop(index)
            if self._cancelled.is_set():
                continue
            result = task.finish(list(map(errors.get, task.trainers)))
            if isinstance(result, PendingTask):
                batch[index] = result
            elif self._on_result:
                with self._result_lock:
                    self._on_result(index, result)


def _estimate_work(task: PendingTask) -> float:
    """A task without trainers does all of its work in `finish`, which may take any time."""
    works = [each.total_steps * (each.step_work + STEP_OVERHEAD_WORK) for each in task.trainers]
    return sum(works) or math.inf


def _get_only_error(errors: TrainingErrors) -> DivergenceError | None:
    return errors[0]
