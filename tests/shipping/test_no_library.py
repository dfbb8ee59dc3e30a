"""With no C library the soft engine stands in, and every result stays the same."""

import json

import pytest

import refnx
from refnx.engines import library
from tests.support.command import assert_refused, refnx_command

MODEL = ("--model", "vit-micro", "--dim", "T=3")


@pytest.fixture
def remove_library(tmp_path, monkeypatch):
    def forget():
        library.library.cache_clear()
        library._say_once.cache_clear()

    def remove():
        monkeypatch.setattr(library, "_path", lambda: None)
        forget()

    monkeypatch.chdir(tmp_path)
    yield remove
    forget()


@pytest.mark.parametrize(
    "command",
    [("audit", *MODEL, "--outputs", "dump"), ("forecast", "--model", "resblock", "--dim", "H=1")],
    ids=lambda command: command[0],
)
def test_reports_are_the_same(command, remove_library, tmp_path):
    # Narrow sums, so that the audit has hypotheses to try.
    refnx.write_golden("vit-micro", "dump", dims={"T": 3}, arithmetic="stepwise", keep="all")
    native = refnx_command(*command, "--json", "native.json")
    remove_library()
    soft = refnx_command(*command, "--json", "soft.json")
    assert soft.status == native.status != 2
    assert soft.err.count("the soft engine stands in") == 1
    reports = [json.loads((tmp_path / f"{name}.json").read_text()) for name in ("native", "soft")]
    assert reports[0] == reports[1]


def test_goldens_are_the_same_and_the_fast_path_is_refused(remove_library):
    native = refnx_command("golden", *MODEL)
    remove_library()
    assert_refused(refnx_command("run", "--model", "resblock", "--out", "dump"), "a C compiler")
    assert refnx_command("verify", "vit-micro.golden").status == 0
    assert refnx_command("golden", *MODEL).out == native.out
