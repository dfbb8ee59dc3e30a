"""How long a default gate takes on each of PyTorch's CPU kernels."""

import time
from argparse import Namespace
from importlib import import_module

from refnx.testing import gate
from refnx.testing.operations import PLAIN_OPERATIONS


def default_gates(options: Namespace) -> None:
    kernel_of = import_module("tools.pytorch_gates").pytorch_kernel
    for name in PLAIN_OPERATIONS:
        times = []
        for dtype in ("float32", "float16", "bfloat16"):
            # Some CPUs' bf16 instructions flush subnormals.
            flush, start = dtype == "bfloat16", time.perf_counter()
            # PyTorch's loss rounds its sum, and the logarithm of that, to the logits' type.
            steps = dtype if name == "cross_entropy" else "float32"
            gate(name, kernel_of(name), dtype=dtype, steps=steps, flush_to_zero=flush)
            times.append(f"{dtype} {time.perf_counter() - start:.1f} s")
        print(f"gate {name}: {', '.join(times)}")
