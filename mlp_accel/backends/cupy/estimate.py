"""Estimate whether a GPU is faster for a job, without initializing one.

The constants are estimates for a mid-range GPU and fast cores. They favor the CPU, since an error
in that direction never pays the GPU's start-up time.
"""

from typing import TYPE_CHECKING

from mlp_accel.utils.threads import get_core_count

if TYPE_CHECKING:
    from mlp_accel.backends.registry import JobSize

STARTUP_SECONDS = 8.0  # importing CuPy, creating a context and compiling
MIN_SPEEDUP = 1.5
CORE_FLOPS = {"float32": 1.5e11, "float64": 7e10}
GPU_FLOPS = {"float32": 5e12, "float64": 2e11}  # most GPUs run float64 at 1/32 of the rate or less
# The latency of one layer in one step, which the models of a group share.
FUSED_LAYER_SECONDS = 4e-6
CUBLAS_LAYER_SECONDS = 20e-6


def is_gpu_faster(job_size: "JobSize") -> bool:
    spec, batch_size, step_count, model_count = job_size
    step_flops = spec.flops_per_row * batch_size * model_count
    cpu_seconds = step_count * step_flops / (CORE_FLOPS[spec.dtype] * get_core_count())
    is_fused = spec.dtype == "float32" and len(spec.dense_layers) == len(spec.all_layers)
    latency = len(spec.all_layers) * (FUSED_LAYER_SECONDS if is_fused else CUBLAS_LAYER_SECONDS)
    gpu_seconds = STARTUP_SECONDS + step_count * (latency + step_flops / GPU_FLOPS[spec.dtype])
    return MIN_SPEEDUP * gpu_seconds < cpu_seconds
