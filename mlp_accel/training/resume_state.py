"""The state from which a later fit resumes a finished one."""

from typing import Any, NamedTuple, Self

import numpy as np


class TrainingProgress(NamedTuple):
    """The amount of training that preceded a fit."""

    step_count: int = 0
    epoch_count: int = 0
    row_count: int = 0


class Checkpoint(NamedTuple):
    """All state needed to resume exactly, except the parameters and the random generator.

    It is independent of the backend.
    """

    progress: TrainingProgress
    update_rule: str  # the key in `formulas.UPDATE_RULES` to which `moments` belong
    moments: np.ndarray  # the rows of `Engine.get_state` after the parameters
    row_order: np.ndarray  # the last epoch's order, as positions in the training rows
    initial_learning_rate: float
    learning_rate: float  # below the initial rate once the stopping rule has reduced it
    monitor: str | None
    best_score: float
    bad_epoch_count: int
    # The fit's result and its last parameters, if training should continue from the latter.
    best_and_last_parameters: tuple[np.ndarray, np.ndarray] | None

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as builtin and NumPy objects, for a pickle."""
        return self._asdict() | {"progress": tuple(self.progress)}

    @classmethod
    def from_dict(cls, state: dict[str, Any]) -> Self:
        return cls(**state)._replace(progress=TrainingProgress(*state["progress"]))
