"""A table that is split and encoded, from which the trainers of its networks are created."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from mlp_accel.backends.base import Backend
from mlp_accel.backends.registry import JobSize, select_backend
from mlp_accel.core.initializers import initialize_parameters
from mlp_accel.core.inputs import CategoryColumns
from mlp_accel.errors import BackendError, InputError
from mlp_accel.training.factory import create_trainer
from mlp_accel.training.memory import check_memory
from mlp_accel.training.sampler import EpochSampler
from mlp_accel.training.session import select_fallback
from mlp_accel.training.trainer import Trainer
from mlp_accel.utils.arrays import Array
from mlp_accel.utils.cache import SharedCache
from mlp_accel.utils.random import create_random_state, draw_seed

from .encoded_data import EncodedRows, TableEncoder
from .encoder import Encoder
from .encoding_fit import EncodingSettings, fit_encoding
from .ensemble import Ensemble, Member
from .io.dataset import Dataset
from .losses import choose_loss
from .options import Options
from .portfolio import PORTFOLIO, Variant
from .recipe import ProblemShape, Recipe, create_recipe
from .splits import RowStructure
from .training_rows import RowSubset, TrainingRows
from .weights import LossWeights

CATEGORY_UNITS = 4
# An embedding table has twice the units if its columns have this many levels on average, unless
# its total number of levels would make the model too large.
MIN_WIDE_TABLE_LEVELS, MAX_WIDE_TABLE_LEVELS = 16, 50_000
SEED_STRIDE = 0x9E3779B1  # between the seeds of variants
# Factors on the initial values of the tuned recipe, which starts close to a smooth, flat function.
INITIAL_TABLE_SCALE = 0.04
INITIAL_OUTPUT_SCALE = 0.3
_DEVICE_ATTRIBUTES = ("backend", "_table", "_holdout_table", "_training", "_holdout")


class TrainingContext(NamedTuple):
    """Where a fit runs, and what it shares with other fits of the same dataset."""

    structure: RowStructure
    backend_name: str | None = None
    threads: int | None = None
    cache: SharedCache | None = None  # of encodings and encoded rows
    fit_count: int = 1  # how many such fits run together, for `auto` to choose a backend by
    scheduler: Any = None  # a Dask client, or the address of its scheduler
    start_time: float | None = None  # the `time.time` from which `time_limit` counts

    @classmethod
    def from_dataset(
        cls, dataset: Dataset, backend_name: str | None = None, threads: int | None = None
    ) -> TrainingContext:
        return cls(RowStructure.from_dataset(dataset), backend_name, threads)


class TabularProblem:
    """Uses no row outside `rows` and `holdout`, and fits nothing to `holdout`.

    A pickled copy, as a Dask worker receives it, chooses its own backend and encodes its own rows.
    """

    def __init__(
        self,
        options: Options,
        context: TrainingContext,
        rows: RowSubset,
        holdout: RowSubset | None = None,
    ) -> None:
        self.dataset, self.options, self.context = rows.dataset, options, context
        self._cache = context.cache or SharedCache(4)
        self._smoothed_sources = SharedCache(4)
        random = create_random_state(options.seed)
        self.rows = TrainingRows.from_options(options, rows, context.structure, holdout, random)
        self._seeds = [draw_seed(random) for _ in range(options.networks_per_recipe)]

        training = self.rows.training
        self.loss, self.output_width = choose_loss(training, self.rows.holdout, options)
        self.weights = LossWeights(training, options.class_weight)
        settings = EncodingSettings(
            options.scaling, options.bins, options.embeddings, self.loss.name
        )
        self._key = settings, training.row_indices.tobytes()
        self.encoding = self._cache.get(self._key, partial(fit_encoding, training, settings))
        self.encoder = Encoder(self.encoding, options.dtype)
        self.recipe = self.create_recipe(PORTFOLIO[0])
        spec, config = self.recipe.spec, self.recipe.config
        check_memory(spec, config, self.rows.rows_per_network, options.networks_per_recipe)

    def __getstate__(self) -> dict[str, Any]:
        state = {key: value for key, value in vars(self).items() if key not in _DEVICE_ATTRIBUTES}
        return state | {"context": self.context._replace(scheduler=None, threads=1)}

    @cached_property
    def backend(self) -> Backend:
        config, row_count = self.recipe.config, self.rows.rows_per_network
        workload = JobSize(
            self.recipe.spec,
            config.get_batch_size(row_count),
            config.count_steps(row_count),
            self.options.networks_per_recipe * self.context.fit_count,
        )
        return select_backend(self.context.backend_name, workload)

    def create_recipe(self, variant: Variant) -> Recipe:
        encoder = self.encoder
        shape = ProblemShape(
            encoder.width,
            self.output_width,
            self.loss,
            self.rows.rows_per_network,
            self.rows.can_select_epoch(0, self.options),
            encoder.periodic_columns,
            encoder.quantile_columns,
            _create_category_columns(encoder, of_numbers=False),
            _create_category_columns(encoder, of_numbers=True),
        )
        return create_recipe(self.options, variant, shape)

    def create_trainer(self, recipe: Recipe, fold: int, row_limit: int | None = None) -> Trainer:
        """The trainer of the network that is validated on `fold`."""
        training, is_validation = self._training, self.rows.folds == fold
        smoothing = recipe.label_smoothing
        source = self._smoothed_sources.get(
            (smoothing, self.backend), partial(training.smooth_targets, smoothing, recipe.spec)
        )
        data = source.select(~is_validation).select(slice(row_limit))
        validation = None
        if is_validation.any():
            validation = training.source.select(is_validation).select(slice(row_limit))
        elif self.rows.model_count == 1 and self.rows.holdout:
            validation = self._holdout.source.select(slice(row_limit))
        config = recipe.config
        if not self.rows.can_select_epoch(fold, self.options):
            config = replace(config, stopping=None)
        # The networks of an ensemble run on one core each.
        threads = self.context.threads if self.rows.model_count == 1 else 1
        random = create_random_state(
            (self._seeds[fold] + recipe.variant.seed * SEED_STRIDE) % 2**32
        )
        initial = _initialize_network(recipe, random)
        sampler = None
        if not self.options.embeddings:  # the presets' published results depend on this row order
            sampler = EpochSampler(data.row_indices, random, self.backend, owns_random=True)
        arguments = recipe.spec, config, data, validation, initial, random, threads
        return create_trainer(self.backend, *arguments, sampler=sampler)

    def prepare_backend(self) -> None:
        """Encode the rows and run one step, so that compilation is not timed as training.

        If a GPU that `auto` chose fails here, the whole problem moves to the CPU.
        """
        config = replace(
            self.recipe.config, epochs=None, iterations=1, stopping=None, learning_rate=1e-30
        )
        batch_size = config.get_batch_size(self.rows.rows_per_network)  # it determines the kernels
        try:
            backend = (
                self.create_trainer(self.recipe._replace(config=config), 0, batch_size)
                .fit()
                .backend
            )
        except BackendError as error:
            backend = select_fallback(self.backend, error)
        if backend is not self.backend:
            for name in _DEVICE_ATTRIBUTES:
                vars(self).pop(name, None)
            self.backend = backend

    def encode_rows(self, rows: RowSubset) -> Array:
        """The network inputs, on the backend's device."""
        return self._get_table(rows).encode(rows.row_indices)

    def iterate_outputs(
        self, members: Sequence[Member], rows: RowSubset
    ) -> Iterator[tuple[RowSubset, np.ndarray]]:
        """Yield chunks of `rows` with the members' mean outputs."""
        ensemble = Ensemble(self.backend, members, self.encoder, self.context.threads)
        for start in range(0, rows.row_count, ensemble.max_chunk_rows):
            chunk = rows.select(slice(start, start + ensemble.max_chunk_rows))
            outputs = ensemble.run_members(self.encode_rows(chunk))
            mean = ensemble.average(self.backend.fetch_arrays(outputs))
            if not np.isfinite(mean).all():
                raise InputError("a prediction is not finite; scale the inputs")
            yield chunk, mean

    def predict_outputs(self, members: Sequence[Member], rows: RowSubset) -> np.ndarray:
        return np.concatenate([outputs for _, outputs in self.iterate_outputs(members, rows)])

    def _get_table(self, rows: RowSubset) -> TableEncoder:
        return self._table if rows.dataset is self.dataset else self._holdout_table

    def _create_table(self, dataset: Dataset) -> TableEncoder:
        encoder = self.encoder
        if self.backend.name == "numba":
            from .compiled_encoder import CompiledEncoder  # imports Numba

            encoder = CompiledEncoder(self.encoding, encoder.dtype)
        return TableEncoder(self.backend, encoder, dataset)

    def _encode(self, rows: RowSubset) -> EncodedRows:
        targets, weights = self.encoding.transform_targets(rows.labels), self.weights.compute(rows)
        table = self._get_table(rows)
        return EncodedRows.from_rows(table, rows.row_indices, targets, weights, self.recipe.spec)

    @cached_property
    def _table(self) -> TableEncoder:
        key = "table", self._key, self.options.dtype, self.backend
        return self._cache.get(key, partial(self._create_table, self.dataset))

    @cached_property
    def _holdout_table(self) -> TableEncoder:
        assert self.rows.holdout
        return self._create_table(self.rows.holdout.dataset)

    @cached_property
    def _training(self) -> EncodedRows:
        key = self._table, self.loss, repr(self.options.class_weight)
        return self._cache.get(key, partial(self._encode, self.rows.training))

    @cached_property
    def _holdout(self) -> EncodedRows:
        assert self.rows.holdout
        return self._encode(self.rows.holdout)


def _create_category_columns(encoder: Encoder, of_numbers: bool) -> CategoryColumns | None:
    level_counts = {
        layout.start: layout.record.slot_count + 1
        for layout in encoder.category_layouts
        if layout.record.is_embedded and bool(layout.levels) == of_numbers
    }
    if not level_counts:
        return None
    total = sum(level_counts.values())
    is_wide = MIN_WIDE_TABLE_LEVELS * len(level_counts) <= total <= MAX_WIDE_TABLE_LEVELS
    units = CATEGORY_UNITS * (2 if is_wide else 1)
    return CategoryColumns(tuple(level_counts), units, tuple(level_counts.values()))


def _initialize_network(recipe: Recipe, random: np.random.RandomState) -> np.ndarray:
    spec = recipe.spec
    parameters = initialize_parameters(spec, recipe.options.init, random)
    if recipe.options.is_tuned:
        rate_scales = recipe.config.optimizer.learning_rate_scales
        for info, rate_scale in zip(spec.input_parameters, rate_scales, strict=False):
            scale = INITIAL_TABLE_SCALE if info.kind == "table" else 1.0
            info.view(parameters)[...] *= scale if rate_scale else 0.0
        spec.layers[-1].parameters[0].view(parameters)[...] *= INITIAL_OUTPUT_SCALE
    return parameters
