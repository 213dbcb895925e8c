"""Every `python` and `sh` block in the manual runs, in order, beside the demo data."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from streamreg.settings import FIELDS, description_of

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    script = ROOT / "scripts/make_demo_data.py"
    subprocess.run([sys.executable, script, folder / "data/trips", "--rows", "30000"], check=True)
    shutil.copytree(ROOT / "configs", folder / "configs")
    return folder


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name
)
def test_examples_run(page, demo, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(demo, tmp_path / "work"))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    names = {}
    for language, code in BLOCK.findall(page.read_text()):
        if language == "python":
            exec(compile(code, str(page), "exec"), names)
        else:
            done = subprocess.run(["bash", "-euo", "pipefail", "-c", code], capture_output=True)
            assert done.returncode == 0, done.stderr.decode()


def test_links_lead_somewhere():
    links = [
        (page, link)
        for page in PAGES
        for link in re.findall(r"\]\(([\w./-]+)[)#]", page.read_text())
    ]
    assert links
    assert [link for page, link in links if not (page.parent / link).exists()] == []


def test_the_settings_page_is_current():
    rows = dict(
        re.findall(
            r"^\| `(\w+)` \| .* \| (.*) \|$", (ROOT / "docs/settings.md").read_text(), re.MULTILINE
        )
    )
    assert rows == {name: description_of(name) for name in FIELDS}
