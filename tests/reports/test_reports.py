import json
import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from rich.console import Console

import refnx
from refnx import RefnxError
from refnx.graph.ir import Metric
from refnx.judging.metrics import compare_arrays, masked
from refnx.reports import outputs
from refnx.reports.content import Chart, Content, NodeReport, Section, Table
from refnx.reports.files import require_writable, write_reports
from refnx.reports.html import html
from refnx.reports.pictures import pictures_of
from refnx.reports.report import AuditReport
from tests.audit.support import node, normal
from tests.support.models import model_of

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
    table = Table("More", ["name"], [[NAME]])
    return Content(
        command="audit",
        model=NAME,
        nodes=nodes,
        outputs=[outputs.summarise(NAME, expected, actual)],
        sections=[Section("extra", [NAME], {"extra": {"count": np.int64(3)}}, NAME, NAME, table)],
        constant_nodes=[2, 3],
        meaning=NAME,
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


def screen(report):
    console = Console(width=300)
    with console.capture() as captured:
        console.print(report)
    return captured.get()


def test_names_stay_text_on_the_screen():
    shown = screen(AuditReport(example()))
    assert r"[red]\x1b[2J" in shown
    assert "\x1b" not in shown
    assert "1 fault, 1 precision, 1 ok, 1 unjudged" in shown


def test_the_verdict_the_outputs_and_the_next_step_come_first():
    lines = screen(AuditReport(replace(example(), sections=[]))).splitlines()
    assert [line.split("  ")[0] for line in lines[:3]] == ["verdict", "outputs", "what to do"]


def test_an_ok_says_when_the_outputs_are_far_off():
    def headline(gain):
        output = outputs.summarise("y", normal(8), gain * normal(8))
        return repr(AuditReport(replace(example(), nodes=example().nodes[:1], outputs=[output])))

    assert "ok (" in headline(1.05)
    assert "ok, but the outputs are far from the reference" in headline(1.2)


def test_a_region_is_blamed_whole_but_not_for_its_constants():
    nodes = [node("Constant", "", "c", value_float=2.0), node("Mul", "x c", "h")]
    x = normal(64)
    for more, y, blamed in (
        (node("Neg", "h", "y"), -2.5 * x, r"first bad region +2 nodes, h to y"),
        (node("Mul", "h c", "y"), 5 * x, r"first bad node +h \(Mul\)"),
    ):
        run = {"y": y} if "region" in blamed else {"h": y / 2, "y": y}
        report = refnx.run_audit(model_of([*nodes, more], {"x": x}), inputs={"x": x}, outputs=run)
        assert re.search(blamed, screen(report))


def test_outputs_that_are_all_nan_have_no_error_of_zero():
    lost, fine = np.full(4, np.nan, "f4"), np.ones(4, "f4")
    for expected, loss in ((-lost, 0), (fine, np.inf)):
        summary = outputs.summarise("y", expected, lost)
        assert (summary.max_error, summary.cosine, summary.loss) == (None, None, loss)
        assert summary.lines() == ["y: all 4 values are NaN or infinite"]
        assert "only NaN" in summary.effect("the reference")


def test_an_element_near_zero_gives_no_huge_count_of_ulps():
    a, b = np.float32([1, 1e-9]), np.float32([1, -1e-9])
    assert (
        "ULP" not in outputs.summarise("y", a, b).lines()[0] + compare_arrays("y", a, b).summary()
    )
    assert pictures_of(a, b).histogram == [2]


def test_a_mask_is_told_from_large_values():
    assert masked(np.float16([3, -20, -10000, -np.inf])).tolist() == [False, False, True, True]
    assert not masked(np.float32([5000, -20, -10000, -60000])).any()


def test_a_forecast_says_why_it_keeps_each_node_and_draws_no_mask(tmp_path):
    nodes = [
        node("Mul", "x x", "square"),
        node("Sqrt", "square", "root"),
        node("Div", "root x", "sign"),
        node("Add", "sign mask", "scores"),
        node("Softmax", "scores", "y"),
    ]
    feeds, weights = {"x": np.float32([300, -2, 3, 4])}, {"mask": np.float32([0, 0, 0, -1e30])}
    model, page = model_of(nodes, feeds, weights=weights), tmp_path / "r.html"
    report = refnx.run_forecast(model, inputs=feeds, repair=tmp_path / "r.onnx", html=page).report
    assert {n.name: why for n in report.nodes if (why := n.figures["kept_because"])} == {
        "square": "its values overflow fp16",
        "root": "it reads values that fp16 cannot hold",
    }
    chart = page.read_text("utf-8").split('class="chart"')[1].split("</svg>")[0]
    assert "<title>scores: 1</title>" in chart
    assert re.findall(r">(1e-?\d+)</text>", chart)[-1] == "1e5"
    assert 'class="limit"' in chart
    assert f"Use {tmp_path / 'r.onnx'}" in screen(report)


def test_html_is_self_contained_and_escapes_names():
    page = html(example()).encode().decode()
    assert "<img" not in page
    assert not re.search(r'(src|href)="[^#]|url\(|https?:', page)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_a_browser_draws_the_page_and_sorts_its_table(tmp_path):
    probe = """<script>
      const shown = () => [...body.rows].filter(x => x.offsetHeight).map(x => +x.id.slice(4));
      const orders = [shown()];
      document.querySelector("#constants").click();
      document.querySelector("#nodes th button").click();
      orders.push(shown());
      headings[5].click();
      const drawn = [".chart circle", ".band", ".histogram rect", ".map rect", "img"].map(kind =>
        [...document.querySelectorAll(kind)].filter(x => x.getBoundingClientRect().height).length);
      document.title = JSON.stringify([[...orders, shown()], drawn]);
    </script>"""
    (tmp_path / "r.html").write_text(html(example()) + probe)
    options = ["--headless", "--no-sandbox", "--disable-background-networking", "--dump-dom"]
    command = ["chromium", *options, f"--user-data-dir={tmp_path}/profile", tmp_path / "r.html"]
    page = subprocess.run(command, capture_output=True, text=True, timeout=300).stdout
    order, drawn = json.loads(re.search("<title>(.*?)</title>", page)[1])
    # Worst first, and without the constant that is no finding; by place; by error.
    assert order == [[2, 1, 0], [3, 2, 1, 0], [2, 1, 0, 3]]
    assert drawn == [3, 2, 2, 6, 0]
