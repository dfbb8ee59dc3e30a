import json
import re
import shutil
import subprocess

import numpy as np
import pytest
from rich.console import Console

from refnx import RefnxError
from refnx.graph.ir import Metric
from refnx.reports import outputs
from refnx.reports.content import Chart, Content, NodeReport, Section
from refnx.reports.files import require_writable, write_reports
from refnx.reports.html import html
from refnx.reports.pictures import pictures_of
from refnx.reports.report import AuditReport

NAME = '"><img src=x onerror="document.title=1">[red]\x1b[2J\ud800'


def example():
    expected = np.ones((2, 4, 6), np.float32)
    actual = expected.copy()
    actual[1, 3, :] += 2.0**-20
    errors = {"ok": 1e-7, "precision": 1e-3, "fault": np.inf, "unjudged": None}
    nodes = [
        NodeReport(
            name=NAME if verdict == "fault" else verdict,
            op="Add",
            verdict=verdict,
            detail=NAME,
            figures={"error": error, "limit": np.float32(1e-6)},
        )
        for verdict, error in errors.items()
    ]
    return Content(
        command="audit",
        model=NAME,
        nodes=nodes,
        outputs=[outputs.summarise(NAME, expected, actual)],
        sections=[Section("extra", [NAME], {"extra": {"count": np.int64(3)}})],
        columns={"error": "error"},
        charts=[Chart("Errors", {"error": "error"}, ("limit", "limit"))],
        pictures={2: pictures_of(expected, actual)},
    )


def test_json_is_strict_and_has_the_worst_verdict(tmp_path):
    write_reports(example(), json=tmp_path / "r.json", html=None)
    content = json.loads((tmp_path / "r.json").read_text(), parse_constant=pytest.fail)
    assert (content["format"], content["verdict"], content["extra"]) == (1, "fault", {"count": 3})
    assert [node["error"] for node in content["nodes"]] == [1e-7, 1e-3, "inf", None]
    assert content["nodes"][2]["name"] == NAME
    assert [path.name for path in tmp_path.iterdir()] == ["r.json"]


def test_a_path_that_cannot_be_written_is_refused(tmp_path):
    for path in (tmp_path, tmp_path / "missing" / "r.json"):
        with pytest.raises(RefnxError, match="folder"):
            require_writable(json=path, html=None, sources=())


def test_outputs_are_summarised_with_their_own_metrics():
    special = {"y": lambda a, b: Metric("looked at", {"seen": 1})}
    a, b = np.float32([[3, 4], [1, 0]]), np.float32([[4, 3], [1, 0]])
    data = outputs.summarise("y", a, b, special).data()
    assert (data["max_error"], data["argmax_changed"], data["rows"], data["seen"]) == (1, 1, 2, 1)
    assert data["cosine"] == pytest.approx(25 / 26)
    assert not outputs.summarise("z", a, b, special).metrics


def test_outputs_that_cannot_be_compared_have_no_figures():
    summary = outputs.summarise("y", np.ones(0, "f4"), np.ones(2, "f4"))
    assert (summary.data()["relative_l2"], summary.lines()) == (None, ["y: shapes [0] and [2]"])


def test_pictures_count_and_place_the_errors():
    pictures = example().pictures[2]
    assert pictures.histogram == [42, 0, 0, 0, 6]
    assert pictures.map == [[0] * 6] * 3 + [[1] * 6]


def test_names_stay_text_on_the_screen():
    console = Console(width=200)
    with console.capture() as captured:
        console.print(AuditReport(example()))
    assert r"[red]\x1b[2J" in captured.get()
    assert "1 fault, 1 precision, 1 ok, 1 unjudged" in captured.get()


def test_html_is_self_contained_and_escapes_names():
    page = html(example()).encode().decode()
    assert "<img" not in page
    assert not re.search(r'(src|href)="[^#]|url\(|https?:', page)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_a_browser_draws_the_page_and_sorts_its_table(tmp_path):
    probe = """<script>
      document.querySelectorAll("th button")[5].click();
      const drawn = [".chart circle", ".band", ".histogram rect", ".map rect", "img"].map(kind =>
        [...document.querySelectorAll(kind)].filter(x => x.getBoundingClientRect().height).length);
      document.title = JSON.stringify([[...body.rows].map(row => +row.id.slice(4)), drawn]);
    </script>"""
    (tmp_path / "r.html").write_text(html(example()) + probe)
    options = ["--headless", "--no-sandbox", "--disable-background-networking", "--dump-dom"]
    command = ["chromium", *options, f"--user-data-dir={tmp_path}/profile", tmp_path / "r.html"]
    page = subprocess.run(command, capture_output=True, text=True, timeout=300).stdout
    order, drawn = json.loads(re.search("<title>(.*?)</title>", page)[1])
    assert order == [2, 1, 0, 3]
    assert drawn == [3, 2, 2, 6, 0]
