"""`predict_proba` of a 30-50-50-3 network, beside ONNX Runtime."""

from functools import partial

import numpy as np
import pytest

import mlp_accel
from mlp_accel.bench.inputs import create_synthetic_data


def create_onnx_predictor(model, core_count):
    """The bare network, without the label and the dictionaries that converters add."""
    runtime, onnx = pytest.importorskip("onnxruntime"), pytest.importorskip("onnx")
    helper, nodes, constants, x = onnx.helper, [], [], "features"
    for layer, arrays in enumerate(zip(model.coefs_, model.intercepts_, strict=True)):
        names = [f"weights{layer}", f"bias{layer}"]
        constants += map(onnx.numpy_helper.from_array, arrays, names)
        nodes.append(helper.make_node("Gemm", [x, *names], [f"z{layer}"]))
        function = "Softmax" if layer == len(model.coefs_) - 1 else "Relu"
        nodes.append(helper.make_node(function, [f"z{layer}"], [x := f"a{layer}"]))
    ports = [
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [None, width])]
        for name, width in (("features", 30), (x, 3))
    ]
    graph = helper.make_graph(nodes, "mlp", *ports, constants)
    document = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 19)])
    options = runtime.SessionOptions()
    options.intra_op_num_threads = core_count
    session = runtime.InferenceSession(document.SerializeToString(), options)
    return lambda features: session.run(None, {"features": features})[0]


@pytest.mark.parametrize("name", ["mlp_accel", "onnxruntime"])
@pytest.mark.parametrize("row_count", [1, 100, 200_000])
def test_predict_proba(benchmark, pytestconfig, row_count, name):
    benchmark.group = f"predict_proba beside ONNX Runtime: {row_count:,} rows"
    data = create_synthetic_data(200_000, 30, 3)
    model = mlp_accel.MLPClassifier((50, 50), max_iter=5, random_state=0)
    model.fit(data.features[:1000], data.targets[:1000])
    peer, features = (
        create_onnx_predictor(model, pytestconfig.core_count),
        data.features[:row_count],
    )
    np.testing.assert_allclose(model.predict_proba(features), peer(features), atol=1e-5)
    benchmark(partial(model.predict_proba if name == "mlp_accel" else peer, features))
