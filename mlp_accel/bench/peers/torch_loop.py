"""PyTorch with its fused optimizers: eager, in a CUDA graph, or with a compiled loss as well."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from mlp_accel.bench.inputs import TrainingFunction, WorkloadInputs
from mlp_accel.bench.workloads import Workload
from mlp_accel.errors import BackendError
from mlp_accel.utils.integers import ceil_div
from mlp_accel.utils.threads import get_thread_limit

from . import MAX_GPU_ITERATIONS

GRAPH_STEPS = 10
ACTIVATION_FUNCTIONS = {"identity": lambda z: z} | {
    name: getattr(functional, name)
    for name in ("sigmoid", "tanh", "relu", "leaky_relu", "selu", "gelu", "silu")
}
# Unreduced, because the built-in reduction of cross_entropy uses one CUDA block for all rows.
LOSS_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "softmax": partial(functional.cross_entropy, reduction="none"),
    "sigmoid": partial(functional.binary_cross_entropy_with_logits, reduction="none"),
    "squared_error": lambda z, target: functional.mse_loss(z, target, reduction="none") / 2,
    "poisson": partial(functional.poisson_nll_loss, reduction="none"),
}


def adapt_workload(
    workload: Workload, device: str, use_graph: bool = False, compile_loss: bool = False
) -> Workload:
    if workload.loss not in LOSS_FUNCTIONS or workload.activation not in ACTIVATION_FUNCTIONS:
        raise BackendError(f"the PyTorch baseline lacks {workload.activation} or {workload.loss}")
    if not workload.spec.is_dense_chain:
        raise BackendError("the PyTorch baseline supports only dense layers")
    if device == "cuda" and not torch.cuda.is_available():
        raise BackendError("PyTorch has no cuda device")
    iterations = workload.iterations
    if device == "cuda":
        iterations = min(iterations, MAX_GPU_ITERATIONS)
    if use_graph:
        iterations = ceil_div(iterations, GRAPH_STEPS) * GRAPH_STEPS
    return replace(workload, iterations=iterations)


def prepare_training(
    inputs: WorkloadInputs, use_graph: bool = False, compile_loss: bool = False
) -> TrainingFunction:
    workload, device, model_count = inputs.workload, inputs.device, inputs.workload.model_count
    torch.set_num_threads(get_thread_limit(inputs.threads))
    torch.set_float32_matmul_precision("highest" if workload.precision == "float32" else "high")
    initial = [
        torch.tensor(x, device=device) for x in workload.spec.split_parameters(inputs.parameters)
    ]
    if model_count > 1:
        initial = [array.repeat(model_count, 1, 1) for array in initial]
    parameters = [array.clone().requires_grad_() for array in initial]
    optimizer = _create_optimizer(workload, parameters, use_graph and device == "cuda")
    compute_loss = _create_loss(inputs)
    if compile_loss:
        torch.compiler.reset()  # or each workload counts towards the limit on recompilations
        compute_loss = torch.compile(compute_loss, dynamic=False)
    batch_indices = torch.tensor(inputs.draw_batch_indices(), device=device).flatten(1).long()

    def apply_steps(batches: Any) -> None:
        for indices in batches:
            optimizer.zero_grad(set_to_none=True)
            compute_loss(indices, *parameters).backward()
            optimizer.step()

    run_steps: Callable[[Any], None] = apply_steps
    if use_graph:
        run_steps = _capture_steps(apply_steps, batch_indices[:GRAPH_STEPS].clone())

    def train() -> np.ndarray:
        with torch.no_grad():
            for parameter, array in zip(parameters, initial, strict=True):
                parameter.copy_(array)
            for state in optimizer.state.values():
                for array in filter(torch.is_tensor, state.values()):
                    array.zero_()
        run_steps(batch_indices)
        flat = torch.hstack([array.detach().reshape(model_count, -1) for array in parameters])
        return np.asarray(flat.cpu())

    return train


def _create_loss(inputs: WorkloadInputs) -> Callable[..., Any]:
    """`(row_indices, *parameters)` to the sum over the models of their mean losses."""
    workload, spec, device = inputs.workload, inputs.workload.spec, inputs.device
    features = torch.tensor(inputs.data.features, device=device)
    targets = torch.tensor(inputs.data.targets, device=device)
    if inputs.data.has_labels:
        targets = targets.long()
        if workload.loss == "sigmoid":
            targets = functional.one_hot(targets, spec.output_width).to(features.dtype)
    model_count, batch_size = workload.model_count, workload.batch_size
    use_bfloat16, loss_function = workload.precision == "bfloat16", LOSS_FUNCTIONS[workload.loss]
    add_product = torch.baddbmm if model_count > 1 else torch.addmm
    activation, dropout = ACTIVATION_FUNCTIONS[workload.activation], workload.dropout

    def compute_loss(indices: Any, *parameters: Any) -> Any:
        x = features.index_select(0, indices)
        if model_count > 1:
            x = x.unflatten(0, (model_count, batch_size))
        with torch.autocast(device, torch.bfloat16, enabled=use_bfloat16, cache_enabled=False):
            for index in range(0, len(parameters), 2):
                x = activation(x) if index else x
                x = functional.dropout(x, dropout) if index and dropout else x
                x = add_product(parameters[index + 1], x, parameters[index])
        logits = x.flatten(0, -2).to(features.dtype)
        return loss_function(logits, targets.index_select(0, indices)).sum() / batch_size

    return compute_loss


def _capture_steps(apply_steps: Callable[[Any], None], current: Any) -> Callable[[Any], None]:
    """Replays `GRAPH_STEPS` steps at a time from the buffer `current`; eagerly on a CPU."""
    replay: Callable[[], None] = partial(apply_steps, current)
    if current.is_cuda:
        # The optimizer's state must exist before the capture, created off the default stream.
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            replay()
        torch.cuda.synchronize()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            replay()
        replay = graph.replay
    else:
        replay()

    def run_steps(batches: Any) -> None:
        for group in batches.split(GRAPH_STEPS):
            current.copy_(group)
            replay()

    # A graph does not keep alive the features and targets, which `apply_steps` refers to.
    vars(run_steps)["captured"] = apply_steps
    return run_steps


def _create_optimizer(workload: Workload, parameters: list[Any], capturable: bool) -> Any:
    optimizer, rate = workload.optimizer, workload.config.learning_rate
    if optimizer.rule == "adam":
        betas = optimizer.beta1, optimizer.beta2
        return torch.optim.Adam(
            parameters, rate, betas, optimizer.epsilon, fused=True, capturable=capturable
        )
    if optimizer.rule == "rmsprop":
        return torch.optim.RMSprop(
            parameters, rate, optimizer.rho, optimizer.epsilon, capturable=capturable
        )
    return torch.optim.SGD(
        parameters, rate, optimizer.momentum, nesterov=optimizer.rule == "nesterov", fused=True
    )
