"""Running the command line in this process."""

import contextlib
import io
from typing import NamedTuple

from refnx.cli import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


def refnx_command(*arguments):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = main([str(argument) for argument in arguments])
    return Outcome(status, out.getvalue(), err.getvalue())


def assert_refused(outcome, *fragments):
    """One line of error, with exit status 2."""
    assert outcome.status == 2, outcome
    assert outcome.err.startswith("refnx: error: ")
    assert outcome.err.count("\n") == 1
    for fragment in fragments:
        assert fragment in outcome.err
