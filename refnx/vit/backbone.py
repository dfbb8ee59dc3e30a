"""The backbone for applications: on a GPU while that works, and otherwise on the CPU."""

import os
import threading
from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace

from numpy.typing import ArrayLike

from softfloat.protocol import Array

from ..arguments import FileName, checked_path
from ..engines.library import check_threads, installed_version
from ..errors import RefnxError, about, log
from ..frontends.vit.graph import Options
from ..graph.feeds import checked_feeds
from ..runners.adapters import adapters, onnx_runtime
from ..runners.base import Runner
from ..runners.registry import GPUS, open_runner, parse, try_runner
from .cache import Cache, default_folder
from .probe import require_finite

# ViT-H's mixed weights take 1.3 GB. A card sold as 3 GB reports a little under 3,072 MB.
_LEAST_MEGABYTES = 2900
# Why the GPU is off for this process. The first reason is the one that was reported.
_failures: list[RefnxError] = []


@dataclass(frozen=True)
class Result:
    outputs: dict[str, Array]
    # The runner that computed them, and the key to store them under.
    device: str
    cache_key: str


class Backbone(AbstractContextManager["Backbone"]):
    """Runs a checkpoint on a GPU, or on the CPU once a GPU fails. Calls from threads take turns.

    Args:
        checkpoint: As for `build`, and so are `variant`, `heads` and `patch_padding`.
        device: `auto`, `cpu`, or a GPU runner such as `directml:1`. The default is the variable
            REFNX_VIT_DEVICE, else `auto`.
        cache: The folder for built graphs. The default is REFNX_VIT_CACHE, else the user's cache.
        threads: The default is all cores.

    Example:
        >>> with refnx.vit.Backbone("vitpose-h.pth", variant="heatmaps") as net:  # doctest: +SKIP
        ...     heatmaps = net.run(np.zeros((1, 3, 256, 192), np.float32)).outputs["heatmaps"]
    """

    def __init__(
        self,
        checkpoint: FileName,
        *,
        variant: str,
        device: str | None = None,
        heads: int | None = None,
        patch_padding: int = 2,
        cache: FileName | None = None,
        threads: int | None = None,
    ) -> None:
        check_threads(threads)
        self._options, self._threads = Options(variant, "mixed", heads, patch_padding), threads
        gpu = _gpu_for(device or os.environ.get("REFNX_VIT_DEVICE") or "auto")
        folder = checked_path(cache or default_folder(), "cache")
        self._cache = Cache(folder, checked_path(checkpoint, "checkpoint"))
        self._lock = threading.Lock()
        if not gpu or _failures or not self._start_gpu(gpu):
            self._start_cpu()

    @property
    def device(self) -> str:
        """`cpu`, or the GPU runner. A failure in the next call would change it."""
        return self._device_and_key[0]

    @property
    def cache_key(self) -> str:
        """For looking up stored results. It covers the checkpoint, the options and the device."""
        return self._device_and_key[1]

    def run(self, x: ArrayLike, /) -> Result:
        """Run the variant on `x`, its `image` or `tokens`, which must be finite float32.

        Returns:
            The `outputs` by name, the `device` that computed them, and their `cache_key`.
        """
        with self._lock:
            graph = self._runner.model.graph
            # Checked first, so that a caller's mistake is not held against the GPU.
            feeds = checked_feeds(graph, {graph.inputs[0].name: x})
            require_finite(feeds)
            if not all(array.size for array in feeds.values()):
                raise RefnxError("the input has no tokens")
            if self.device != "cpu":
                if outputs := self._on_gpu(feeds):
                    return Result(outputs, *self._device_and_key)
                self._runner.close()
                self._start_cpu()
            return Result(self._runner.run(feeds), *self._device_and_key)

    def close(self) -> None:
        """Free the GPU's memory."""
        with self._lock:
            self._runner.close()

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _on_gpu(self, feeds: Mapping[str, Array]) -> dict[str, Array] | None:
        if not _failures:
            try:
                require_finite(outputs := self._runner.run(feeds))
                return outputs
            except RefnxError as error:
                _turn_off(self.device, error)
        return None

    def _start_gpu(self, on: str) -> bool:
        # A provider that cannot start is common, and should not cost a build.
        if not (found := try_runner(on)).usable:
            return _turn_off(on, RefnxError(found.detail))
        try:
            model, probe = self._cache.get(self._options)
            if probe is None or probe.overflows:
                raise RefnxError("the model overflows f16")
        except RefnxError as error:
            # The GPU is not at fault. If the checkpoint is, this raises.
            self._cache.get(replace(self._options, precision="f32"))
            log.warning("the backbone runs on the CPU, since it has no mixed graph: %s", error)
            return False
        runner = None
        try:
            runner = open_runner(on, model, threads=self._threads)
            probe.check(runner.run(probe.feeds))
        except RefnxError as error:
            if runner:
                runner.close()
            return _turn_off(on, error)
        self._use(runner, on, self._options)
        return True

    def _start_cpu(self) -> None:
        options = replace(self._options, precision="f32")
        runner = open_runner("fast", self._cache.get(options)[0], threads=self._threads)
        self._use(runner, "cpu", options)

    def _use(self, runner: Runner, device: str, options: Options) -> None:
        record = runner.record()
        versions = record["versions"], installed_version()
        key = self._cache.key(options, device, record["device"], *versions)
        self._runner = runner
        self._device_and_key = (device, f"{'cpu' if device == 'cpu' else 'gpu'}-{key}")


def _turn_off(on: str, error: RefnxError) -> bool:
    # Without its traceback, which would keep the session and its memory alive.
    _failures.append(failure := RefnxError(str(error)))
    if _failures[0] is failure:
        log.warning("%s failed, so the backbone runs on the CPU from now on: %s", on, error)
    return False


def _gpu_for(device: str) -> str | None:
    if device == "cpu":
        return None
    if device != "auto":
        with about(f"device {device!r}"):
            if str(device).partition(":")[0] not in GPUS:
                raise RefnxError(f"choose from auto, cpu, {', '.join(GPUS)}")
            return str(parse(device))
    with suppress(RefnxError):
        for adapter in adapters("directml")[:1]:
            if (adapter.megabytes or 0) >= _LEAST_MEGABYTES:
                return f"directml:{adapter.index}"
    with suppress(RefnxError):
        onnx_runtime("cuda")
        return "cuda"
    return None
