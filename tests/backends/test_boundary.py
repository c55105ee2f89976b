"""Input is validated before it reaches a kernel."""

import numpy as np
import pytest
import scipy.sparse

from mlp_accel.core.blocks import DenseBlock
from mlp_accel.core.data import Data
from mlp_accel.core.inputs import CategoryColumns, EmbeddingInput
from mlp_accel.core.loss import LossSpec
from mlp_accel.core.spec import NetworkSpec
from mlp_accel.errors import InputError

X, LABELS = np.arange(6.0).reshape(3, 2), np.array([0, 2, 1])


def create_out_of_bounds_matrix():
    matrix = scipy.sparse.csr_array(X)
    matrix.indices[-1] = 2
    return matrix


def create_out_of_bounds_empty_matrix():
    matrix = scipy.sparse.csr_array(X.shape)
    matrix.indptr[1] = 10**9
    return matrix


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"features": X[:, :1]}, "takes 2 columns"),
        ({"features": X[0]}, "rows by columns"),
        ({"features": X[:0]}, "no rows"),
        ({"features": X * 1e300}, "too large for float32"),
        ({"features": np.where(X == 3, np.nan, X)}, "NaN"),
        ({"features": [["a", "b"]] * 3}, "must be numbers"),
        ({"features": [[1, 2], [3], [4, 5]]}, "must be numbers"),
        ({"features": X * 1j}, "complex"),
        ({"features": create_out_of_bounds_matrix()}, "corrupt"),
        ({"features": create_out_of_bounds_empty_matrix()}, "corrupt"),
        ({"features": np.ma.masked_equal(X, 3)}, "masked"),
        ({"features": np.full((3, 2), np.datetime64("NaT", "D"))}, "dates"),
        ({"sample_weights": [1e-39] * 3}, "nearer 1"),
        ({"targets": LABELS[:2]}, "3 rows have 2 targets"),
        ({"targets": LABELS + 1}, "from 0 to 2"),
        ({"targets": LABELS / 2}, "integers"),
        ({"targets": np.ones((3, 3))}, "sum to 1"),
        ({"targets": np.eye(3) * 2, "loss": "sigmoid"}, "between 0 and 1"),
        ({"targets": -np.eye(3), "loss": "poisson"}, ">= 0"),
        ({"targets": np.eye(3), "loss": "gamma"}, "> 0"),
        ({"loss": "squared_error"}, "3 outputs"),
        ({"sample_weights": [1, 1]}, "give one each"),
        ({"sample_weights": [1, -1, 1]}, ">= 0"),
    ],
)
def test_bad_data_is_refused(change, message):
    valid = {"features": X, "targets": LABELS, "loss": "softmax"}
    with pytest.raises(InputError, match=message):
        Data.from_arrays(**valid | change, input_width=2, output_width=3, dtype="float32")


def test_a_predictor_follows_edits_and_checks_its_input(backend):
    predict = backend.create_predictor(
        NetworkSpec.from_widths((2, 1), [], "squared_error", dtype="float64")
    )
    weights, biases = [np.array([[1.0], [2.0]])], [np.array([0.5])]
    assert predict(weights + biases, X).ravel().tolist() == [2.5, 8.5, 14.5]
    weights[0][1] = 0
    assert predict(weights + biases, np.asfortranarray(X)).ravel().tolist() == [0.5, 2.5, 4.5]
    biases[0] = [1]
    assert predict(weights + biases, X[::2]).ravel().tolist() == [1, 5]
    with pytest.raises(InputError, match="shapes"):
        predict([np.ones((3, 1)), *biases], X)
    with pytest.raises(InputError, match="infinity"):
        predict(weights + biases, np.where(X == 5, np.inf, X))


@pytest.mark.parametrize("code", [-1, 3, 0.5, 1e9])
def test_a_predictor_refuses_invalid_category_codes(backend, code):
    stage = EmbeddingInput(2, (CategoryColumns((1,), 2, (3,)),))
    spec = NetworkSpec(stage, (DenseBlock(1),), LossSpec("squared_error"))
    parameters = spec.split_parameters(np.ones(spec.parameter_count, "float32"))
    predict = backend.create_predictor(spec)
    assert predict(parameters, np.float32([[5, 2]])).tolist() == [[8]]
    with pytest.raises(InputError, match="column 1 must hold integer codes from 0 to 2"):
        predict(parameters, np.float32([[5, 2], [5, code]]))
