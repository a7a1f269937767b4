"""The manual's kernels check, its Python runs, and its links lead somewhere."""

import re
import sys
import types
from pathlib import Path

import pytest

from dslc.check import read

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "k")], ids=lambda page: page.name)
def test_kernels_check(page):
    for block in blocks(page, "k"):
        module = read(block, page.name)
        assert module.kernels and not module.warnings


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_python_runs(page, tmp_path, monkeypatch):
    """A kernel that begins with a file's name as a comment is saved under that name first."""
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    for block in blocks(page, "k"):
        if name := re.match(r"# (\w+\.k)\n", block):
            (tmp_path / name[1]).write_text(block)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "manual", module := types.ModuleType("manual"))  # torch.compile imports it
    for block in blocks(page, "python"):
        exec(compile(block, page.name, "exec"), vars(module))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_exist(page):
    targets = re.findall(
        r"\]\((?!https?:|#)([^)#\s]+)", re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.DOTALL)
    )
    assert [target for target in targets if not (page.parent / target).exists()] == []
