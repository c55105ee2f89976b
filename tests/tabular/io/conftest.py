import numpy as np
import pytest

from mlp_accel.tabular.io.options import Dialect
from mlp_accel.tabular.io.schema_reader import SchemaReader


@pytest.fixture
def write_file(tmp_path):
    def write_file(content, name="table.csv", encoding="utf-8"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
        return path

    return write_file


@pytest.fixture
def read_values():
    """Reads a table with a dataset's schema through the general path, with the origins added."""

    def read_values(dataset, data, **dialect):
        batches = SchemaReader(dataset.schema, "float64").read_features(data, Dialect(**dialect))
        origins = [column.origin for column in dataset.schema.features]
        return np.concatenate([batch.values for batch in batches]) + origins

    return read_values
