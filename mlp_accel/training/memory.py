"""An estimate of the memory of a fit. Exhausting memory kills the process instead of raising."""

import numpy as np

from mlp_accel.core.spec import NetworkSpec
from mlp_accel.errors import InputError
from mlp_accel.utils.memory import ALWAYS_FITS_BYTES, get_available_memory

from .config import TrainingConfig


def check_memory(
    spec: NetworkSpec,
    config: TrainingConfig,
    row_count: int,
    model_count: int = 1,
    table: bool = False,
) -> None:
    """Reject a fit that exceeds the available memory, before anything is allocated.

    With `table`, the estimate includes the features and targets.
    """
    # The engine's state, a copy of it, the gradient, the best parameters and temporaries.
    copy_count = 2 * (1 + config.optimizer.moment_count) + 4
    value_count = copy_count * spec.parameter_count
    value_count += 3 * config.get_batch_size(row_count) * sum(spec.widths[1:])
    value_count += 3 * table * row_count * (spec.input_width + spec.output_width)
    required = model_count * value_count * np.dtype(spec.dtype).itemsize
    if required > ALWAYS_FITS_BYTES and required > (available := get_available_memory()):
        raise InputError(
            f"a network of {spec.parameter_count:,} parameters needs about "
            f"{required / 2**30:,.1f} GiB of memory, but {available / 2**30:.1f} GiB is available; "
            "use smaller layers or batches"
        )
