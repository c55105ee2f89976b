"""The fraction of a search's time during which it holds the GIL, which limits its scaling.

Run `python -m benchmarks.gil_share`. It is a sampling profile of the whole `MLPSearchCV.fit` on one
thread, without the refit: a timer's signal handler records whether the GIL is held.
"""

import ctypes
import signal
import warnings
from collections.abc import Callable
from time import perf_counter

import numba
import numpy as np
from sklearn.exceptions import ConvergenceWarning

from benchmarks.test_search import prepare_search

REPEAT_COUNT = 5
SAMPLE_SECONDS = 0.0005


class GilSampler:
    def __init__(self) -> None:
        self._counts = np.zeros(2, np.int64)  # of samples without the GIL, and with it
        holds_gil = ctypes.CFUNCTYPE(ctypes.c_int)(("PyGILState_Check", ctypes.pythonapi))
        count_address = self._counts.ctypes.data

        @numba.extending.intrinsic
        def get_counts(context):  # type: ignore[no-untyped-def]
            pointer = numba.types.CPointer(numba.int64)
            return pointer(), lambda context, *_: context.get_constant(
                numba.uintp, count_address
            ).inttoptr(context.get_value_type(pointer))

        # A Python handler would run only once the GIL is held again.
        @numba.cfunc("void(intc)")
        def record_sample(signal_number: int) -> None:
            get_counts()[holds_gil()] += 1

        self._handler = record_sample
        ctypes.CDLL(None).signal(signal.SIGALRM, self._handler.ctypes)

    def measure(self, function: Callable[[], object]) -> tuple[float, float]:
        """Return the seconds that `function` takes, and the fraction of them under the GIL."""
        self._counts[:], start_time = 0, perf_counter()
        signal.setitimer(signal.ITIMER_REAL, SAMPLE_SECONDS, SAMPLE_SECONDS)
        function()
        signal.setitimer(signal.ITIMER_REAL, 0)
        return perf_counter() - start_time, self._counts[1] / self._counts.sum()


def main() -> None:
    warnings.simplefilter("ignore", ConvergenceWarning)
    sampler = GilSampler()
    for n_iter_no_change in (150, 10):
        run = prepare_search(
            "mlp_accel", 1, max_iter=150, n_iter_no_change=n_iter_no_change, backend="numba"
        )
        run.func.__self__.set_params(refit=False)  # type: ignore[attr-defined]
        search = run()  # loads the kernels
        fit_count = len(search.cv_results_["params"]) * search.n_splits_
        seconds, fraction = np.median([sampler.measure(run) for _ in range(REPEAT_COUNT)], axis=0)
        microseconds = 1e6 * seconds / fit_count
        print(
            f"n_iter_no_change={n_iter_no_change}: {microseconds:.0f} us a fit, "
            f"{microseconds * fraction:.0f} us under the GIL ({fraction:.1%})"
        )


if __name__ == "__main__":
    main()
