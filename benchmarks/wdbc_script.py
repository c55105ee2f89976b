"""The wdbc recipe as people write it with pandas and scikit-learn: `wdbc_script.py CSV MODEL`."""

import json
import sys

import joblib
import pandas as pd
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler

table = pd.read_csv(sys.argv[1], header=None)
X, X_validation, y, y_validation = train_test_split(
    table.iloc[:, 2:], table[1], test_size=100, random_state=0
)
network = MLPClassifier(
    (50, 50),
    "logistic",
    solver="sgd",
    momentum=0,
    alpha=0,
    learning_rate_init=0.02,  # its one output moves half as far as the recipe's two
    batch_size=100,
    max_iter=3000,  # of five batches
    n_iter_no_change=3000,
    random_state=0,
)
model = make_pipeline(MinMaxScaler(), network).fit(X, y)
joblib.dump(model, sys.argv[2])
print(json.dumps({"validation": {"accuracy": model.score(X_validation, y_validation)}}))
