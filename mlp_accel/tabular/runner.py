"""Runs the trainers of one `train` call, and accounts for their steps, time and progress."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from time import perf_counter, time
from typing import Any, NamedTuple

from mlp_accel.errors import DivergenceError
from mlp_accel.parallel.executors import fit_trainers, run_tasks
from mlp_accel.parallel.tasks import PendingTask, TrainingErrors
from mlp_accel.training.history import History
from mlp_accel.training.trainer import Trainer
from mlp_accel.utils.extras import import_extra
from mlp_accel.utils.threads import get_thread_limit

from .ensemble import Member
from .problem import TabularProblem
from .recipe import Recipe

ProgressCallback = Callable[[float], object]


class FoldJob(NamedTuple):
    recipe: Recipe
    fold: int  # that the network does not train on


class FoldNetwork(NamedTuple):
    """The result of a `FoldJob`."""

    recipe: Recipe
    fold: int
    member: Member
    history: History
    step_count: int
    last_member: Member | None = None  # an alternative to the best epoch, which blending may choose

    @classmethod
    def from_trainer(cls, job: FoldJob, trainer: Trainer) -> "FoldNetwork":
        member = Member(job.recipe.spec, trainer.parameters)
        options, last_member = job.recipe.options, None
        is_flexible = options.is_tuned and options.has_default_length and options.selects_epoch
        if is_flexible and options.networks_per_recipe > 1:
            last_member = member._replace(parameters=trainer.get_parameters())
        return cls(*job, member, trainer.history, trainer.step_count, last_member)

    @property
    def checkpoints(self) -> tuple[Member, ...]:
        return (self.member, self.last_member) if self.last_member else (self.member,)


class TimeLimits(NamedTuple):
    deadline: float = math.inf  # in `time.time`, which a cluster's machines share
    trainer_seconds: float = math.inf

    def stop_if_exceeded(self, trainer: Trainer) -> None:
        is_exceeded = time() > self.deadline or trainer.seconds > self.trainer_seconds
        if is_exceeded and not trainer.finished:
            trainer.finish()


class TrainerRunner:
    """Trains on threads, in shared GPU launches, or through a Dask `scheduler`.

    At `deadline`, each trainer stops with its best weights so far.
    """

    def __init__(
        self,
        threads: int | None,
        on_progress: ProgressCallback | None = None,
        deadline: float = math.inf,
        scheduler: Any = None,
    ) -> None:
        self.step_count = self.network_count = 0
        self.seconds = 0.0
        self.deadline = deadline
        self._threads, self._on_progress, self._scheduler = threads, on_progress, scheduler
        self._start_time, self._final_deadline, self._progress = time(), deadline, 0.0

    @property
    def remaining_seconds(self) -> float:
        return self.deadline - time()

    def count_concurrent_jobs(self, problem: TabularProblem, job_count: int) -> int:
        if problem.backend.supports_lockstep or self._scheduler is not None:
            return job_count
        return min(job_count, get_thread_limit(self._threads))

    def run_jobs(
        self,
        problem: TabularProblem,
        jobs: Sequence[FoldJob],
        progress_fraction: float,
        max_seconds: float = math.inf,
    ) -> list[FoldNetwork | DivergenceError]:
        """Train each job for at most an equal share of `max_seconds`.

        `progress_fraction` is the part of the remaining progress that these jobs account for.
        """
        start_time, span = perf_counter(), (1 - self._progress) * progress_fraction
        # Networks that share launches are each charged a share of the time.
        workers = 1 if problem.backend.supports_lockstep else get_thread_limit(self._threads)
        max_seconds = min(max_seconds, self.remaining_seconds)
        rounds = max(1, math.ceil(len(jobs) / workers))
        limits = TimeLimits(self.deadline, max_seconds / rounds)
        results: dict[int, FoldNetwork | DivergenceError] = {}
        running: dict[int, float] = {}

        def observe_trainer(trainer: Trainer) -> None:
            limits.stop_if_exceeded(trainer)
            running[id(trainer)] = trainer.step_count / trainer.total_steps
            if trainer.finished:
                del running[id(trainer)]
            else:
                report_progress()

        def record_result(index: int, result: FoldNetwork | DivergenceError) -> None:
            results[index] = result
            report_progress()

        def report_progress() -> None:
            completed = len(results) + sum(list(running.values()))
            self._report(self._progress + span * completed / len(jobs))

        if self._scheduler is None:
            tasks = [partial(_start_job, problem, job) for job in jobs]
            run_tasks(tasks, record_result, self._threads, observe_trainer)
        else:
            remote_limits = TimeLimits(self.deadline, max_seconds)
            tasks = [partial(_run_job_remotely, problem, job, remote_limits) for job in jobs]
            _run_on_cluster(self._scheduler, tasks, record_result)
        self._progress += span
        self.seconds += perf_counter() - start_time
        self.network_count += len(jobs)
        self.step_count += sum(r.step_count for r in results.values() if isinstance(r, FoldNetwork))
        return [results[index] for index in range(len(jobs))]

    def run_trainers(self, trainers: Sequence[Trainer]) -> TrainingErrors:
        """Fit auxiliary networks on this machine, and return the divergence of each."""
        start_time, limits = perf_counter(), TimeLimits(self.deadline)
        errors = fit_trainers(trainers, self._threads, limits.stop_if_exceeded)
        self.seconds += perf_counter() - start_time
        self.step_count += sum(trainer.step_count for trainer in trainers)
        return errors

    def _report(self, fraction: float) -> None:
        if self._final_deadline < math.inf:
            fraction = (time() - self._start_time) / max(
                self._final_deadline - self._start_time, 1e-9
            )
        if self._on_progress:
            self._on_progress(min(fraction, 1.0))


def _start_job(problem: TabularProblem, job: FoldJob) -> PendingTask:
    trainer = problem.create_trainer(*job)
    return PendingTask(
        [trainer], lambda errors: errors[0] or FoldNetwork.from_trainer(job, trainer)
    )


def _run_job_remotely(problem: TabularProblem, job: FoldJob, limits: TimeLimits) -> PendingTask:
    """A worker's executor has no observer, so the task fits its trainer to apply `limits`."""
    task = _start_job(problem, job)
    errors = fit_trainers(task.trainers, 1, limits.stop_if_exceeded)
    return PendingTask([], lambda _: task.finish(errors))


def _run_on_cluster(scheduler: Any, tasks: Sequence[Any], on_result: Callable[..., object]) -> None:
    import_extra("distributed", "dask")
    from mlp_accel.parallel.dask import run_tasks_at_address, run_tasks_on_cluster

    run_remotely = run_tasks_at_address if isinstance(scheduler, str) else run_tasks_on_cluster
    run_remotely(scheduler, tasks, on_result)
