"""What users may rely on is what the docs describe: no name more, and none less."""

import json
import re
from pathlib import Path

import pytest

import refnx

DOCS = Path(__file__).parents[2] / "docs" / "reference"
SMALL = {"dims": {"H": 4, "W": 4}}
NODE = "name op verdict cause other_causes detail advice"
TOP = "format command model verdict counts notes over_budget outputs nodes"
OUTPUT = "name sample max_error max_ulps relative_l2 non_finite cosine argmax_changed rows note"
OUTPUT += " both_non_finite"


def assert_names(found, expected, *pages):
    """`found` is a JSON object, or has attributes."""
    names = found if isinstance(found, dict) else [n for n in dir(found) if n[0] != "_"]
    assert set(names) == set(expected.split())
    text = "".join((DOCS / f"{page}.md").read_text("utf-8") for page in pages)
    assert [name for name in names if not re.search(rf"`{name}(\(\))?`", text)] == []


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_an_audit():
    report = refnx.run_audit("resblock", on="fast", baseline="resblock", **SMALL)
    assert_names(report, "verdict nodes findings first_bad notes over_budget json", "audit")
    assert_names(report.nodes[0], f"{NODE} figures", "audit")
    data, figures = json.loads(report.json()), "error rank limit drift baseline_drift"
    figures += " detectable_gain detectable_element loss"
    assert_names(data, f"{TOP} run baseline", "audit")
    assert_names(
        data["nodes"][0], f"{NODE} {figures} evidence match region dump_next", "audit", "dumps"
    )
    assert_names(data["outputs"][0], OUTPUT, "audit")
    assert_names(data["baseline"], "model aligned outputs losses other_loss", "audit")


def test_a_forecast():
    result = refnx.run_forecast("resblock", repair="r.onnx", **SMALL)
    data = json.loads(result.report.json())
    repair = "path error met kept narrow_work narrow_weights"
    assert_names(result, "report repair", "forecast")
    assert_names(result.repair, repair, "forecast")
    assert_names(data, f"{TOP} settings causes close expected_error repair", "audit", "forecast")
    assert_names(data["repair"], repair, "forecast")
    figures = "peak headroom error error_alone kept_because"
    assert_names(data["nodes"][0], f"{NODE} {figures}", "audit", "forecast")
    assert_names(data["settings"], "to gpu budget samples", "forecast")
    assert_names(data["causes"][0], "cause op nodes error share detail", "forecast")
    assert_names(data["expected_error"], "plain repaired", "forecast")
    assert_names(data["expected_error"]["plain"], "wide narrow tensor_cores", "forecast")


def test_a_dump():
    dump = refnx.run("resblock", "dump", keep="all", **SMALL)
    assert_names(dump, "folder records", "runners")
    record = "runner system versions device placement changed_by_exposing contradicted"
    assert_names(dump.records[0], record, "runners")
