"""An engine's memory and planned programs, which a later engine can reuse.

Planning takes about a millisecond under the GIL, which would limit how many small fits run in
parallel. So the workspace that an engine releases is kept for the next equal one.
"""

import math
from collections import deque
from contextlib import suppress
from typing import NamedTuple

from mlp_accel.core.optimizer import Optimizer
from mlp_accel.core.spec import NetworkSpec
from mlp_accel.kernels.cpu.runtime import ARGUMENTS_DTYPE

from .arena import Arena
from .layout import choose_training_layout, get_block_size
from .parameters import ParameterStore
from .planner import ProgramPlanner
from .signature import InputSignature
from .thread_pool import ThreadPool

MAX_CACHED_PROGRAMS = 12
MAX_IDLE_WORKSPACES = 32
MAX_IDLE_BYTES = 4 * 2**20  # of each; planning is negligible in the fit of a larger network

# Finalizers append to it, and they may run while any lock is held. A deque needs none.
_idle_workspaces: deque["Workspace"] = deque(maxlen=MAX_IDLE_WORKSPACES)

type WorkspaceKey = tuple[int, NetworkSpec, Optimizer]  # their hash makes a comparison quick


class Program(NamedTuple):
    address: int
    arena: Arena  # must outlive every run of the program


class Workspace:
    def __init__(self, key: WorkspaceKey) -> None:
        _, spec, optimizer = self.key = key
        self._spec, self._optimizer = spec, optimizer
        self.block_size = get_block_size(spec)
        self.pool = ThreadPool()
        self.records, self._records_address = Arena(spec.dtype).allocate(2, ARGUMENTS_DTYPE)
        self.training_arguments, self.evaluation_arguments = self.records
        self.evaluation_arguments["max_loss_term"] = math.inf
        layouts = (True,) * len(spec.dense_layers)
        self.store = ParameterStore(spec, layouts, 1 + optimizer.moment_count)
        self.validated_copy = optimizer.moment_count if optimizer.has_average else 0
        self._programs: dict[tuple[str, int, InputSignature, int], Program] = {}
        self._layout_key: tuple[int, bool] | None = None
        self._idle_workspaces = _idle_workspaces  # `release` may run after the globals are cleared
        self.is_reusable = False  # whether it holds programs, and is small enough to keep idle

    def update_layout(self, row_count: int, signature: InputSignature) -> None:
        """Store the parameters in the fastest layout for batches of `row_count` rows."""
        key = (min(row_count, self.block_size), bool(signature.sparse_input))
        if key == self._layout_key:
            return
        layouts = choose_training_layout(self._spec, *key).weights_row_major
        if layouts != self.store.weights_row_major:
            store = ParameterStore(self._spec, layouts, len(self.store.array))
            store.pack(self.store.unpack())
            self._programs.clear()
            self.store = store
        self._layout_key = key

    def get_program(
        self, kind: str, row_count: int, signature: InputSignature, thread_count: int
    ) -> Program:
        """`kind` is "step", "gradient", "evaluation", or "average", which evaluates the average."""
        key = (kind, row_count, signature, thread_count)
        if key not in self._programs:
            if len(self._programs) == MAX_CACHED_PROGRAMS:
                self._programs.clear()
            arguments = self._records_address + (0 if kind == "step" else ARGUMENTS_DTYPE.itemsize)
            planner = ProgramPlanner(
                self.store, signature, arguments, thread_count, self.pool.task_slot_address
            )
            if kind == "step":
                calls = planner.plan_step(row_count, self._optimizer)
            elif kind == "gradient":
                calls = planner.plan_gradient(row_count)
            else:
                calls = planner.plan_evaluation(
                    row_count, self.validated_copy * (kind == "average")
                )
            self._programs[key] = Program(planner.arena.store_program(calls), planner.arena)
            buffer_bytes = sum(program.arena.byte_count for program in self._programs.values())
            self.is_reusable = self.store.array.nbytes + buffer_bytes <= MAX_IDLE_BYTES
        return self._programs[key]

    def release(self) -> None:
        """Offer the workspace to later engines. Nothing may use it afterwards."""
        if self.is_reusable:
            self._idle_workspaces.append(self)


def acquire_workspace(key: WorkspaceKey) -> Workspace:
    """A workspace whose parameters and moments are zero."""
    for workspace in reversed(_idle_workspaces.copy()):
        if workspace.key == key:
            with suppress(ValueError):  # another thread took it
                _idle_workspaces.remove(workspace)
                workspace.store.array.fill(0)
                return workspace
    return Workspace(key)
