"""Whole fits on one of our backends: creating the engines, shuffling, training and reading back."""

from dataclasses import replace

import numpy as np

from mlp_accel.backends.registry import select_backend
from mlp_accel.parallel.executors import fit_trainers
from mlp_accel.training.factory import create_trainer

from .inputs import TrainingFunction, WorkloadInputs


def prepare_training(inputs: WorkloadInputs, backend_name: str) -> TrainingFunction:
    backend, workload, initial = select_backend(backend_name), inputs.workload, inputs.parameters
    spec, config = workload.spec, replace(workload.config, shuffle=inputs.shuffle)
    data = backend.to_device(inputs.data)  # the peers' data is on the device beforehand too
    threads, workers = (inputs.threads, 1) if workload.model_count == 1 else (1, inputs.threads)

    def train() -> np.ndarray:
        trainers = [
            create_trainer(backend, spec, config, data, init=initial, seed=seed, threads=threads)
            for seed in range(workload.model_count)
        ]
        for error in filter(None, fit_trainers(trainers, workers)):
            raise error
        return np.stack([trainer.parameters for trainer in trainers])

    return train
