"""The learning curves of a fit."""

from dataclasses import dataclass, field

from mlp_accel.serialization.pickling import VersionedState, export_class


@export_class
@dataclass
class History(VersionedState):
    """Learning curves, with one entry for each epoch.

    A long fit of `iterations` without a stopping rule gets about 500 entries instead. Training
    values are means over the batches since the previous entry, measured before each update.

    Attributes
    ----------
    iteration : list of int
        The number of steps completed at each entry.
    loss : list of float
        The mean training loss, without the L2 penalty.
    accuracy : list of float
        The training accuracy; 0 in regression.
    penalty : list of float
        The L2 penalty.
    validation_loss : list of float
        The loss on the validation rows; empty without them.
    validation_accuracy : list of float
        The accuracy on the validation rows; empty without them, and 0 in regression.
    """

    iteration: list[int] = field(default_factory=list)
    loss: list[float] = field(default_factory=list)
    accuracy: list[float] = field(default_factory=list)
    penalty: list[float] = field(default_factory=list)
    validation_loss: list[float] = field(default_factory=list)
    validation_accuracy: list[float] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.iteration)

    def truncate(self, entry_count: int) -> None:
        """Remove all entries after the first `entry_count`.

        Parameters
        ----------
        entry_count : int
            The number of entries to keep.
        """
        for values in vars(self).values():
            del values[entry_count:]
