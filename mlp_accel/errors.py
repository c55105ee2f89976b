"""The exceptions whose messages are written for users.

A message names a keyword argument in backticks, as in "`learning_rate` must be > 0" or
"pass `task="regression"`". The command line rewrites those as its flags.
"""


class MlpAccelError(Exception):
    """Base class of the library's errors. The message names the cause and the remedy."""

    __module__ = "mlp_accel"


class InputError(MlpAccelError, ValueError):
    """Data, an argument or a file is invalid."""

    __module__ = "mlp_accel"


class BackendError(MlpAccelError, RuntimeError):
    """The requested backend is unavailable, or cannot run the network."""

    __module__ = "mlp_accel"


class DivergenceError(MlpAccelError, ValueError):
    """Training produced a non-finite or exploding loss, or non-finite parameters."""

    __module__ = "mlp_accel"
