import numpy as np
import polars as pl
import pytest

import mlp_accel


@pytest.fixture(scope="session")
def people():
    """A column of every kind. `plan` and `spend` follow from age, town and the day of the week."""
    random, rows = np.random.RandomState(0), 400
    age, days = random.uniform(18, 80, rows), random.randint(0, 700, rows)
    town = random.choice(["Ayr", "Bath", "Cork"], rows)
    score = (age - 50) / 10 + 2 * (town == "Bath") + (days % 7 < 2)
    return pl.DataFrame(
        {
            "id": np.arange(rows),
            "age": age,
            "town": town,
            "joined": np.datetime64("2022-01-01") + days,
            "height": np.where(random.rand(rows) < 0.1, np.nan, random.normal(170, 9, rows)),
            "pet": [[None, "cat", f"dog {i % 45}"][i % 7 % 3] for i in range(rows)],
            "plan": np.array(["basic", "plus", "top"])[np.digitize(score, [0, 2])],
            "spend": 50_000 + 4000 * score,
        }
    )


@pytest.fixture(scope="session")
def classifier(people):
    return mlp_accel.train(people.drop("spend"), layers=(32,), epochs=40)


@pytest.fixture(scope="session")
def regressor(people):
    return mlp_accel.train(people.drop("plan"), layers=(32,), epochs=40)
