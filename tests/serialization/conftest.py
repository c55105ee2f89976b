"""Small trained models with a column of every kind."""

import numpy as np
import polars as pl
import pytest

import mlp_accel

SETTINGS = {"layers": (8,), "epochs": 5, "models": 2, "backend": "numpy"}


@pytest.fixture(scope="session")
def customers():
    random, row_count = np.random.RandomState(0), 300
    age, town = random.uniform(18, 80, row_count), random.choice(["Ayr", "Bath", "Cork"], row_count)
    score = (age - 50) / 10 + 2 * (town == "Bath")
    height = random.normal(170, 9, row_count)
    return pl.DataFrame(
        {
            "age": age,
            "town": town,
            "joined": np.datetime64("2022-01-01") + random.randint(0, 700, row_count),
            "height": np.where(random.rand(row_count) < 0.1, np.nan, height),
            "pet": [[None, "cat", f"dog {i % 45}"][i % 7 % 3] for i in range(row_count)],
            "plan": np.array(["basic", "plus", "top"])[np.digitize(score, [0, 2])],
            "spend": 50_000 + 4000 * score,
        }
    )


@pytest.fixture(scope="session")
def classifier(customers):
    return mlp_accel.train(customers.drop("spend"), target="plan", **SETTINGS)


@pytest.fixture(scope="session")
def regressor(customers):
    return mlp_accel.train(customers.drop("plan"), target="spend", **SETTINGS)
