"""The `refnx` command.

Exit status: 0 all well, 1 a mismatch or finding, 2 bad usage or input, 3 an internal error.
"""

import io
import logging
import os
import signal
import sys
import threading
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module

from ..errors import InternalError, RefnxError, log, printable
from .arguments import parser


def main(argv: Sequence[str] | None = None) -> int:
    grammar = parser()
    options = vars(grammar.parse_args(argv))
    if options.pop("version"):
        options = {"command": "version"}
    if "command" not in options:
        grammar.error("the following arguments are required: COMMAND")
    if "dims" in options:
        options["dims"] = dict(options["dims"])
    # A tensor's name may be beyond the terminal's encoding.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with _notices(), _sigterm_as_interrupt():
            # Imported only now, so that help comes at once.
            command = getattr(import_module(".commands", __name__), options.pop("command"))
            status: int = command(**options)
            sys.stdout.flush()
            return status
    except RefnxError as error:
        print(f"refnx: error: {printable(error)}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("refnx: interrupted", file=sys.stderr)
        return 130
    except (OSError, MemoryError) as error:
        # Python flushes standard output again as it exits, and would complain a second time.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            print(f"refnx: error: {printable(error) or 'out of memory'}", file=sys.stderr)
        return 2
    except Exception as error:
        lines = "".join(traceback.format_exception(error)).split("\n")
        bug = error if isinstance(error, InternalError) else InternalError(repr(error))
        print(*map(printable, [*lines, f"refnx: internal error: {bug}"]), sep="\n", file=sys.stderr)
        return 3


@contextmanager
def _notices() -> Iterator[None]:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(logging.Formatter("refnx: %(message)s"))
    # Each sample of a run would repeat the same notices.
    first_with: dict[str, logging.LogRecord] = {}
    handler.addFilter(lambda record: first_with.setdefault(record.getMessage(), record) is record)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)


@contextmanager
def _sigterm_as_interrupt() -> Iterator[None]:
    """SIGTERM unwinds as Ctrl-C does, so that partial files are removed."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
