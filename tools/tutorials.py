"""Runs the pages in docs/tutorials/, and rewrites the output that they show.

Run it as `python -m tools.tutorials [PAGE ...]`. The tests require that it changes nothing.

A page's blocks run in order, in an empty folder:

- A `python` block begins with a comment that names its file, and is saved there.
- An `sh` block is run, unless it installs packages. If it prints, a `text` block must follow.
"""

from __future__ import annotations

import os
import re
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

PAGES = sorted((Path(__file__).parents[1] / "docs" / "tutorials").glob("*.md"))

_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```\n", re.DOTALL | re.MULTILINE)
# The group of each pattern differs between runs, so a page shows `...` in its place.
_VARYING = [
    r"(?:passed|failed) in (.+)$",
    r"replay\('(.+)', kernel\)",
    r"replay='(.+)' to this gate",
    r"^run +PyTorch (.+): ",
    # The examples that a gate tries depend on the version of Hypothesis.
    r"before shrinking: (.+)$",
    r"% +(\S+ +\d+ +\d+)  test_",
]
# A slow machine also reports its progress.
_PROGRESS = re.compile(r"refnx: (\d+ of \d+ nodes|run \d+ of the model)")
# These change how pytest and rich lay out their output.
_LAYOUT_VARIABLES = ("CI", "BUILD_NUMBER", "FORCE_COLOR", "PY_COLORS", "PYTEST_ADDOPTS")


class TutorialError(Exception):
    """A page cannot be followed as it is written."""


def with_real_output(page: str) -> str:
    """The text of a page, with each `text` block holding what the commands before it print."""
    unshown = ""

    def follow(block: re.Match[str]) -> str:
        nonlocal unshown
        language, body = block.groups()
        if language == "text":
            shown, unshown = unshown, ""
            return f"```text\n{shown}```\n"
        _require_shown(unshown)
        if language == "python" and (name := re.match(r"# (\w+\.py)\n", body)):
            Path(folder, name[1]).write_text(body, encoding="utf-8")
        elif language != "sh":
            raise TutorialError(f"this block is no file, command or output:\n{block[0]}")
        elif "pip install" not in body:
            unshown = _output(body, folder)
        return block[0]

    with tempfile.TemporaryDirectory() as folder:
        page = _BLOCK.sub(follow, page)
    _require_shown(unshown)
    return page


def _require_shown(output: str) -> None:
    if output:
        raise TutorialError(f"no text block shows this output:\n{output}")


def _output(commands: str, folder: str) -> str:
    variables = {k: v for k, v in os.environ.items() if k not in _LAYOUT_VARIABLES}
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    # A cached module would hide an edit of the same length made within the same second.
    variables |= {"PATH": path, "COLUMNS": "80", "PYTHONDONTWRITEBYTECODE": "1"}
    done = subprocess.run(
        ["sh", "-ec", commands],
        cwd=folder,
        env=variables | {"PYTHONUNBUFFERED": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
    )
    # Status 1 is a finding, which is what a tutorial is for, or else an uncaught exception.
    if done.returncode not in (0, 1) or "Traceback (most recent call last)" in done.stdout:
        raise TutorialError(f"status {done.returncode} from:\n{commands}\n{done.stdout}")
    lines = (line.rstrip() for line in done.stdout.splitlines() if not _PROGRESS.match(line))
    return "".join(f"{_masked(line)}\n" for line in lines)


def _masked(line: str) -> str:
    for pattern in _VARYING:
        if found := re.search(pattern, line):
            line = f"{line[: found.start(1)]}...{line[found.end(1) :]}"
    return line


def main() -> None:
    for page in [Path(name) for name in sys.argv[1:]] or PAGES:
        shown = page.read_text(encoding="utf-8")
        real = with_real_output(shown)
        page.write_text(real, encoding="utf-8")
        print(f"{page.name}: {'unchanged' if real == shown else 'rewritten; check its prose'}")


if __name__ == "__main__":
    main()
