import os

import pytest
from hypothesis import HealthCheck, settings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# pytest-xdist's workers share the cores, so their idle threads must not spin.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.data_too_large],
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def webgpu():
    """Where .ci/webgpu has been sourced, a runner that does not work is a failure."""
    from refnx.runners.registry import try_runner

    if "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER" not in os.environ and not try_runner("webgpu").usable:
        pytest.skip("WebGPU needs a GPU, or `. .ci/webgpu`")


@pytest.fixture
def small_tiles(monkeypatch):
    """A gate's large examples take most of its time. This shrinks their axes from 300 to 40."""
    monkeypatch.setattr("refnx.testing.coverage.TILE", 1)
