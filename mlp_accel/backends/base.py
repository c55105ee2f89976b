"""The interface between the trainer and a backend: "run these mini-batches"."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from mlp_accel.core.data import Data
from mlp_accel.core.optimizer import Optimizer
from mlp_accel.core.spec import NetworkSpec
from mlp_accel.kernels.permutation import compute_shuffled_positions
from mlp_accel.utils.arrays import Array, to_host


@dataclass(frozen=True, eq=False)
class ShuffledRows:
    """A range of the counter-based row order of kernels/permutation.py, not yet computed.

    `np.asarray` computes it on the host.
    """

    rows: np.ndarray  # int32, on the host; the same object in every call of a fit
    seed: int  # uint32
    start: int  # the position in the stream of passes
    count: int

    def __len__(self) -> int:
        return self.count

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        positions = compute_shuffled_positions(self.seed, self.start, self.count, len(self.rows))
        return np.asarray(self.rows[positions], dtype)


class EarlyExit(NamedTuple):
    """Arguments of `kernels.stopping.should_stop`, which the engine calls after each epoch.

    When it returns true, the engine returns the results of the steps completed so far.
    """

    epoch_ends: np.ndarray  # int64, ascending: call it after this many steps and their validation
    step_weights: np.ndarray  # float64: each step's factor in its epoch's mean
    state: np.ndarray  # float64, modified in place


class StepBatch(NamedTuple):
    """Consecutive training steps. All arrays are C-ordered and on the host.

    A step's gradient is `scale` times the weighted sum of its rows' gradients. Schedules, Adam's
    bias correction and batch weights are folded into the coefficients, so kernels implement none
    of them.
    """

    # int32 indices into the data's arrays, batch after batch; or `ShuffledRows`, only for a backend
    # with `draws_row_orders`.
    row_indices: Any
    batch_offsets: np.ndarray  # int64: step i uses row_indices[offsets[i]:offsets[i + 1]]
    coefficients: np.ndarray  # float64 (steps, 4): scale, then `formulas.update`'s rate, l2, decay
    validation_steps: np.ndarray  # int64, ascending: validate after this many of the steps
    keep_snapshots: bool  # whether to keep the parameters at each validation
    first_step: int  # the number of earlier steps, a counter of the dropout hash
    dropout_seed: int
    max_loss_term: float = math.inf  # caps each output's term of the reported training loss
    batch_size: int = 0  # of a full batch, since these steps may hold only an epoch's short one
    early_exit: EarlyExit | None = None  # only for a backend with `supports_early_exit`
    batch_sizes: tuple[int, ...] = ()  # the distinct values of diff(batch_offsets); () if unknown


class StepResults(NamedTuple):
    """Float64 sums over rows, each times its sample weight.

    A row is correct when its largest output is its class. With sigmoid outputs and a matrix of
    targets, every output must be on its target's side of 0.5. In regression no row is correct.
    """

    step_sums: np.ndarray  # (steps, 3): loss, correct count, squared weights before the update
    validation_sums: np.ndarray  # (validations, 2): loss and correct count
    # The flat parameters at a validation, possibly on the device. Later steps do not modify them.
    get_snapshot: Callable[[int], Array]


class Engine(ABC):
    """One network's parameters and optimizer moments, in a layout private to the backend.

    It does not validate its input: `Data.from_arrays`, `check_features` and `Backend.to_device`
    come first. With `Optimizer.ema_decay`, the state's last row is the moving average, which the
    caller initializes; the validations and snapshots of `train` use it in place of the parameters.
    """

    parameter_count: int

    @abstractmethod
    def train(self, data: Data, steps: StepBatch, validation: Data | None) -> StepResults: ...

    @abstractmethod
    def evaluate(self, data: Data) -> tuple[float, float]:
        """The loss and correct count, summed as in `StepResults`, without dropout."""

    @abstractmethod
    def compute_loss_and_gradient(self, data: Data) -> tuple[float, np.ndarray]:
        """The weighted mean loss and its flat gradient, without dropout or a penalty."""

    @abstractmethod
    def get_state(self) -> np.ndarray:
        """A copy, (1 + moments, parameter_count): the flat parameters, then each moment."""

    @abstractmethod
    def set_state(self, state: Sequence[np.ndarray] | np.ndarray) -> None:
        """Set the leading rows of the state; `[parameters]` leaves the moments unchanged."""

    def release_workspace(self) -> None:  # noqa: B027
        """Let other engines use this one's plans and buffers until its next call."""


class Predictor(Protocol):
    """The only inference interface. It is thread-safe, and raises `InputError` for bad input.

    `parameters` follows `spec.parameters`, and is read in each call, so in-place edits take
    effect. The result is the loss's output function for each row, or with `logits` its input.
    """

    def __call__(
        self, parameters: Sequence[Array], features: Any, logits: bool = False
    ) -> Array: ...


class TrainRequest(NamedTuple):
    """The arguments of one `Engine.train` call."""

    engine: Engine
    data: Data
    steps: StepBatch
    validation: Data | None


class GroupCapacity(NamedTuple):
    """The limits of one `Backend.train_group` call."""

    model_count: int
    byte_count: int  # of the models' parameters, optimizer state and data


class Backend(ABC):
    name: ClassVar[str]
    # Whether several models should advance together through `train_group`, not on threads.
    supports_lockstep: ClassVar[bool] = False
    supports_early_exit: ClassVar[bool] = False  # whether engines honor `StepBatch.early_exit`
    draws_row_orders: ClassVar[bool] = False  # whether engines accept `ShuffledRows`
    accelerates_bfloat16: bool = False  # whether bfloat16 products use hardware instructions
    # Set if `auto` chose this backend: the one to use if this one raises `BackendError`.
    fallback: "Backend | None" = None

    @abstractmethod
    def describe_device(self) -> str:
        """What it runs on. Raises `BackendError`, with the reason, if it cannot run here."""

    @abstractmethod
    def create_engine(
        self, spec: NetworkSpec, optimizer: Optimizer, threads: int | None = None
    ) -> Engine:
        """A new engine whose parameters and moments are zero. `threads` is an upper limit."""

    @abstractmethod
    def create_predictor(self, spec: NetworkSpec, threads: int | None = None) -> Predictor: ...

    def bind_predictor(
        self, spec: NetworkSpec, parameters: Sequence[Array], threads: int | None = None
    ) -> Callable[..., Array]:
        """A predictor without its first argument. The caller must not modify `parameters`."""
        return partial(self.create_predictor(spec, threads), parameters)

    def to_device(self, data: Data) -> Data:
        """The data in the memory that this backend's engines read. It is idempotent."""
        return data.to_host()

    def upload_array(self, array: np.ndarray) -> Array:
        """The array in the memory that this backend's engines read."""
        return array

    def fetch_arrays(self, arrays: Sequence[Array]) -> list[np.ndarray]:
        """The arrays on the host. A GPU backend synchronizes once for all of them."""
        return [to_host(array) for array in arrays]

    def get_states(self, engines: Sequence[Engine]) -> list[np.ndarray]:
        """`Engine.get_state` of each engine. A GPU backend synchronizes once for all of them."""
        return [engine.get_state() for engine in engines]

    def get_group_capacity(self) -> GroupCapacity:
        """How much a backend with `supports_lockstep` should train at once."""
        return GroupCapacity(model_count=64, byte_count=2**29)

    def start_group(self, requests: Sequence[TrainRequest]) -> Callable[[], list[StepResults]]:
        """Enqueue `train_group`, and return a function that waits for its results.

        The same engines may be enqueued again before that function is called.
        """
        return self.train_group(requests).copy

    def expand_rows(self, rows: ShuffledRows) -> np.ndarray:
        """Compute a counter-based row order on the host."""
        return np.asarray(rows)

    def train_group(self, requests: Sequence[TrainRequest]) -> list[StepResults]:
        return [
            engine.train(data, steps, validation) for engine, data, steps, validation in requests
        ]

    def shuffle(self, random: np.random.RandomState, order: np.ndarray, passes: int) -> np.ndarray:
        """(passes, rows): successive permutations of `order`. All backends draw the same."""
        orders = np.empty((passes, len(order)), np.int32)
        for index in range(passes):
            orders[index] = order = order[random.permutation(len(order))]
        return orders
