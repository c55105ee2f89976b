"""The keys under which a `NetworkSpec` is stored: one entry for each record type."""

from collections.abc import Collection
from typing import Any

from mlp_accel.core import blocks, inputs
from mlp_accel.core.precision import Precision
from mlp_accel.core.spec import LossSpec, NetworkSpec
from mlp_accel.kernels.formulas import ACTIVATIONS, LOSSES

from .codecs import (
    BOOLEAN,
    FLOAT,
    INTEGER,
    STRING,
    Codec,
    UnsupportedModelError,
    record_of,
    tuple_of,
    union_of,
)


def _formula_name_of(kind: str, registry: Collection[str]) -> Codec:
    """A file holds no code, so a user's formula must be registered before the file is loaded."""

    def decode(value: Any) -> str:
        name: str = STRING.decode(value)
        if name not in registry:
            raise UnsupportedModelError(
                f"the model uses the {kind} {name!r}, which is not registered; call "
                f"mlp_accel.register_{kind} before loading it"
            )
        return name

    return Codec(str, decode)


_ACTIVATION = _formula_name_of("activation", ACTIVATIONS)
_EMBEDDING_FIELDS = {"columns": tuple_of(INTEGER), "units": INTEGER}
_EMBEDDING = union_of(
    {
        "category": (
            inputs.CategoryColumns,
            {**_EMBEDDING_FIELDS, "level_counts": tuple_of(INTEGER)},
        ),
        "periodic": (
            inputs.PeriodicColumns,
            {**_EMBEDDING_FIELDS, "frequency_count": INTEGER, "frequency_scale": FLOAT},
        ),
    }
)
_INPUT = union_of(
    {
        "dense": (inputs.DenseInput, {"width": INTEGER}),
        "embedding": (
            inputs.EmbeddingInput,
            {"width": INTEGER, "embeddings": tuple_of(_EMBEDDING)},
        ),
    }
)
_NESTED_BLOCK = Codec(lambda block: _BLOCK.encode(block), lambda value: _BLOCK.decode(value))
_BLOCK: Codec = union_of(
    {
        "dense": (
            blocks.DenseBlock,
            {"units": INTEGER, "activation": _ACTIVATION, "dropout": FLOAT},
        ),
        "activation": (blocks.ActivationBlock, {"activation": _ACTIVATION}),
        "dropout": (blocks.DropoutBlock, {"rate": FLOAT}),
        "prelu": (blocks.PReLUBlock, {"is_shared": BOOLEAN}),
        "normalization": (
            blocks.NormalizationBlock,
            {"kind": STRING, "epsilon": FLOAT, "momentum": FLOAT},
        ),
        "residual": (blocks.ResidualBlock, {"blocks": tuple_of(_NESTED_BLOCK)}),
    }
)
_LOSS = record_of(
    LossSpec, {"name": _formula_name_of("loss", LOSSES), "constants": tuple_of(FLOAT)}
)
SPEC = record_of(
    NetworkSpec,
    {
        "input": _INPUT,
        "blocks": tuple_of(_BLOCK),
        "loss": _LOSS,
        "precision": record_of(Precision, {"parameter_dtype": STRING, "matmul_dtype": STRING}),
    },
)
