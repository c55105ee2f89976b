"""Compile the kernels with NVRTC, and check the host's assumptions about them."""

import ctypes
import re
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlp_accel.backends.cupy import batch_plan, fused_strategy, jobs, layout
from mlp_accel.backends.cupy.fused_strategy import FusedGroup, select_tile_sizes
from mlp_accel.backends.cupy.group import GroupKey
from mlp_accel.backends.cupy.model import ModelStructure
from mlp_accel.backends.cupy.program import RecordTypes, launch_overlapping
from mlp_accel.core.spec import NetworkSpec
from mlp_accel.kernels.cuda.emitter import FormulaSet
from mlp_accel.kernels.cuda.source import SourceOptions, get_source
from tests.cuda.conftest import BUILT_IN_FORMULAS
from tests.cuda.emulator.device import SHARED_BYTES


def create_fused_options(activations, loss, matmul_dtype="float32", has_embedding=False):
    formulas = FormulaSet(("identity", *activations), (loss,))
    return SourceOptions("fused", "float32", formulas, matmul_dtype, has_embedding)


# Widths and batch sizes are run-time values, so these programs stand for all shapes.
PROGRAMS = [
    (90, create_fused_options(["mish"], "softmax", has_embedding=True)),
    (90, create_fused_options(["relu"], "softmax", "bfloat16")),
    (80, create_fused_options(["sigmoid"], "softmax")),
    (86, create_fused_options(["gelu", "sine"], "gaussian", "tf32")),
    (120, create_fused_options(["silu"], "quantile", has_embedding=True)),
    (75, SourceOptions("layers", "float32", BUILT_IN_FORMULAS)),
    (90, SourceOptions("layers", "float64", FormulaSet(("identity", "tanh"), ("softmax",)))),
    (75, SourceOptions("steps", "float64")),
    (120, SourceOptions("steps", "float32")),
]


@pytest.mark.parametrize(("capability", "options"), PROGRAMS)
def test_kernels_compile_without_spills(nvrtc, capability, options):
    source = get_source(options)
    record_types = RecordTypes(source)
    size_checks = "".join(
        f"static_assert(sizeof({name}) == {record_types.get_dtype(name).itemsize});\n"
        for name in source.records
    )
    _, log = nvrtc.compile_source(f"sm_{capability}", source.text + size_checks)
    usage = dict(re.findall(r"Function properties for (\w+)\n\D*(.*)", log))
    expected = "0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads"
    assert {name: usage[name] for name in source.kernels} == dict.fromkeys(source.kernels, expected)
    assert "warning" not in log
    assert "smem" not in log  # static shared memory would reduce what the tiles may use


def test_host_constants_equal_those_of_the_source():
    source = get_source(SourceOptions("fused"))
    expected = {
        "CHUNK_SIZE": layout.CHUNK_SIZE,
        "TILE_WIDTH": layout.TILE_WIDTH,
        "WARP_SIZE": batch_plan.WARP_SIZE,
        "BLOCK_WARPS": batch_plan.BLOCK_WARPS,
        "SUM_COUNT": jobs.SUM_COUNT,
        "FUSED_LAYER_CAPACITY": fused_strategy.MAX_LAYERS + 1,
        "MAX_GRAPH_STEPS": FusedGroup.max_graph_steps,
        **{f"KIND_{kind.upper()}": index for index, kind in enumerate(layout.KINDS)},
    }
    assert {name: source.constants[name] for name in expected} == expected
    assert RecordTypes(source).get_dtype("RowInfo").itemsize == 4 * fused_strategy.ROW_INFO_SIZE


@pytest.mark.parametrize("capability", [80, 86, 90, 120])
@given(
    widths=st.lists(st.integers(1, 512), min_size=2, max_size=12),
    batch_size=st.integers(1, 20_000),
    model_count=st.integers(1, 200),
)
def test_networks_up_to_512_wide_fit_in_shared_memory(capability, widths, batch_size, model_count):
    device = SimpleNamespace(
        compute_capability=capability,
        shared_bytes=SHARED_BYTES[capability],
        multiprocessor_count=80,
    )
    spec = NetworkSpec.from_widths(widths, "relu", "sigmoid")
    key = GroupKey(ModelStructure(spec, "adam", False, False, ""), batch_size, False, False, 0)
    assert FusedGroup.find_unsupported_feature(device, key) is None
    sizes = select_tile_sizes(device, spec, batch_size, model_count)
    assert sizes.shared_bytes <= SHARED_BYTES[capability]


def test_overlapping_launch_passes_its_configuration_to_the_driver(nvrtc, monkeypatch):
    from cuda.bindings import driver

    calls = []

    def record_launch(config, function, parameters, extra):
        addresses = (ctypes.c_void_p * 2).from_address(parameters)
        (attribute,) = config.attrs
        calls.append(
            (
                (config.gridDimX, config.gridDimY, config.gridDimZ, config.blockDimX),
                (config.sharedMemBytes, int(config.hStream), int(function)),
                attribute.value.programmaticStreamSerializationAllowed,
                [ctypes.string_at(address, 4) for address in addresses],
            )
        )
        return (driver.CUresult.CUDA_SUCCESS,)

    monkeypatch.setattr(driver, "cuLaunchKernelEx", record_launch)
    kernel, stream = SimpleNamespace(kernel=SimpleNamespace(ptr=2**40)), SimpleNamespace(ptr=2**41)
    arguments = np.int32(7), np.frombuffer(b"abcd", "V4")
    launch_overlapping(kernel, (3, 5), 128, arguments, 1024, stream)
    assert calls == [((3, 5, 1, 128), (1024, 2**41, 2**40), 1, [b"\7\0\0\0", b"abcd"])]
