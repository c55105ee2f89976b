"""The worker threads of one engine. They live for one call, so a fork never inherits any."""

import os
from threading import Thread

from mlp_accel.kernels.cpu import loops, task_queue
from mlp_accel.kernels.cpu.operation import SCRATCH_ADDRESS
from mlp_accel.kernels.cpu.target import L2_CACHE_BYTES

from .arena import Arena

# A thread's scratch buffer holds a panel's gradient, and then a packed block of an operand.
PANEL_BYTES = 48 * 1024
PACKING_BYTES = min(max(L2_CACHE_BYTES // 2, 2**17), 2**20)
PACKING_ADDRESS = SCRATCH_ADDRESS + PANEL_BYTES
SCRATCH_BYTES = PANEL_BYTES + PACKING_BYTES

_active_pools: list["ThreadPool"] = []  # in this process; their cores are not available
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_active_pools.clear)


def count_active_pools() -> int:
    return len(_active_pools)


class ThreadPool:
    """Within `with pool.start(thread_count)`, that many threads run the tasks of each phase.

    The calling thread is one of them, and uses the scratch buffer at `scratch_address`.
    """

    def __init__(self) -> None:
        self._arena = Arena("int64")
        self._task_slot, self.task_slot_address = self._arena.allocate(task_queue.CACHE_LINE_WORDS)
        self._scratch_addresses: list[int] = []
        self._workers: list[Thread] = []
        self._thread_count = 1
        self.scratch_address = self._get_scratch_address(0)

    def start(self, thread_count: int) -> "ThreadPool":
        self._thread_count = thread_count
        return self

    def __enter__(self) -> None:
        self._task_slot[0] = task_queue.IDLE
        _active_pools.append(self)
        try:
            for index in range(1, self._thread_count):
                worker = Thread(
                    target=self._run_worker, args=(index, self._get_scratch_address(index))
                )
                worker.start()
                self._workers.append(worker)
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *exception: object) -> None:
        self._task_slot[0] = task_queue.SHUTDOWN
        _active_pools.remove(self)
        while self._workers:
            self._workers[-1].join()
            self._workers.pop()

    def _run_worker(self, worker_index: int, scratch_address: int) -> None:
        loops.run_worker(self.task_slot_address, worker_index, self._thread_count, scratch_address)

    def _get_scratch_address(self, worker_index: int) -> int:
        while len(self._scratch_addresses) <= worker_index:
            self._scratch_addresses.append(self._arena.allocate(SCRATCH_BYTES, "uint8")[1])
        return self._scratch_addresses[worker_index]
