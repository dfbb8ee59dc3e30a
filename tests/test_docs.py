"""The examples in the README, the docs and CONTRIBUTING.md run as written."""

import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from tools import tutorials

ROOT = Path(__file__).parents[1]
CONTRIBUTING = ROOT / "CONTRIBUTING.md"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
SLOW = ("gates.md", "pytorch.md", "pytorch-audit.md")


def read(page):
    return page.read_text(encoding="utf-8")


def examples(text):
    return re.findall(r"^```python\n(.*?)^```", text, re.S | re.M)


def name_of(page):
    return page.name


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[pytest.mark.slow] * (page.name in SLOW))
        for page in PAGES
        if page not in tutorials.PAGES and examples(read(page))
    ],
    ids=name_of,
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for example in examples(read(page)):
        if "torch" in example and not find_spec("torch"):
            continue
        exec(compile(example, page.name, "exec"), namespace)


@pytest.mark.slow
def test_the_readmes_examples_run_with_pytorch(tmp_path, monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for example in filter(lambda text: "torch" in text, examples(read(ROOT / "README.md"))):
        exec(example, namespace)
    namespace["test_rms_norm"]()


@pytest.mark.slow
@pytest.mark.parametrize(
    "section",
    [text for text in read(CONTRIBUTING).split("\n## ") if examples(text)],
    ids=lambda text: text.partition("\n")[0],
)
def test_contributing_examples_run(section, tmp_path):
    """A section's blocks are one script. It registers things, so it gets a process of its own."""
    (tmp_path / "example.py").write_text("\n".join(examples(section)), encoding="utf-8")
    subprocess.run([sys.executable, "example.py"], cwd=tmp_path, check=True)


@pytest.mark.skipif(sys.platform == "win32", reason="the commands are for a POSIX shell")
class TestTutorials:
    @pytest.mark.slow
    @pytest.mark.parametrize("page", tutorials.PAGES, ids=name_of)
    def test_the_output_shown_is_the_real_one(self, page):
        real = tutorials.with_real_output(read(page))
        assert read(page) == real, "if the change is meant, run `python -m tools.tutorials`"

    def test_stale_output_is_replaced(self):
        page = "```python\n# a.py\nprint(6 * 7)\n```\n```sh\npython a.py\n```\n```text\n{}\n```\n"
        assert tutorials.with_real_output(page.format(41)) == page.format(42)

    @pytest.mark.parametrize(
        ("page", "problem"),
        [
            ("```sh\necho 1\n```\n", "no text block"),
            ("```sh\necho 1\n```\n```sh\ntrue\n```\n", "no text block"),
            ("```sh\nexit 2\n```\n```text\n```\n", "status 2"),
            ("```sh\npython -c 1/0\n```\n```text\n```\n", "ZeroDivisionError"),
            ("```python\nprint(1)\n```\n", "no file, command or output"),
        ],
    )
    def test_a_page_that_cannot_be_followed_is_refused(self, page, problem):
        with pytest.raises(tutorials.TutorialError, match=problem):
            tutorials.with_real_output(page)


@pytest.mark.parametrize("page", [*PAGES, CONTRIBUTING], ids=name_of)
def test_links_lead_somewhere(page):
    """In the repository. `mkdocs build --strict` checks the site's links, and their anchors."""
    targets = re.findall(r"\]\((?!http)([^)#]+)", read(page))
    assert [target for target in targets if not (page.parent / target).exists()] == []
