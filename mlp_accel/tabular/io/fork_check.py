"""polars' worker threads do not survive a fork, so a forked child would wait for them forever."""

import os
from threading import Thread

import polars as pl

from mlp_accel.errors import MlpAccelError

PROBE_TIMEOUT_SECONDS = 10.0

_owner_process_id: int | None = None  # the process that has the worker threads


def check_not_forked() -> None:
    global _owner_process_id
    if _owner_process_id is None:
        # The parent may have used polars before it imported this package, so only a query can tell.
        probe = Thread(target=pl.LazyFrame({"key": [1, 0]}).sort("key").collect, daemon=True)
        probe.start()
        probe.join(PROBE_TIMEOUT_SECONDS)
        _owner_process_id = os.getppid() if probe.is_alive() else os.getpid()
    if _owner_process_id != os.getpid():
        raise MlpAccelError(
            "cannot read a table in a forked process whose parent has used polars, which is not "
            'fork-safe; use multiprocessing.get_context("spawn") or "forkserver"'
        )
