"""Finding a runner by name, and listing those that work here."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from ..engines.library import check_threads
from ..errors import RefnxError, about, listed, one_of
from ..frontends.graph_builder import Builder
from ..frontends.sources import ModelSource, load_model
from ..graph.ir import Port
from .adapters import adapters
from .base import CompilingRunner, Runner, RunnerSpec
from .failing_nodes import FailureFinder
from .fast import Fast
from .onnx_runtime import OnnxRuntime
from .open_vino import OpenVino

GPUS = ("cuda", "directml", "webgpu")
# Each with its flags, of which one may be given.
RUNNERS: dict[str, tuple[type[Runner], tuple[str, ...]]] = {
    "fast": (Fast, ("direct", "winograd2", "winograd4", "winograd6")),
    "cpu": (OnnxRuntime, ()),
    "cuda": (OnnxRuntime, ("tf32",)),
    "directml": (OnnxRuntime, ("no-metacommands",)),
    "webgpu": (OnnxRuntime, ()),
    "openvino": (OpenVino, ("bf16",)),
}


def parse(text: str) -> RunnerSpec:
    name, _, rest = str(text).partition(":")
    one_of("the runner", name, *RUNNERS)
    options, known = rest.split(",") if rest else [], RUNNERS[name][1]
    numbers = [int(option) for option in options if option.isdecimal() and name in GPUS]
    flags = [option for option in options if option in known]
    if len(numbers) > 1 or len(flags) > 1 or len(numbers) + len(flags) < len(options):
        takes = ["an adapter's number"] * (name in GPUS) + [f"one of {listed(known)}"] * bool(known)
        raise RefnxError(f"{name} takes {' and '.join(takes) or 'no options'}, not {rest!r}")
    return RunnerSpec(name, next(iter(numbers), None), frozenset(flags))


def open_runner(on: str, model: ModelSource, *, threads: int | None = None) -> Runner:
    """`on` is `NAME[:OPTION,...]`, such as `fast`, `directml:1` or `openvino:bf16`."""
    spec, loaded = parse(on), load_model(model)
    check_threads(threads)
    with about(f"runner {spec}"):
        return RUNNERS[spec.name][0](spec, loaded, threads)


def open_searching(on: str, model: ModelSource, threads: int | None, *, skip: bool) -> Runner:
    """As `open_runner`, but a failure names its node, or with `skip` is left to the reference."""
    runner = open_runner(on, model, threads=threads)
    return FailureFinder(runner, skip=skip) if isinstance(runner, CompilingRunner) else runner


@dataclass(frozen=True)
class Device:
    # What `on` takes to run there.
    runner: str
    usable: bool
    # What it is, or why it cannot be used.
    detail: str


def devices() -> list[Device]:
    """List every runner and adapter. One is usable if it multiplies two matrices correctly.

    Returns:
        Rows with `runner`, which `on` takes, `usable`, and `detail`: what it is, or why it fails.

    Example:
        >>> [device.usable for device in refnx.devices() if device.runner == "fast"]
        [True]
    """
    return [try_runner(on) for name in (*RUNNERS, "openvino:bf16") for on in _on_each_adapter(name)]


def _on_each_adapter(name: str) -> list[str]:
    # Where none is found, opening the runner will give the reason.
    with suppress(RefnxError):
        if name in GPUS and (found := adapters(name)):
            return [f"{name}:{adapter.index}" for adapter in found]
    return [name]


def try_runner(on: str) -> Device:
    builder, x = Builder(), np.arange(16, dtype=np.float32).reshape(4, 4) % 5
    builder.node("MatMul", "y", "x", builder.weight("w", x))
    inputs, outputs = ([Port(name, x.dtype, x.shape)] for name in "xy")
    try:
        with open_runner(on, builder.model(inputs, outputs, opset=17, source="a test")) as runner:
            right, record = np.array_equal(runner.run({"x": x})["y"], x @ x), runner.record()
    except RefnxError as error:
        return Device(on, False, str(error).removeprefix(f"runner {on}: "))
    versions = "".join(f"; {name} {version}" for name, version in record["versions"].items())
    return Device(on, right, record["device"] + (versions if right else ": a product is wrong"))
