"""Gates against PyTorch specs, and audits of live runs. Each is timed in a fresh process."""

import resource
import subprocess
import sys
import time
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from typing import Any

Job = Callable[[], object]


def _rms_norm(dtype: str, **options: Any) -> Job:
    import torch

    from refnx.torch import gate

    def spec(x: Any, w: Any) -> Any:
        return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * w

    def kernel(x: Any, w: Any) -> Any:
        return torch.rms_norm(x, w.shape, w, 1e-6)

    args = tuple(torch.randn(shape).to(getattr(torch, dtype)) for shape in ((16, 256), (256,)))
    return partial(gate, spec, kernel, args, **options)


def _product() -> Job:
    import torch

    from refnx.torch import assert_matches

    a, b = torch.randn(2, 4096, 4096).bfloat16()
    return partial(assert_matches, (a.float() @ b.float()).bfloat16(), torch.mm, (a, b))


def _audit(dtype: str, backward: bool) -> Job:
    import torch

    from refnx.torch import run_audit

    from ..pytorch_models import distilgpt2, tokens

    model, inputs = distilgpt2(getattr(torch, dtype))[0], tokens("distilbert/distilgpt2", 1, 128)
    inputs |= {"labels": inputs["input_ids"]} if backward else {}
    return partial(run_audit, model, (), kwargs=inputs, backward=backward)


_CASES: dict[str, Callable[[], Job]] = {
    "gate": partial(_rms_norm, "float32"),
    "gate-gradients": partial(_rms_norm, "bfloat16", gradients=True),
    "gate-dims": partial(_rms_norm, "bfloat16", gradients=True, dims=("m n", "n")),
    "product": _product,
    "audit": partial(_audit, "float32", False),
    "audit-bf16": partial(_audit, "bfloat16", False),
    "audit-backward": partial(_audit, "float32", True),
}


def times(options: Namespace) -> None:
    for name in options.models or _CASES:
        subprocess.run([sys.executable, "-m", __name__, name], check=True)


def _peak() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


if __name__ == "__main__":
    job = _CASES[sys.argv[1]]()
    before, start = _peak(), time.perf_counter()
    job()
    seconds = time.perf_counter() - start
    print(f"{sys.argv[1]}: {seconds:.1f} s, and a peak of {_peak():.0f} MB from {before:.0f} MB")
