import onnx

from refnx.operators.registry import OPERATORS
from tools import operator_table


def test_the_operator_table_is_current():
    written = operator_table.PAGE.read_text(encoding="utf-8")
    assert written == operator_table.page(), "run `python -m tools.operator_table`"


def test_every_standard_operator_is_run_or_listed_as_refused():
    refused = operator_table.page().partition("## What is refused")[2].partition("<!--")[0].split()
    for schema in onnx.defs.get_all_schemas_with_history():
        if not schema.domain and schema.since_version <= 29:
            assert (("", schema.name) in OPERATORS) != (f"{schema.name}," in refused), schema.name


def test_an_operator_runs_from_the_opset_that_added_it():
    for schema in onnx.defs.get_all_schemas_with_history():
        if versions := OPERATORS.get((schema.domain, schema.name)):
            assert versions[-1].since <= max(schema.since_version, 7), schema.name
