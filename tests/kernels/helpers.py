import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from mlp_accel.backends.numba.arena import Arena, Matrix
from mlp_accel.backends.numba.matmul import Epilogue, plan_epilogue
from mlp_accel.kernels.cpu import loops
from mlp_accel.kernels.cpu.operation import _compile_variant

ROOT = Path(__file__).parents[2]


def start_python(code, directory=ROOT, **environment):
    return subprocess.Popen(
        [sys.executable, "-c", code],
        cwd=directory,
        env={**os.environ, "PYTHONPATH": str(directory), **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def get_output(process):
    stdout, stderr = process.communicate()
    assert process.returncode == 0, stderr
    return stdout.strip()


def run_python(code, directory=ROOT, **environment):
    return get_output(start_python(code, directory, **environment))


def store_matrix(arena, values, row_major):
    """Returns the matrix, whose padding is NaN, and a view of it."""
    matrix = arena.allocate_matrix(*values.shape, row_major)
    storage, address = arena.allocate((matrix.line_shape[0] + 16) * matrix.line_stride)
    storage[:] = np.nan
    strides = (4 * matrix.row_stride, 4 * matrix.column_stride)
    view = np.ndarray(values.shape, "float32", storage, 0, strides)
    view[...] = values
    return matrix.move_to(address), view


def evaluate_activation(name, x, line_length=None):
    """Returns the outputs, and whether the operation was compiled instead of loaded from disk."""
    arena, dtype, length = Arena(x.dtype.name), x.dtype.name, line_length or len(x)
    values, address = arena.allocate(len(x) + 16)
    values[: len(x)] = x
    matrix = Matrix(address, len(x) // length, length, length, 1, x.itemsize)
    calls = plan_epilogue(dtype, matrix, matrix, Epilogue("forward", name))
    loops.run_program(arena.store_program(calls), 0)
    operation = _compile_variant("apply_activation", dtype, "forward", name)
    return values[: len(x)], not operation.cache_hits
