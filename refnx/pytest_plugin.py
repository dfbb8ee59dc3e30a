"""The pytest plugin. It loads into every pytest run, so it imports nothing until it is used."""

import sys
from collections.abc import Generator
from typing import Any

import pytest

from .errors import InternalError

_COLUMNS = ("worst-case", "probabilistic", "size", "bias")


def pytest_addoption(parser: pytest.Parser) -> None:
    text = "write the goldens of the `golden` fixture anew from the reference"
    parser.getgroup("refnx").addoption("--refnx-update", action="store_true", help=text)


@pytest.fixture
def refnx_golden(request: pytest.FixtureRequest) -> Any:
    """golden(actual, op, *args): compare a result with a stored golden, bit for bit."""
    from .testing.golden_fixture import StoredGoldens

    name = request.node.nodeid.partition("::")[2]
    return StoredGoldens(request.path, name, request.config.getoption("--refnx-update"))


class _ShortName:
    @pytest.fixture
    def golden(self, refnx_golden: Any) -> Any:
        """golden(actual, op, *args): compare a result with a stored golden, bit for bit."""
        return refnx_golden


def pytest_configure(config: pytest.Config) -> None:
    config.pluginmanager.register(_ExitStatus())
    # Another plugin may have a fixture of this name, and it was there first.
    if not any(hasattr(plugin, "golden") for plugin in config.pluginmanager.get_plugins()):
        config.pluginmanager.register(_ShortName())


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
    # On the report, these also reach the main process under pytest-xdist.
    report = (yield).get_result()
    if call.excinfo and call.excinfo.errisinstance(InternalError):
        report.refnx_internal_error = True
    if reports := sys.modules.get("refnx.testing.report"):
        passed = [reports.PASSED.popleft() for _ in range(len(reports.PASSED))]
        shown = ("op", "examples", "vacuous", "used", "detectable_gain")
        report.refnx_usage = [
            {name: getattr(each, name) for name in shown} | {"summary": str(each)}
            for each in passed
        ]


class _ExitStatus:
    """A bug in refnx is no verdict on the kernel, so the run ends as after pytest's own bugs."""

    internal_error = False

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self.internal_error |= hasattr(report, "refnx_internal_error")

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self.internal_error:
            session.exitstatus = pytest.ExitCode.INTERNAL_ERROR


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    rows = [
        (report.nodeid, record)
        for reports in terminalreporter.stats.values()
        for report in reports
        for record in getattr(report, "refnx_usage", ())
    ]
    if not rows:
        return
    rows.sort(key=lambda row: -max(row[1]["used"].values(), default=0))
    verbose = config.getoption("verbose") > 0
    shown = rows if verbose else rows[:10]
    terminalreporter.section("refnx: the largest share of each bound used")
    terminalreporter.line("  ".join((*_COLUMNS, "detectable-gain", "examples", "vacuous", "test")))
    for test, record in shown:
        shares = (
            f"{record['used'][c]:>{len(c)}.0%}" if c in record["used"] else "-".rjust(len(c))
            for c in _COLUMNS
        )
        gain = "-" if record["detectable_gain"] is None else f"{record['detectable_gain']:.1e}"
        counts = f"{gain:>15}  {record['examples']:>8}  {record['vacuous']:>7}"
        terminalreporter.line("  ".join((*shares, counts, f"{test} ({record['op']})")))
    if len(shown) < len(rows):
        terminalreporter.line(f"and {len(rows) - len(shown)} more; -v shows all")
    if verbose:
        terminalreporter.section("refnx: what each check covered")
        for test, record in sorted(rows, key=lambda row: row[0]):
            terminalreporter.line(f"{test} {record['summary']}")
