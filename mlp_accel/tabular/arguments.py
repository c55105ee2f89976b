"""The settings that `train`, the estimators and the command line share, grouped and checked."""

import logging
from dataclasses import dataclass, field
from numbers import Real
from time import time
from typing import Any, Self

from mlp_accel.core.loss import CLASSIFICATION_LOSSES
from mlp_accel.utils.checks import check_keywords
from mlp_accel.utils.settings import get_flags

from .io.dataset import Dataset
from .io.dataset_reader import read_dataset, read_validation_dataset
from .io.options import Dialect, Roles
from .io.schema import FEATURE_KINDS
from .model import Model
from .options import Options
from .problem import TrainingContext
from .runner import ProgressCallback
from .splits import describe_split
from .trainer import TabularTrainer

SETTING_GROUPS = Roles, Options, Dialect
MAX_LISTED_COLUMNS = 10
EXCLUSION_REASONS = {"text": "free text", "weight": "sample weights", "group": "group key"}

logger = logging.getLogger("mlp_accel")


@dataclass(frozen=True)
class TrainArguments:
    roles: Roles
    options: Options
    dialect: Dialect
    validation_table: Any = None
    start_time: float = field(
        default_factory=lambda: time()
    )  # `time_limit` includes reading the table

    @classmethod
    def from_settings(cls, preset: str | None = None, **settings: Any) -> Self:
        """A setting that is None takes its default."""
        check_keywords(settings, [name for group in SETTING_GROUPS for name in get_flags(group)])
        settings = {name: value for name, value in settings.items() if value is not None}
        is_table = not isinstance(settings.get("validation", 0), Real)
        validation_table = settings.pop("validation") if is_table else None
        roles, training, dialect = (
            {name: settings[name] for name in get_flags(group) if name in settings}
            for group in SETTING_GROUPS
        )
        if roles.get("task") == "regression" and preset and "loss" not in training:
            training["loss"] = "squared_error"
        options = Options.from_settings(preset, **training)
        if "loss" in training:
            is_classification = options.loss_name in CLASSIFICATION_LOSSES
            roles.setdefault("task", "classification" if is_classification else "regression")
        if options.label_smoothing or options.class_weight:
            roles.setdefault("task", "classification")
        return cls(Roles(**roles), options, Dialect(**dialect), validation_table)

    def read_dataset(self, data: Any, y: Any = None) -> Dataset:
        return read_dataset(data, self.roles, self.dialect, self.options.dtype, y)

    def create_trainer(
        self, dataset: Dataset, backend: str | None, threads: int | None, scheduler: Any = None
    ) -> TabularTrainer:
        validation = self.validation_table
        if validation is not None:
            validation = read_validation_dataset(dataset, validation, self.dialect)
        context = TrainingContext.from_dataset(dataset, backend, threads)
        context = context._replace(scheduler=scheduler, start_time=self.start_time)
        return TabularTrainer(dataset, self.options, context, validation=validation)

    def fit_model(
        self,
        dataset: Dataset,
        backend: str | None,
        threads: int | None,
        on_progress: ProgressCallback | None = None,
        scheduler: Any = None,
    ) -> Model:
        """Train, and log what was left out and how the rows were split."""
        for notice in self.list_exclusions(dataset):
            logger.warning("%s", notice)
        trainer = self.create_trainer(dataset, backend, threads, scheduler)
        if self.options.validation != 0:
            is_requested = self.roles.split is not None or self.roles.group is not None
            is_inferred = trainer.split["method"] in ("group", "time") and not is_requested
            level = logging.WARNING if is_inferred else logging.INFO
            logger.log(level, "%s", describe_split(trainer.split))
        return trainer.fit(on_progress)

    def list_exclusions(self, dataset: Dataset) -> list[str]:
        """Sentences about the rows and columns that were left out without being asked for."""
        requested_kinds = {"target", "ignored", *FEATURE_KINDS}
        requested_kinds |= {kind for kind in ("group", "weight") if getattr(self.roles, kind)}
        columns = {
            f"{column.name!r} ({EXCLUSION_REASONS.get(column.kind, column.kind)})": column.kind
            for column in dataset.schema.columns
            if column.kind not in requested_kinds
        }
        notices = list(dataset.notes)
        if dataset.unlabelled_count:
            notices.append(f"Left out {dataset.unlabelled_count:,} row(s) with no label.")
        if columns:
            listed = ", ".join(list(columns)[:MAX_LISTED_COLUMNS])
            ellipsis = ", ..." * (len(columns) > MAX_LISTED_COLUMNS)
            notices.append(
                f"Left out {len(columns):,} column(s): {listed}{ellipsis}. "
                "To use one as a feature, name it in `numeric` or `categorical`."
                + " To weight the rows, pass `weight`."
                * ("weight" in columns.values())
            )
        return notices
