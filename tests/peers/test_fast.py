"""The fast path on whole models, and beside PyTorch in one process."""

import subprocess
import sys

import numpy as np
import pytest

import refnx
import refnx.fast
from refnx.frontends.sources import load_model
from refnx.inputs.samples import single_sample
from tools.pretrained import model_path

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    "name", ["iresnet50", "resblock-128", "resblock-512", "resnet50", "vit-b", "minilm"]
)
def test_a_whole_model_is_close_to_the_reference(name):
    model = load_model(name if name.startswith(("iresnet", "resblock")) else model_path(name))
    feeds = single_sample(model, None, 0, {}).feeds
    (expected,) = refnx.Interpreter(model).run(None, feeds)
    one, two = (refnx.fast.Interpreter(model, threads=n).run(None, feeds)[0] for n in (1, 2))
    assert one.tobytes() == two.tobytes()
    assert np.linalg.norm(one - expected) < 2e-5 * np.linalg.norm(expected)


@pytest.mark.parametrize("order", ["torch, ours", "ours, torch"])
def test_pytorch_may_be_imported_before_or_after(order):
    script = f"""
import numpy as np
x, w = np.ones((1, 32, 40, 40), "f4"), np.ones((64, 32, 3, 3), "f4")
def ours():
    import refnx.fast
    return refnx.fast.conv2d(x, w, threads=2, algorithm="direct")
def torch():
    import torch
    return torch.conv2d(torch.from_numpy(x), torch.from_numpy(w)).numpy()
assert all((run() == 288).all() for run in [{order}] * 2)
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=300)
