"""The protocol between the callers that train many models and the executors."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from mlp_accel.errors import DivergenceError
from mlp_accel.training.trainer import Trainer

TrainingErrors = list[DivergenceError | None]  # one entry for each trainer
ResultCallback = Callable[[int, Any], object]  # (task index, result)


class PendingTask(NamedTuple):
    """Trainers that are ready to fit, and the function that then computes the task's result.

    If `finish` returns another `PendingTask`, the executor runs it as the task's next stage.
    """

    trainers: Sequence[Trainer]
    finish: Callable[[TrainingErrors], object]


class Task(Protocol):
    """Creates its trainers when an executor calls it, possibly beside others on several threads.

    Its result must not depend on the other tasks. A Dask cluster receives it by pickle.
    """

    def __call__(self) -> PendingTask: ...
