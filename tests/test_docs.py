"""The examples in the docs run as they are written, and the links lead somewhere."""

import re
from pathlib import Path

import pytest
from click.testing import CliRunner

from mlp_accel.cli import cli
from tests.parallel.local_cluster import create_local_cluster

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def code(page, language):
    return "".join(re.findall(f"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL))


@pytest.mark.parametrize(
    "page", [page for page in PAGES if code(page, "python")], ids=lambda page: page.name
)
def test_python_examples(page):
    with create_local_cluster(1, processes=False) as cluster:
        exec(code(page, "python"), {"address": cluster.scheduler_address})


@pytest.mark.parametrize(
    ("page", "files"),
    [
        ("README.md", {"wine.safetensors"}),
        ("docs/command-line.md", {"predictions.csv", "model"}),
        ("docs/searches.md", {"sweep.csv", "model.safetensors"}),
    ],
)
def test_commands(page, files):
    for line in re.findall(r"^mlp-accel ([^#\n]*)", code(ROOT / page, "sh"), re.MULTILINE):
        if not line.startswith("bench"):
            result = CliRunner().invoke(cli, line)
            assert result.exit_code == 0, result.output
    assert files <= {path.name for path in Path().iterdir()}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)#?([\w-]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
