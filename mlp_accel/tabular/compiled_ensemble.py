"""The ensemble for the Numba backend. For one row, NumPy's calls would outlast the networks."""

import numpy as np

from mlp_accel.kernels.cpu.table_inference import average_outputs

from .ensemble import Ensemble


class CompiledEnsemble(Ensemble):
    def _predict_chunk(self, values: np.ndarray) -> np.ndarray:
        if not self._is_gaussian:
            inputs = self._encoder.encode(values)
            outputs = [predict(inputs) for predict in self._predictors]
            mean: np.ndarray = outputs[0]
            stacked = np.concatenate(outputs) if len(outputs) > 1 else mean.copy()
            if average_outputs(stacked, self._weights, mean):
                return mean
        return super()._predict_chunk(values)  # also reports an output that is not finite
