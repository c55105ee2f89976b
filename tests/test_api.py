"""The public names are typed and documented."""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import mlp_accel

ROOT = Path(__file__).parents[1]


def list_public_callables():
    for name in mlp_accel.__all__:
        exported = getattr(mlp_accel, name)
        if not (inspect.isclass(exported) and issubclass(exported, Exception)):
            yield name, exported
        for member_name, member in inspect.getmembers(exported, inspect.isroutine):
            is_own = (getattr(member, "__module__", None) or "").startswith("mlp_accel")
            if (
                is_own
                and callable(member)
                and not member_name.startswith("_")
                and "request" not in member_name
            ):
                yield f"{name}.{member_name}", member


PUBLIC_CALLABLES = dict(list_public_callables())


@pytest.mark.parametrize("name", mlp_accel.__all__)
def test_docstrings_describe_every_parameter(name):
    missing = {}
    for qualified_name, function in PUBLIC_CALLABLES.items():
        if qualified_name.partition(".")[0] == name:
            docstring = inspect.getdoc(function) or ""
            entries = re.findall(r"^\**(\w+(?:, \w+)*)(?: :.*)?\n {4}\S", docstring, re.MULTILINE)
            documented = {"self", *", ".join(entries).split(", ")}
            undocumented = inspect.signature(function).parameters.keys() - documented
            if undocumented or not docstring:
                missing[qualified_name] = sorted(undocumented)
    assert not missing


def test_api_reference_lists_every_name():
    reference = (ROOT / "docs/api.md").read_text("utf-8")
    assert [name for name in mlp_accel.__all__ if not re.search(rf"`{name}\b", reference)] == []


def test_environment_page_lists_every_variable():
    sources = [
        path for package in ("mlp_accel", "kernels") for path in (ROOT / package).rglob("*.py")
    ]
    used = {
        name for path in sources for name in re.findall(r"MLP_ACCEL_\w+", path.read_text("utf-8"))
    }
    page = (ROOT / "docs/environment.md").read_text("utf-8")
    assert used == set(re.findall(r"MLP_ACCEL_\w+", page))


def test_mypy_sees_real_types_and_rejects_unknown_names(tmp_path):
    lines = [f"reveal_type(mlp_accel.{name})" for name in mlp_accel.__all__]
    program = tmp_path / "program.py"
    program.write_text("\n".join(["import mlp_accel", *lines, "mlp_accel.Nope"]))
    command = [sys.executable, "-m", "mypy", program]
    output = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    revealed = re.findall(r'Revealed type is "(.*)"', output)
    assert len(revealed) == len(lines)
    assert [
        name for name, kind in zip(mlp_accel.__all__, revealed, strict=True) if kind == "Any"
    ] == []
    assert re.findall(r"error: (.*?)\s+\[", output) == ['Module has no attribute "Nope"']
