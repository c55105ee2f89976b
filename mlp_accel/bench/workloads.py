"""The training jobs that are timed. The command line's help imports this, so it needs no NumPy."""

import random
from dataclasses import dataclass, field, replace

from mlp_accel.core.inputs import CategoryColumns, EmbeddingInput, PeriodicColumns
from mlp_accel.core.optimizer import Optimizer
from mlp_accel.core.spec import NetworkSpec
from mlp_accel.errors import InputError
from mlp_accel.training.config import TrainingConfig

MAX_EMBEDDED_COLUMNS, EMBEDDING_WIDTH, CATEGORY_COUNT = 16, 4, 1000


@dataclass(frozen=True)
class Workload:
    """`model_count` fits of one network on a synthetic table of `batch_count` batches."""

    widths: tuple[int, ...]
    batch_size: int = 100
    activation: str = "relu"
    optimizer: Optimizer = field(default_factory=Optimizer)
    batch_count: int = 20
    iterations: int = 15_000
    loss: str = "softmax"
    dropout: float = 0.0
    dtype: str = "float32"
    precision: str = "float32"
    model_count: int = 1
    normalization: str | None = None
    residual: bool = False
    embedding: str | None = None  # "category" or "periodic", of the `embedded_columns`

    @property
    def spec(self) -> NetworkSpec:
        spec = NetworkSpec.from_widths(
            self.widths,
            self.activation,
            self.loss,
            self.dropout,
            self.dtype,
            self.precision,
            self.normalization,
            self.residual,
        )
        if not (columns := self.embedded_columns):
            return spec
        embedding = (
            CategoryColumns(columns, EMBEDDING_WIDTH, (CATEGORY_COUNT,) * len(columns))
            if self.embedding == "category"
            else PeriodicColumns(columns, EMBEDDING_WIDTH)
        )
        return replace(spec, input=EmbeddingInput(self.widths[0], (embedding,)))

    @property
    def embedded_columns(self) -> tuple[int, ...]:
        return tuple(range(min(self.widths[0], MAX_EMBEDDED_COLUMNS))) if self.embedding else ()

    @property
    def config(self) -> TrainingConfig:
        rate = 0.01 if self.optimizer.rule == "sgd" and self.spec.is_classifier else 0.0003
        return TrainingConfig(
            iterations=self.iterations,
            batch_size=self.batch_size,
            optimizer=self.optimizer,
            # Momentum multiplies the effective rate, which can make a wide network diverge.
            learning_rate=rate * (1 - self.optimizer.momentum),
        )

    @property
    def row_count(self) -> int:
        return self.batch_count * self.batch_size

    @property
    def flops_per_iteration(self) -> int:
        return self.model_count * self.batch_size * self.spec.flops_per_row

    def __str__(self) -> str:
        shape = "-".join(map(str, self.widths))
        parts = [
            f"{self.model_count} x ({shape})" if self.model_count > 1 else shape,
            f"batch {self.batch_size}",
            f"{self.embedding} embedding" if self.embedding else "",
            "residual" * self.residual,
            f"{self.normalization} norm" if self.normalization else "",
            self.activation,
            self.loss,
            self.optimizer.rule,
            f"dropout {self.dropout:g}" if self.dropout else "",
            self.spec.precision.matmul_dtype,
        ]
        return ", ".join(filter(None, parts))


CPU_WORKLOADS = {
    "wdbc": Workload((30, 50, 50, 2), 100, "sigmoid", Optimizer("sgd"), batch_count=5),
    "tiny": Workload((13, 16, 3), 32, "sigmoid", Optimizer("sgd"), batch_count=5),
    "default": Workload((54, 100, 7), 200, batch_count=50),
    "mnist": Workload((784, 256, 128, 10), 128, batch_count=50, iterations=1500),
    "wide": Workload((512, 1024, 1024, 10), 512, batch_count=10, iterations=60),
}
_ENSEMBLE = Workload((200, 192, 128, 128, 2), 256, batch_count=40, iterations=4000)
GPU_WORKLOADS = {
    "gpu-wdbc": CPU_WORKLOADS["wdbc"],
    "gpu-ensemble-x5": replace(_ENSEMBLE, model_count=5),
    "gpu-wdbc-x132": replace(CPU_WORKLOADS["wdbc"], model_count=132),
    "gpu-ensemble-x32": replace(_ENSEMBLE, model_count=32, iterations=2000),
    "gpu-mnist": replace(CPU_WORKLOADS["mnist"], iterations=5000),
    "gpu-large-batch": Workload((64, 128, 128, 128, 10), 16_384, batch_count=10, iterations=1000),
    "gpu-wide": replace(CPU_WORKLOADS["wide"], batch_size=1024, iterations=1000),
}
RESIDUAL_WORKLOADS = {
    f"residual-{width}": Workload(
        (30, *[width] * 4, 3),
        128,
        "gelu",
        iterations=iterations,
        normalization="layer",
        residual=True,
    )
    for width, iterations in ((32, 5000), (64, 2500), (256, 400))
}
WORKLOADS = CPU_WORKLOADS | RESIDUAL_WORKLOADS | GPU_WORKLOADS
WORKLOAD_GROUPS = {"all": CPU_WORKLOADS, "residual": RESIDUAL_WORKLOADS, "gpu": GPU_WORKLOADS}


def resolve_workloads(name: str) -> dict[str, Workload]:
    """The workloads for a group, a name, `random-SEED`, or widths such as `54-100-7`."""
    if name in WORKLOAD_GROUPS:
        return WORKLOAD_GROUPS[name]
    if name in WORKLOADS:
        return {name: WORKLOADS[name]}
    first, *rest = name.split("-")
    if rest and all(part.isdecimal() for part in rest):
        if first == "random" and len(rest) == 1:
            return {name: draw_random_workload(int(rest[0]))}
        if first.isdecimal():
            widths = tuple(map(int, (first, *rest)))
            return {name: Workload(widths, loss="softmax" if widths[-1] > 1 else "sigmoid")}
    raise InputError(
        f"unknown workload {name!r}; give {', '.join([*WORKLOADS, *WORKLOAD_GROUPS])}, "
        "random-SEED, or widths such as 54-100-7"
    )


def draw_random_workload(seed: int) -> Workload:
    """A random network and optimizer, with enough iterations for a few tenths of a second."""
    generator = random.Random(seed)

    def draw_log_uniform(minimum: int, maximum: int) -> int:
        return round(minimum * (maximum / minimum) ** generator.random())

    depth = generator.choice([1, 1, 2, 2, 3, 8])
    hidden_widths = [draw_log_uniform(4, 40 if depth == 8 else 600) for _ in range(depth)]
    loss = generator.choice(["softmax", "sigmoid", "squared_error", "poisson"])
    batch_size = draw_log_uniform(1, 4000)
    output_width = draw_log_uniform(2, 400) if loss == "softmax" else draw_log_uniform(1, 30)
    optimizers = [("sgd", 0.0), ("sgd", 0.9), ("adam", 0.0), ("adam", 0.0), ("rmsprop", 0.0)]
    workload = Workload(
        widths=(draw_log_uniform(2, 3000), *hidden_widths, output_width),
        batch_size=batch_size,
        activation=generator.choice(["sigmoid", "tanh", "relu", "leaky_relu", "selu"]),
        optimizer=_create_optimizer(*generator.choice(optimizers), generator.random() < 0.5),
        batch_count=max(1, draw_log_uniform(500, 5000) // batch_size),
        loss=loss,
        dropout=generator.choice([0.0, 0.0, 0.0, 0.2]),
        dtype=generator.choice(["float32", "float32", "float64"]),
    )
    if generator.random() < 0.4:
        workload = _draw_layers(workload, generator)
    cost = workload.flops_per_iteration + 100 * workload.spec.parameter_count
    return replace(workload, iterations=max(20, min(15_000, 20 * 10**9 // cost)))


def _draw_layers(workload: Workload, generator: random.Random) -> Workload:
    """Add smooth activations, normalization, residual blocks, embeddings and robust losses."""
    input_width, *hidden_widths, output_width = workload.widths
    if residual := len(hidden_widths) > 1 and generator.random() < 0.7:
        hidden_widths = hidden_widths[:1] * len(hidden_widths)
    activations = ["gelu", "gelu_tanh", "silu", "mish", "elu", "softplus", "sine"]
    normalizations = [None, "layer", "layer", "rms", "batch" if workload.batch_size > 8 else None]
    # A step updates only the table rows that it reads, which equals JAX's update only for SGD.
    embeddings = [None, "category" if workload.optimizer.rule == "sgd" else None, "periodic"]
    robust_loss = generator.choice(["huber", "absolute_error"])
    return replace(
        workload,
        widths=(input_width, *hidden_widths, output_width),
        activation=generator.choice(activations),
        normalization=generator.choice(normalizations),
        residual=residual,
        embedding=generator.choice(embeddings),
        loss=robust_loss if workload.loss == "squared_error" else workload.loss,
    )


def _create_optimizer(name: str, momentum: float, nesterov: bool) -> Optimizer:
    return Optimizer(name, momentum, nesterov=nesterov and momentum > 0)
