"""A GPU emulator built on g++ and NumPy, which runs the backend's host code and kernels unchanged.

It models blocks, warps, barriers, shuffles, `mma.sync`, shared memory, streams and graphs. It does
not model timing, and its CuPy and cuBLAS follow the documentation of the real libraries.
"""

import sys
from contextlib import contextmanager

import pytest

from mlp_accel.backends import registry
from mlp_accel.backends.cupy import cublas, program

from .device import EmulatedDevice
from .fake_cublas import FakeCublas
from .fake_cupy import create_fake_cupy

__all__ = ["EmulatedDevice", "install_emulator"]


@contextmanager
def install_emulator(device):
    """Within this context, `import cupy` and `select_backend` find `device`."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "cupy", create_fake_cupy(device))
        patch.setattr(cublas, "load_library", lambda: FakeCublas(device))
        patch.setattr(program, "launch_overlapping", device.launch_overlapping)
        patch.setattr(registry, "_gpu_backends", {})
        yield
