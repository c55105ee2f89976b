"""The child process of test_sanitizers.py. Its arguments are SANITIZER, DIRECTORY and JSON.

The JSON lists variants, each a smoke test case with settings of the device. A fork runs each
variant, and this process prints its exit status.
"""

import json
import os
import sys
import traceback
from pathlib import Path

from benchmarks.gpu.smoke_test import CASES
from mlp_accel.backends import registry
from mlp_accel.backends.cupy import cublas_strategy, strategies
from tests.cuda.emulator import EmulatedDevice, install_emulator


def run_variant(sanitizer, cache_directory, case, **settings):
    device = EmulatedDevice(Path(cache_directory), sanitizer=sanitizer, **settings)
    with install_emulator(device):
        CASES[case](registry.select_backend("cupy"))


def main(sanitizer, cache_directory, variants):
    strategies.verify_strategy = lambda *arguments: None  # the cases compare with NumPy themselves
    cublas_strategy.MAX_GEMM_BATCH_COUNT = 3
    for variant in json.loads(variants):
        if child_pid := os.fork():
            print(os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1]), flush=True)
            continue
        try:
            run_variant(sanitizer, cache_directory, **variant)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
