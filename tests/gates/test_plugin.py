"""The pytest plugin, in runs of pytest of its own."""

import subprocess
import sys

import pytest

STORED = """
import numpy as np

def test_port(golden):
    a, b = np.float32([[1, 2]]), np.float32([[3], [{input}]])
    golden(a @ b + np.float32({error}), "matmul", a, b, arithmetic="stepwise")
"""


@pytest.fixture
def run(tmp_path):
    def pytest_on(source, *options):
        (tmp_path / "test_it.py").write_text(source)
        command = [sys.executable, "-B", "-m", "pytest", "-q", *options]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout

    return pytest_on


def test_a_run_that_does_not_use_it_is_undisturbed(run):
    out = run(
        "import sys\ndef test(): assert not {'numpy', 'onnx', 'refnx.testing'} & set(sys.modules)"
    )
    assert "1 passed" in out
    assert "refnx" not in out


@pytest.mark.slow
def test_another_plugin_keeps_its_golden_fixture(run, tmp_path):
    (tmp_path / "other.py").write_text("import pytest\n@pytest.fixture\ndef golden(): return 7")
    assert "1 passed" in run("def test(golden, refnx_golden): assert golden == 7", "-p", "other")


def test_the_summary_shows_the_bounds_used_and_what_was_covered(run):
    source = "def test(): gate('matmul', lambda a, b: a @ b, examples=9, k=[1, 7])"
    out = run(f"from refnx.testing import gate\n{source}", "-vv")
    for covered in ("k 1, 7", "kinds: normal", "blind spot: a gain below", "0 of them vacuous"):
        assert covered in out.partition("what each check covered")[2]
    assert "worst-case  probabilistic  size  bias  detectable-gain" in out
    assert "e-08" in out
    assert "%" in next(
        line for line in out.splitlines() if line.endswith("test_it.py::test (matmul)")
    )


@pytest.mark.slow
def test_the_golden_fixture(run):
    assert "--refnx-update" in run(STORED.format(input=4, error=0))
    # Updating stores the reference's result, so a wrong kernel fails even then.
    assert "up to 1 ULP" in run(STORED.format(input=4, error=1e-6), "--refnx-update")
    assert "1 passed" in run(STORED.format(input=4, error=0))
    assert "input 'b' is not that of the golden" in run(STORED.format(input=5, error=0))
    assert "is stepwise, not exact" in run(
        STORED.format(input=4, error=0).replace("stepwise", "exact")
    )
