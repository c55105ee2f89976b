"""The Dask executor. Importing this module requires the `dask` extra."""

import asyncio
import io
import logging
import pickle
from collections.abc import Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from itertools import batched
from threading import Lock
from typing import Any
from uuid import uuid4

import cloudpickle
from distributed import Client, WorkerPlugin, as_completed, get_worker

from mlp_accel.errors import BackendError, MlpAccelError

from .executors import run_tasks
from .tasks import ResultCallback, Task

# Tasks are submitted in batches, numerous enough to balance the workers and cheap to repeat.
BATCHES_PER_THREAD = 8
MAX_BATCH_SIZE = 64
CONNECT_SECONDS = 10
# Dask sends a plugin as one MessagePack value, which cannot hold 4 GiB.
MAX_PART_BYTES = 2**26

_LOAD_LOCK = Lock()


class _PayloadPart(WorkerPlugin):
    """A part of the pickled tasks. The scheduler sends it to each worker, also to a later one.

    `Client.scatter` is no alternative: Dask drops replicas, and loses data with its last holder.
    """

    def __init__(self, content: bytes) -> None:
        self.content = content
        self.tasks: Sequence[Task] | None = None  # set on the first part, by `_load_tasks`


class _PayloadWriter(io.RawIOBase):
    """A stream that registers its content as plugins of at most MAX_PART_BYTES each."""

    def __init__(self, client: Client, prefix: str, part_names: list[str]) -> None:
        self._client, self._prefix, self._part_names = client, prefix, part_names

    def writable(self) -> bool:
        return True

    def write(self, buffer: Any) -> int:
        content = bytes(memoryview(buffer)[:MAX_PART_BYTES])
        self._part_names.append(f"{self._prefix}-{len(self._part_names)}")
        self._client.register_plugin(_PayloadPart(content), name=self._part_names[-1])
        return len(content)


class _PayloadReader(io.RawIOBase):
    """A stream over the parts, which avoids a concatenated copy of them."""

    def __init__(self, parts: Sequence[_PayloadPart]) -> None:
        self._streams = [io.BytesIO(part.content) for part in reversed(parts)]

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while self._streams:
            if byte_count := self._streams[-1].readinto(buffer):
                return byte_count
            self._streams.pop()
        return 0


def run_tasks_on_cluster(client: Client, tasks: Sequence[Task], on_result: ResultCallback) -> None:
    """Like `run_tasks`. Dask repeats the batches of a worker that is lost."""
    name, thread_count = f"mlp-accel-{uuid4().hex}", max(1, sum(client.nthreads().values()))
    batch_size = min(max(1, len(tasks) // (BATCHES_PER_THREAD * thread_count)), MAX_BATCH_SIZE)
    batches = [list(indices) for indices in batched(range(len(tasks)), batch_size)]
    futures = []
    part_names: list[str] = []
    try:
        with io.BufferedWriter(_PayloadWriter(client, name, part_names), MAX_PART_BYTES) as stream:
            cloudpickle.dump(tasks, stream)
        futures = client.map(_run_batch, batches, name=name, part_count=len(part_names), key=name)
        for future in as_completed(futures, loop=client.loop):
            for index, result in future.result():
                on_result(index, result)
            future.release()  # otherwise Dask recomputes it when its worker is lost
    finally:
        with suppress(Exception):  # a cleanup error must not replace the original one
            client.cancel(futures)
            for part_name in part_names:
                client.unregister_worker_plugin(part_name)


def run_tasks_at_address(address: str, tasks: Sequence[Task], on_result: ResultCallback) -> None:
    """Run the tasks through the scheduler at `address`, and raise `BackendError` if it fails."""
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, AssertionError) as error:
        raise BackendError(
            f"no Dask scheduler answers at {address} ({error}); check the address"
        ) from None
    # When the connection is lost, the client logs tracebacks in addition to raising.
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL)
    with client:
        if not client.nthreads():
            logging.getLogger("mlp_accel").info("Waiting for a worker to join the cluster.")
        try:
            run_tasks_on_cluster(client, tasks, on_result)
        except MlpAccelError:
            raise
        except (CancelledError, asyncio.CancelledError):
            raise BackendError(
                f"the scheduler at {address} disconnected or cancelled the fits; once it is "
                "running again, the same command resumes"
            ) from None
        except Exception as error:
            raise BackendError(
                f"the cluster failed ({type(error).__name__}: {error}); check that every worker "
                "has this version of mlp_accel and enough memory"
            ) from None


def _load_tasks(name: str, part_count: int) -> Sequence[Task]:
    """Unpickle the tasks, once on each worker."""
    parts: list[Any] = [get_worker().plugins[f"{name}-{index}"] for index in range(part_count)]
    with _LOAD_LOCK:
        if parts[0].tasks is None:
            parts[0].tasks = pickle.load(io.BufferedReader(_PayloadReader(parts)))
            for part in parts:
                part.content = b""
    tasks: Sequence[Task] = parts[0].tasks
    return tasks


def _run_batch(indices: list[int], name: str, part_count: int) -> list[tuple[int, Any]]:
    tasks = _load_tasks(name, part_count)
    results: dict[int, Any] = {}
    run_tasks([tasks[index] for index in indices], results.__setitem__, workers=1)
    return [(indices[position], result) for position, result in results.items()]
