"""JAX, with the whole loop in one jitted scan, under `vmap` for several models."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mlp_accel.bench.inputs import TrainingFunction, WorkloadInputs
from mlp_accel.bench.workloads import Workload
from mlp_accel.errors import BackendError
from mlp_accel.kernels.formulas import UPDATE_RULES

from . import MAX_GPU_ITERATIONS
from .jax_layers import ACTIVATION_FUNCTIONS, LOSS_FUNCTIONS, compute_logits

# By default XLA drives a scan from the host. These options put the loop in a CUDA graph.
GRAPH_OPTIONS = {
    # This replaces the default list, so it repeats its entries and adds WHILE.
    "xla_gpu_enable_command_buffer": (
        "CONDITIONAL,CUBLAS,CUBLASLT,CUDNN,CUSTOM_CALL,DYNAMIC_SLICE_FUSION,FUSION,WHILE"
    ),
    "xla_gpu_graph_min_graph_size": 1,
    "xla_gpu_command_buffer_unroll_loops": True,
}


def adapt_workload(workload: Workload, device: str, **options: Any) -> Workload:
    if workload.loss not in LOSS_FUNCTIONS or workload.activation not in ACTIVATION_FUNCTIONS:
        raise BackendError(f"the JAX baseline lacks {workload.activation} or {workload.loss}")
    if device == "cuda":
        return replace(workload, iterations=min(workload.iterations, MAX_GPU_ITERATIONS))
    return workload


def prepare_training(
    inputs: WorkloadInputs, unroll: int = 1, use_graph: bool = False
) -> TrainingFunction:
    workload, spec, targets = inputs.workload, inputs.workload.spec, inputs.data.targets
    try:
        device = jax.devices(inputs.device)[0]
    except RuntimeError as error:
        raise BackendError(f"JAX has no {inputs.device} device: {error}") from None
    if inputs.data.has_labels:
        targets = np.eye(spec.output_width, dtype=spec.dtype)[targets]
    scan, batch_indices = _create_scan(workload, unroll), inputs.draw_batch_indices()
    parameters = spec.split_parameters(inputs.parameters)
    if workload.model_count > 1:
        scan = jax.vmap(scan, in_axes=(0, None, None, 1))
        parameters = [np.repeat(array[None], workload.model_count, 0) for array in parameters]
    else:
        batch_indices = batch_indices[:, 0]

    jax.config.update("jax_enable_x64", spec.dtype == "float64")
    arguments = jax.device_put((parameters, inputs.data.features, targets, batch_indices), device)
    with jax.default_matmul_precision("highest" if workload.precision == "float32" else "default"):
        compiled = jax.jit(scan).lower(*arguments).compile(GRAPH_OPTIONS if use_graph else None)

    def train() -> np.ndarray:
        arrays = jax.device_get(compiled(*arguments)[0])
        return np.hstack([array.reshape(workload.model_count, -1) for array in arrays])

    return train


def _create_scan(workload: Workload, unroll: int) -> Callable[..., Any]:
    """`(parameters, features, targets, batch_indices) -> (parameters, losses)` for one model."""
    spec, optimizer = workload.spec, workload.optimizer
    rule = UPDATE_RULES[optimizer.rule]

    def compute_loss(parameters: Any, x: Any, targets: Any, step: Any) -> Any:
        logits = compute_logits(spec, parameters, x, step)
        return LOSS_FUNCTIONS[workload.loss](logits, targets).sum() / len(x)

    def train(parameters: Any, features: Any, targets: Any, batch_indices: Any) -> Any:
        def apply_step(state: Any, step_inputs: Any) -> Any:
            (values, moments), (indices, rate, step) = state, step_inputs
            batch = (each.at[indices].get(mode="promise_in_bounds") for each in (features, targets))
            loss, gradients = jax.value_and_grad(compute_loss)(values, *batch, step)
            updates = [
                rule.step(jnp, gradient, rate, *array_moments, *optimizer.constants)
                for gradient, array_moments in zip(gradients, moments, strict=True)
            ]
            values = [value + update[0] for value, update in zip(values, updates, strict=True)]
            return (values, [update[1:] for update in updates]), loss

        moments = [(jnp.zeros_like(array),) * optimizer.moment_count for array in parameters]
        steps = batch_indices, _compute_learning_rates(workload), jnp.arange(workload.iterations)
        state, losses = jax.lax.scan(apply_step, (parameters, moments), steps, unroll=unroll)
        return state[0], losses

    return train


def _compute_learning_rates(workload: Workload) -> np.ndarray:
    """The rate of each step, with Adam's bias correction."""
    steps, optimizer = np.arange(1, workload.iterations + 1), workload.optimizer
    rates = np.full(len(steps), workload.config.learning_rate)
    if optimizer.rule == "adam":
        rates *= np.sqrt(1 - optimizer.beta2**steps) / (1 - optimizer.beta1**steps)
    return rates.astype(workload.dtype)
