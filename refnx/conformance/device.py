"""A runner in a process of its own, so that a driver's crash or hang costs one case."""

import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from softfloat.protocol import Array

from ..errors import InternalError, RefnxError, printable
from ..frontends.graph_builder import Builder, f32_port
from ..graph.ir import Model
from ..runners.registry import RUNNERS, parse
from .worker import Answer, Sessions

_SERVE = f"from {Sessions.__module__} import serve; serve()"


class Device(AbstractContextManager["Device"]):
    """`timeout` is in seconds, for compiling a model and running it."""

    def __init__(self, on: str, threads: int | None, timeout: float) -> None:
        self.spec, self._timeout = parse(on), timeout
        kind = RUNNERS[self.spec.name][0]
        self._settings = kind, self.spec, threads
        # Another process cannot import a runner that a script or a function defines.
        importable = kind.__module__ != "__main__" and "<" not in kind.__qualname__
        self._local = None if importable else Sessions(*self._settings)
        self._process: subprocess.Popen[bytes] | None = None
        self._model: Model | None = None
        # The child's temporary files go here too, since a crash leaves them behind.
        self._folder = TemporaryDirectory(prefix="refnx-", ignore_cleanup_errors=True)
        self._log = Path(self._folder.name, "log")
        # How many models it has been given.
        self.sessions = 0

    def run(self, model: Model, runs: Sequence[Mapping[str, Array]]) -> Answer:
        """Raises RefnxError if the runner refuses, crashes or hangs."""
        new = None if model is self._model else model
        self._model, self.sessions = None, self.sessions + bool(new)
        answer = self._local.run(new, runs) if self._local else self._ask(new, runs)
        self._model = model
        return answer

    def probe(self) -> Answer:
        """A small product, which any device that works at all can run."""
        builder, x = Builder(), np.ones((4, 4), np.float32)
        builder.node("MatMul", "y", "x", builder.weight("w", x))
        ports = ([f32_port(name, 4, 4)] for name in "xy")
        model = builder.model(*ports, opset=17)
        return self.run(Model(model.graph, model.opsets, "a 4×4 product", str), [{"x": x}])

    def recover(self) -> bool:
        """Start afresh if an earlier failure has left the device unusable, and say whether."""
        if not self._process:
            return False
        try:
            self.probe()
        except RefnxError:
            self._stop()
            return True
        return False

    def _ask(self, *request: object) -> Answer:
        fresh, process = not self._process, self._process or self._start()
        assert process.stdin
        assert process.stdout
        late = threading.Event()

        def give_up() -> None:
            late.set()
            process.kill()

        timer = threading.Timer(self._timeout, give_up)
        timer.start()
        try:
            for message in [self._settings] * fresh + [request]:
                pickle.dump(message, process.stdin)
            process.stdin.flush()
            answer = pickle.load(process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            status = self._stop()
            if late.is_set():
                raise RefnxError(f"it gave no result within {self._timeout:g} s") from None
            raise RefnxError(self._crash(status)) from None
        except BaseException:
            process.kill()
            raise
        finally:
            timer.cancel()
        if isinstance(answer, Answer):
            return answer
        raise answer if isinstance(answer, RefnxError) else InternalError(answer)

    def _start(self) -> "subprocess.Popen[bytes]":
        settings = {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
        settings |= dict.fromkeys(("TMPDIR", "TEMP", "TMP"), self._folder.name)
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _SERVE],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=os.environ | settings,
            )
        return self._process

    def _stop(self) -> int:
        process, self._process, self._model = self._process, None, None
        if not process:
            return 0
        with suppress(subprocess.TimeoutExpired):
            process.communicate(pickle.dumps(None), timeout=5)
        process.kill()
        return process.wait()

    def _crash(self, status: int) -> str:
        how = f"exit status {status if status < 256 else hex(status)}"
        if status < 0:
            how = signal.strsignal(-status) or f"signal {-status}"
        last = self._log.read_bytes()[-2000:].decode(errors="replace").strip().splitlines()[-1:]
        return f"its process crashed ({how})" + "".join(
            f", after it printed: {printable(line[:300])}" for line in last
        )

    def __exit__(self, *exception: object) -> None:
        if self._local:
            self._local.close()
        self._stop()
        self._folder.cleanup()
