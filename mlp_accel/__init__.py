"""Fast training of multilayer perceptrons on NumPy, Numba or CuPy."""

import os
import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

# Git without symbolic links checks `kernels` out as a text file, and the package is one level up.
if os.path.isfile(os.path.join(__path__[0], "kernels")):  # noqa: PTH113, PTH118 (pathlib is slow)
    __path__.append(os.path.dirname(__path__[0]))  # noqa: PTH120

# Names are imported on first use, so that the command line starts without NumPy or scikit-learn.
_EXPORTS = {
    "core.optimizer": "Optimizer",
    "errors": "BackendError DivergenceError InputError MlpAccelError",
    "estimators": "MLPClassifier MLPRegressor MLPSearchCV",
    "estimators.tabular": "TabularClassifier TabularRegressor",
    "nn.activations": "ELU GELU SELU Activation Identity LeakyReLU Mish PReLU ReLU Sigmoid SiLU"
    " Sine Softmax Softplus Tanh",
    "nn.affine": "Affine",
    "nn.base": "Layer Residual",
    "nn.dropout": "Dropout",
    "nn.embedding": "Embedding PeriodicEmbedding",
    "nn.losses": "AbsoluteError BinaryCrossEntropy CrossEntropy GammaLoss GaussianLoss "
    "HuberLoss Loss NamedLoss PoissonLoss QuantileLoss SigmoidCrossEntropy "
    "SoftmaxCrossEntropy SquaredError",
    "nn.network": "Network",
    "nn.normalization": "BatchNorm LayerNorm RMSNorm",
    "nn.registry": "register_activation register_loss",
    "tabular.model": "Model load",
    "tabular.train": "train",
    "training.config": "Stopping",
    "training.history": "History",
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names.split()}


def _import_name(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_MODULES[name]}", __name__), name)


if TYPE_CHECKING:  # the same names, for type checkers and editors
    from .core.optimizer import Optimizer as Optimizer
    from .errors import BackendError as BackendError
    from .errors import DivergenceError as DivergenceError
    from .errors import InputError as InputError
    from .errors import MlpAccelError as MlpAccelError
    from .estimators import MLPClassifier as MLPClassifier
    from .estimators import MLPRegressor as MLPRegressor
    from .estimators import MLPSearchCV as MLPSearchCV
    from .estimators.tabular import TabularClassifier as TabularClassifier
    from .estimators.tabular import TabularRegressor as TabularRegressor
    from .nn.activations import ELU as ELU
    from .nn.activations import GELU as GELU
    from .nn.activations import SELU as SELU
    from .nn.activations import Activation as Activation
    from .nn.activations import Identity as Identity
    from .nn.activations import LeakyReLU as LeakyReLU
    from .nn.activations import Mish as Mish
    from .nn.activations import PReLU as PReLU
    from .nn.activations import ReLU as ReLU
    from .nn.activations import Sigmoid as Sigmoid
    from .nn.activations import SiLU as SiLU
    from .nn.activations import Sine as Sine
    from .nn.activations import Softmax as Softmax
    from .nn.activations import Softplus as Softplus
    from .nn.activations import Tanh as Tanh
    from .nn.affine import Affine as Affine
    from .nn.base import Layer as Layer
    from .nn.base import Residual as Residual
    from .nn.dropout import Dropout as Dropout
    from .nn.embedding import Embedding as Embedding
    from .nn.embedding import PeriodicEmbedding as PeriodicEmbedding
    from .nn.losses import AbsoluteError as AbsoluteError
    from .nn.losses import BinaryCrossEntropy as BinaryCrossEntropy
    from .nn.losses import CrossEntropy as CrossEntropy
    from .nn.losses import GammaLoss as GammaLoss
    from .nn.losses import GaussianLoss as GaussianLoss
    from .nn.losses import HuberLoss as HuberLoss
    from .nn.losses import Loss as Loss
    from .nn.losses import NamedLoss as NamedLoss
    from .nn.losses import PoissonLoss as PoissonLoss
    from .nn.losses import QuantileLoss as QuantileLoss
    from .nn.losses import SigmoidCrossEntropy as SigmoidCrossEntropy
    from .nn.losses import SoftmaxCrossEntropy as SoftmaxCrossEntropy
    from .nn.losses import SquaredError as SquaredError
    from .nn.network import Network as Network
    from .nn.normalization import BatchNorm as BatchNorm
    from .nn.normalization import LayerNorm as LayerNorm
    from .nn.normalization import RMSNorm as RMSNorm
    from .nn.registry import register_activation as register_activation
    from .nn.registry import register_loss as register_loss
    from .tabular.model import Model as Model
    from .tabular.model import load as load
    from .tabular.train import train as train
    from .training.config import Stopping as Stopping
    from .training.history import History as History
else:
    __all__ = list(_MODULES)
    __getattr__ = _import_name

    def __dir__():
        return [*__all__, "__version__"]


class _ReleasedModuleFinder:
    """Pickles of earlier releases name modules that have been removed.

    It is last on `sys.meta_path`, so it sees only the imports that would otherwise fail.
    """

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if not name.startswith("mlp_accel."):
            return None
        from .serialization.migrations import find_released_module

        return find_released_module(name, _import_name)


sys.meta_path.append(_ReleasedModuleFinder())
