"""The registry of everything that can run a workload. Each module is imported on first use.

A module defines `prepare_training(inputs, **options)`, which compiles and returns a
`TrainingFunction`. It may define `adapt_workload(workload, device, **options)`, which returns the
nearest workload that it supports. Both raise `BackendError` for a workload that cannot run.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

from mlp_accel.backends.registry import BACKENDS
from mlp_accel.errors import BackendError

if TYPE_CHECKING:
    from .inputs import TrainingFunction, WorkloadInputs
    from .workloads import Workload


class Implementation(NamedTuple):
    module: str
    options: dict[str, Any]


IMPLEMENTATIONS = {
    **{name: Implementation("backend_fit", {"backend_name": name}) for name in BACKENDS},
    "estimator": Implementation("estimator_fit", {"library": "mlp_accel"}),
    "jax": Implementation("peers.jax_scan", {}),
    "jax-unrolled": Implementation("peers.jax_scan", {"unroll": 10}),
    "jax-graph": Implementation("peers.jax_scan", {"use_graph": True}),
    "jax-graph-unrolled": Implementation("peers.jax_scan", {"use_graph": True, "unroll": 10}),
    "torch": Implementation("peers.torch_loop", {}),
    "torch-graph": Implementation("peers.torch_loop", {"use_graph": True}),
    "torch-compile": Implementation("peers.torch_loop", {"use_graph": True, "compile_loss": True}),
    "sklearn": Implementation("estimator_fit", {"library": "sklearn.neural_network"}),
}
PEERS = tuple(name for name in IMPLEMENTATIONS if name not in (*BACKENDS, "estimator"))
DEFAULT_PEERS = {
    "cpu": ("jax", "torch", "sklearn"),
    "cuda": tuple(name for name in PEERS if name not in ("torch", "sklearn")),
}


def adapt_workload(name: str, workload: Workload, device: str) -> Workload:
    adapt = getattr(_import_implementation(name), "adapt_workload", None)
    return adapt(workload, device, **IMPLEMENTATIONS[name].options) if adapt else workload


def prepare_training(name: str, inputs: WorkloadInputs) -> TrainingFunction:
    return _import_implementation(name).prepare_training(inputs, **IMPLEMENTATIONS[name].options)


def _import_implementation(name: str) -> Any:
    try:
        return import_module(f".{IMPLEMENTATIONS[name].module}", __package__)
    except ModuleNotFoundError as error:
        raise BackendError(f"{error.name} is not installed; it is in the `bench` extra") from None
