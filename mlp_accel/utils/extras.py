from importlib import import_module
from typing import Any

from mlp_accel.errors import MlpAccelError


def import_extra(module: str, extra: str) -> Any:
    """A module that only one of the package's extras installs."""
    try:
        return import_module(module)
    except ImportError:
        name = module.partition(".")[0]
        raise MlpAccelError(
            f"this needs {name}, of the `{extra}` extra; run `pip install {name}`"
        ) from None
