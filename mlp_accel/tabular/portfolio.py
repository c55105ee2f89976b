"""The settings that differ between the networks of an ensemble, and the space of a search."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from numpy.random import RandomState


@dataclass(frozen=True)
class Variant:
    """An option that the user gives overrides the field of the same meaning."""

    learning_rate: float = 0.016
    dropout: float = 0.05
    group_lasso: float = 0.02  # as in `Optimizer`
    label_smoothing: float = 0.0
    input_dropout: float = 0.0
    embeds_quantiles: bool = True  # or else the scaled values, in the periodic embedding
    embeds_codes: bool = True  # whether numeric columns that look like codes use their tables
    frequency_scale: float = 0.4
    # Factors on the learning rate, for the first dense layer and for the embeddings.
    first_layer_rate: float = 1.0
    frequency_rate: float = 2.5
    projection_rate: float = 1.0
    table_rate: float = 0.5
    total_decay: float = 3.0  # the weight decay times the learning rate, summed over all steps
    width: int = 96
    depth: int = 2
    length: float = 1.0  # a factor on the default number of epochs
    seed: int = 0


# The first is used when nothing is selected. Those of equal depth share GPU launches.
PORTFOLIO = (
    Variant(),
    # For a smooth target with little noise.
    Variant(0.012, 0.0, 0.003, 0.0, embeds_quantiles=False, frequency_scale=0.15,
            first_layer_rate=2.0, projection_rate=0.5, depth=3, length=1.2, seed=1),
    # For a target with thresholds.
    Variant(0.024, 0.1, 0.04, 0.03, embeds_codes=False, frequency_scale=1.0, projection_rate=1.5,
            length=0.7, seed=2),
    # For a noisy target that depends on few columns.
    Variant(0.008, 0.2, 0.14, 0.05, input_dropout=0.12, embeds_codes=False, frequency_scale=0.8,
            first_layer_rate=2.0, projection_rate=1.5, table_rate=1.5, length=0.5, seed=3),
    # For a target with thresholds and little noise.
    Variant(0.016, 0.0, 0.04, 0.03, embeds_quantiles=False, frequency_scale=1.0,
            frequency_rate=1.0, projection_rate=1.5, total_decay=2.0, length=0.9, seed=4),
    # Embeddings that change slowly, for correlated columns and for rare categories.
    Variant(0.016, 0.06, 0.02, 0.0, embeds_quantiles=False, frequency_scale=0.1, frequency_rate=0.3,
            projection_rate=0.2, table_rate=0.15, depth=3, seed=5),
)  # fmt: skip


def draw_variant(parent: Variant, seed: int, random: RandomState) -> Variant:
    """A random neighbor of `parent`."""

    def perturb(value: float, factor: float, maximum: float = math.inf) -> float:
        return min(float(f"{value * factor ** random.uniform(-1, 1):.2g}"), maximum)

    def switch[T](value: T, *alternatives: T) -> T:
        return alternatives[random.randint(len(alternatives))] if random.rand() < 0.3 else value

    return replace(
        parent,
        learning_rate=perturb(parent.learning_rate, 1.8, 0.04),
        dropout=perturb(switch(parent.dropout, 0.0, 0.05, 0.15, 0.3), 1.5, 0.45),
        group_lasso=perturb(switch(parent.group_lasso, 0.0, 0.02, 0.06), 1.8, 0.25),
        label_smoothing=switch(parent.label_smoothing, 0.0, 0.03, 0.1),
        input_dropout=switch(parent.input_dropout, 0.0, 0.0, 0.05, 0.15),
        embeds_quantiles=switch(parent.embeds_quantiles, False, True),
        embeds_codes=switch(parent.embeds_codes, False, True),
        frequency_scale=perturb(parent.frequency_scale, 2.5, 2.0),
        first_layer_rate=perturb(parent.first_layer_rate, 1.5, 4.0),
        frequency_rate=perturb(parent.frequency_rate, 2.0, 8.0),
        projection_rate=perturb(parent.projection_rate, 2.0, 3.0),
        table_rate=perturb(parent.table_rate, 3.0, 3.0),
        total_decay=perturb(parent.total_decay, 2.0, 10.0),
        width=switch(parent.width, 64, 96, 192),
        depth=switch(parent.depth, 2, 3),
        length=perturb(switch(parent.length, 1.0, 2.0, 3.0), 1.5, 4.0),
        seed=seed,
    )
