"""A checked and lowered list of layers, which stays valid until the user edits one of them."""

from collections.abc import Sequence
from typing import Any

from mlp_accel.backends.base import Backend, Predictor
from mlp_accel.backends.numpy import run_forward
from mlp_accel.core.data import as_features, check_features
from mlp_accel.core.precision import Precision
from mlp_accel.core.spec import NetworkSpec
from mlp_accel.errors import BackendError, InputError
from mlp_accel.utils.arrays import Array, is_sparse, to_host

from .affine import Affine
from .lowering import LayerStack, infer_input_width, infer_output_width
from .validation import check_layers


class LoweredNetwork:
    """Lowering takes ten times as long as predicting a few rows, so a `Network` keeps the result.

    `features` gives the input width if the layers do not. `spec` is None if the layers must run
    eagerly, and `fusion_error` is then the reason.
    """

    def __init__(self, layers: Sequence[Any], dtype: str, precision: str, features: Any) -> None:
        check_layers(layers)
        body, self._dtype = layers[:-1], dtype
        self._accepts_sparse = type(body[0]) is Affine
        self.spec: NetworkSpec | None = None
        self.fusion_error: BackendError | None = None
        self._input_width, output_width = infer_input_width(body), infer_output_width(body)
        has_widths = None not in (self._input_width, output_width)
        if not has_widths:
            features = self.convert_features(features)
            self._input_width = features.shape[1]
        if output_width is None:
            output_width = int(run_forward(body, to_host(features[:1])).shape[1])
        self.stack = LayerStack.from_layers(layers, output_width)
        self.precision = Precision.from_names(dtype, precision)
        try:
            self.spec = self.stack.lower(self._input_width or 0, self.precision)
        except BackendError as error:
            self.fusion_error = error.with_traceback(None)
        self._predictors: dict[tuple[Backend, int | None], Predictor] = {}
        # A user's own layer may keep its settings anywhere, so its edits cannot be detected.
        is_reusable = has_widths and self.spec is not None
        self._fingerprint = is_reusable and (dtype, precision, _create_fingerprint(layers))

    def matches(self, layers: Sequence[Any], dtype: str, precision: str) -> bool:
        """Whether lowering these arguments again would give the same result."""
        fingerprint = self._fingerprint
        return bool(fingerprint) and fingerprint == (dtype, precision, _create_fingerprint(layers))

    def convert_features(self, features: Any) -> Array:
        """Return validated rows, which are on the host if the layers run eagerly."""
        if is_sparse(features) and not self._accepts_sparse:
            raise InputError("sparse features require an Affine layer first; make them dense")
        features = as_features(features, self._input_width, self._dtype)
        if self.spec:
            check_features(self.spec, features)
        return to_host(features) if self.fusion_error else features

    def get_predictor(self, backend: Backend, threads: int | None) -> Predictor:
        assert self.spec is not None
        if (backend, threads) not in self._predictors:
            self._predictors[backend, threads] = backend.create_predictor(self.spec, threads)
        return self._predictors[backend, threads]


def _create_fingerprint(layers: Sequence[Any]) -> list[object]:
    """The layers and their public attributes, with only the shape and type of each parameter.

    An object follows its `id`, so that comparing two fingerprints never calls its `__eq__`.
    """
    items: list[object] = []
    for layer in layers:
        items += id(layer), layer, type(layer)
        for name, value in getattr(layer, "__dict__", {}).items():
            if name in ("params", "statistics"):
                items.append(
                    [(getattr(x, "shape", None), getattr(x, "dtype", None)) for x in value]
                )
            elif name == "layers":
                items.append(_create_fingerprint(value))
            elif name[0] != "_" and name != "grads":
                # A sequence that can be edited in place is compared by its content.
                content = repr(list(value)) if hasattr(value, "__setitem__") else None
                items += name, id(value), value, content
    return items
