"""The scalar metrics of an evaluation report. `mlp-accel --help` imports this, so no NumPy."""

from mlp_accel.errors import InputError
from mlp_accel.utils.checks import check_choice

TWO_CLASS_METRICS = {
    "positive_precision": "precision of the positive class",
    "positive_recall": "recall of the positive class",
    "positive_f1": "F1 of the positive class",
    "average_precision": "average precision",
}
CLASSIFICATION_METRICS = {
    "accuracy": "accuracy",
    "precision": "mean precision",
    "recall": "mean recall",
    "f1": "mean F1",
    "roc_auc": "ROC AUC",
}
REGRESSION_METRICS = {"rmse": "RMSE", "mae": "MAE", "r2": "R²"}
# The key of each metric in a report, and its label for display.
METRICS = {**TWO_CLASS_METRICS, "loss": "loss", **CLASSIFICATION_METRICS, **REGRESSION_METRICS}
MINIMIZED_METRICS = ("loss", "rmse", "mae")


def check_metric(metric: str, task: str, class_count: int) -> None:
    """Raise `InputError` unless the report of such a target has `metric`."""
    check_choice("metric", metric, METRICS)
    names = ["loss", *(REGRESSION_METRICS if task == "regression" else CLASSIFICATION_METRICS)]
    names += TWO_CLASS_METRICS if class_count == 2 else ()
    if metric not in names:
        raise InputError(
            f'`metric="{metric}"` does not apply to this target; choose from {", ".join(names)}'
        )


def get_error_sign(metric: str) -> int:
    """The factor on `metric` that makes lower values better."""
    return 1 if metric in MINIMIZED_METRICS else -1
