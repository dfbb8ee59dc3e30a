"""No C files depend on each other in a circle. A source and its header count as one."""

import re
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

SOURCES = Path(__file__).parents[2] / "fast"
DEFINITION = re.compile(r"^(?!static|INLINE|typedef)\w[\w ]*[ *](\w+)\([^;{]*\) {", re.MULTILINE)


def dependencies(texts):
    """From each module to those whose headers it includes or whose functions it calls."""
    owners = {name: path for path, text in texts.items() for name in DEFINITION.findall(text)}
    graph = {path.with_suffix(""): set() for path in texts}
    for path, text in texts.items():
        headers = re.findall(r'#include "(.*)"', text)
        used = [path.parent / h if path.parent / h in texts else SOURCES / h for h in headers]
        # A line that starts in the first column declares or defines, and calls nothing.
        bodies = "\n".join(re.findall(r"^ .*", text, re.MULTILINE))
        used += [owners[name] for name in re.findall(r"(\w+)\(", bodies) if name in owners]
        graph[path.with_suffix("")] |= {p.with_suffix("") for p in used} - {path.with_suffix("")}
    return graph


def test_there_is_no_cycle():
    texts = {path: path.read_text(encoding="utf-8") for path in SOURCES.rglob("*.[ch]")}
    TopologicalSorter(dependencies(texts)).prepare()
    texts[SOURCES / "tuned/weights.c"] += "\n    winograd_conv(conv, 1);"
    with pytest.raises(CycleError):
        TopologicalSorter(dependencies(texts)).prepare()
