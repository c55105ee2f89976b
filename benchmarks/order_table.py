"""A table with every kind of column, and its scikit-learn baseline, for the calls and commands."""

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

ROW_COUNTS = [300, 20_000]
MEASUREMENT_COLUMNS = [f"measurement_{index}" for index in range(14)]
CATEGORY_COUNTS = {"channel": 4, "warehouse": 25, "product": 120}
MIN_SCORE = 0.7  # of accuracy or R²


def create_order_table(row_count: int, task: str = "classification") -> pd.DataFrame:
    """Numbers with missing values, an integer, a boolean, a date, categories, and a `label`."""
    random = np.random.default_rng(1)
    numbers = random.normal(size=(row_count, len(MEASUREMENT_COLUMNS))).round(3)
    signal = numbers[:, :2].sum(axis=1) + random.normal(0, 0.2, row_count)
    numbers[:, -4:][random.random((row_count, 4)) < 0.1] = np.nan
    table = pd.DataFrame(numbers, columns=MEASUREMENT_COLUMNS).assign(
        quantity=random.poisson(30, row_count),
        is_gift=random.random(row_count) < 0.2,
        released=np.datetime64("2020-01-01") + random.integers(1500, size=row_count),
    )
    for name, category_count in CATEGORY_COUNTS.items():
        table[name] = [f"{name}_{code}" for code in random.integers(category_count, size=row_count)]
    classes = np.array(["early", "late", "punctual"])[np.digitize(signal, [-0.6, 0.6])]
    return table.assign(label=classes if task == "classification" else signal.round(3))


def fit_pipeline(table: pd.DataFrame) -> Pipeline:
    """scikit-learn's default MLP. It ignores the date."""
    numeric_columns = [*MEASUREMENT_COLUMNS, "quantity", "is_gift"]
    encoder = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), numeric_columns),
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), list(CATEGORY_COUNTS)),
    )
    network_class: type[BaseEstimator] = MLPClassifier
    if table["label"].dtype.kind == "f":
        network_class = MLPRegressor
    network = network_class(early_stopping=len(table) > 1000, random_state=0)
    return make_pipeline(encoder, network).fit(table.drop(columns="label"), table["label"])
