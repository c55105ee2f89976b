"""Runs one function on several threads, which stop together."""

import sys
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, nullcontext, suppress
from contextvars import copy_context
from functools import partial
from threading import Event

from mlp_accel.training.pacing import CHUNK_SECONDS


def run_on_threads(function: Callable[[], None], thread_count: int, cancelled: Event) -> None:
    """Call `function` once on each thread, with the caller's context variables and GPU.

    An exception in any thread, or Ctrl-C, sets `cancelled` and is raised once all have returned.
    """
    if thread_count == 1:
        function()
        return
    worker = partial(_run_on_device, _get_device_factory(), function)
    with ThreadPoolExecutor(thread_count) as pool:
        try:
            running = {pool.submit(copy_context().run, worker) for _ in range(thread_count)}
            while running:
                # polars installs a SIGINT handler with SA_RESTART, so Ctrl-C needs the timeout.
                done, running = wait(running, CHUNK_SECONDS, FIRST_EXCEPTION)
                for future in done:
                    future.result()
        except BaseException:
            cancelled.set()
            raise


def _get_device_factory() -> Callable[[], AbstractContextManager[object]]:
    """Capture the calling thread's current GPU. A new thread starts on device 0."""
    if cupy := sys.modules.get("cupy"):
        with suppress(cupy.cuda.runtime.CUDARuntimeError):  # there is no GPU
            if device_index := cupy.cuda.runtime.getDevice():
                return partial(cupy.cuda.Device, device_index)
    return nullcontext


def _run_on_device(
    use_device: Callable[[], AbstractContextManager[object]], function: Callable[[], None]
) -> None:
    with use_device():
        function()
