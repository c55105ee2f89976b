"""The forward pass and losses of a `NetworkSpec`, written as a JAX user would."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from mlp_accel.core.blocks import (
    ActivationBlock,
    DenseBlock,
    NormalizationBlock,
    PReLUBlock,
    ResidualBlock,
)
from mlp_accel.core.inputs import CategoryColumns, EmbeddingInput
from mlp_accel.core.spec import LayerInfo, NetworkSpec
from mlp_accel.errors import BackendError

_NAMESAKES = (
    "identity",
    "sigmoid",
    "relu",
    "leaky_relu",
    "selu",
    "elu",
    "softplus",
    "silu",
    "mish",
)
ACTIVATION_FUNCTIONS: dict[str, Callable[[Any], Any]] = {
    **{name: getattr(jax.nn, name) for name in _NAMESAKES},
    "tanh": jnp.tanh,
    "sine": jnp.sin,
    "gelu": partial(jax.nn.gelu, approximate=False),
    "gelu_tanh": partial(jax.nn.gelu, approximate=True),
}


def _compute_huber_loss(z: Any, target: Any) -> Any:
    error = jnp.abs(z - target)
    return jnp.where(error < 1, 0.5 * error**2, error - 0.5)


LOSS_FUNCTIONS: dict[str, Callable[[Any, Any], Any]] = {
    "softmax": lambda z, target: -target * jax.nn.log_softmax(z),
    "sigmoid": lambda z, target: jax.nn.softplus(z) - z * target,
    "squared_error": lambda z, target: 0.5 * (z - target) ** 2,
    "poisson": lambda z, target: jnp.exp(z) - z * target,
    "huber": _compute_huber_loss,
    "absolute_error": lambda z, target: jnp.abs(z - target),
}


def compute_logits(spec: NetworkSpec, parameters: Sequence[Any], x: Any, step: Any) -> Any:
    arrays = iter(parameters)

    def apply_layers(layers: Sequence[LayerInfo], x: Any) -> Any:
        for layer in layers:
            values = [next(arrays) for _ in layer.parameters]
            match layer.block:
                case DenseBlock(activation=name, dropout=rate):
                    if rate:
                        key = jax.random.fold_in(jax.random.key(layer.layer_index), step)
                        is_kept = jax.random.bernoulli(key, 1 - rate, x.shape)
                        x = jnp.where(is_kept, x / (1 - rate), 0)
                    x = ACTIVATION_FUNCTIONS[name](_apply_affine(spec, x, *values))
                case ActivationBlock(activation=name):
                    x = ACTIVATION_FUNCTIONS[name](x)
                case PReLUBlock():
                    x = jax.nn.leaky_relu(x, values[0])
                case NormalizationBlock() as block:
                    x = _normalize(block, x, values)
                case ResidualBlock():
                    x = x + apply_layers(layer.children, x)
                case block:
                    raise BackendError(f"the JAX baseline lacks {type(block).__name__}")
        return x

    if isinstance(spec.input, EmbeddingInput):
        x = _embed(spec.input, x, arrays)
    return apply_layers(spec.layers, x)


def _apply_affine(spec: NetworkSpec, x: Any, weights: Any, biases: Any) -> Any:
    if spec.precision.matmul_dtype == "bfloat16":
        x, weights = x.astype(jnp.bfloat16), weights.astype(jnp.bfloat16)
    return jnp.matmul(x, weights, preferred_element_type=spec.dtype) + biases


def _normalize(block: NormalizationBlock, x: Any, values: Sequence[Any]) -> Any:
    """Batch normalization's running statistics are not updated, which favours the baseline."""
    if block.kind == "rms":
        return x * jax.lax.rsqrt((x * x).mean(1, keepdims=True) + block.epsilon) * values[0]
    axis = 0 if block.kind == "batch" else 1
    x = x - x.mean(axis, keepdims=True)
    inverse_deviation = jax.lax.rsqrt((x * x).mean(axis, keepdims=True) + block.epsilon)
    return x * inverse_deviation * values[0] + values[1]


def _embed(stage: EmbeddingInput, x: Any, arrays: Iterator[Any]) -> Any:
    outputs = [x[:, jnp.array(stage.numeric_columns, int)]]
    for embedding in stage.embeddings:
        columns = x[:, jnp.array(embedding.columns)]
        if isinstance(embedding, CategoryColumns):
            values = next(arrays)[columns.astype(int) + jnp.array(embedding.row_offsets)]
        else:
            frequencies, phases, weights, biases = (next(arrays) for _ in range(4))
            cosines = jnp.cos(2 * jnp.pi * frequencies * columns[..., None] + phases)
            values = jnp.einsum("bcf,cfu->bcu", cosines, weights) + biases
        outputs.append(values.reshape(len(x), -1))
    return jnp.hstack(outputs)
