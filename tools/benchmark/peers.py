"""The peers, each held to true f32 and to the same number of threads."""

from __future__ import annotations

import os
from typing import Any

from .models import Case
from .timing import Job

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def onnx_runtime(case: Case, threads: int) -> Job:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session: Any = onnxruntime.InferenceSession(case.peer_file, options, ["CPUExecutionProvider"])
    return lambda: session.run(None, case.feeds)
