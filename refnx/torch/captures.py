"""Running a model once, and writing what an audit needs of that run."""

import os
import platform
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch

from ..arguments import FileName, checked_path, require_switches
from ..errors import RefnxError, about
from ..frontends.aten.source_lines import Origin, source_line
from ..frontends.aten.tensors import is_plain
from ..frontends.aten.writer import OPSETS
from ..frontends.onnx_writer import to_message
from ..graph.ir import Model
from ..storage.atomic import AtomicFolder
from ..storage.captures import DATA, GRAPH, INDEX, TensorWriter, index_text
from .arguments import Arguments, result_leaves, title_of
from .twins import Twins
from .watcher import Watcher

Patterns = str | Iterable[str] | None


def capture(
    model: Callable[..., Any],
    args: Sequence[Any],
    out: FileName,
    *,
    kwargs: Mapping[str, Any] | None = None,
    backward: bool = False,
    spec: torch.nn.Module | None = None,
    include: Patterns = None,
    exclude: Patterns = None,
) -> Any:
    """Run `model(*args, **kwargs)` once, and write a folder for `refnx audit --outputs`.

    It needs no C library, and the audit of the folder needs no PyTorch.

    Args:
        model, args, kwargs, backward, spec, include, exclude: As for `run_audit`.
        out: A new or empty folder.

    Returns:
        What the model returned.

    Example:
        >>> import torch
        >>> _ = refnx.torch.capture(torch.nn.Linear(8, 8), (torch.ones(2, 8),), "linear.capture")
        >>> refnx.run_audit(outputs="linear.capture").verdict
        'ok'
    """
    require_switches(backward=backward)
    Arguments(model, args, "model")
    if not isinstance(kwargs, Mapping | None):
        raise RefnxError(f"kwargs must be a dictionary, not {type(kwargs).__name__}")
    folder, root = checked_path(out, "out"), getattr(model, "__self__", model)
    watches = _selection(_patterns(include, "include", root), _patterns(exclude, "exclude", root))
    with AtomicFolder(folder) as staging:
        with about(folder):
            file = staging.enter_context((staging.hidden / DATA).open("xb"))
        tensors = TensorWriter(file, folder)
        watcher = Watcher(root, tensors, watches)
        staging.enter_context(watcher.hooks)
        for path, module in root.named_modules() if isinstance(root, torch.nn.Module) else ():
            if path and hasattr(module, "_orig_mod") and watches(path):
                hook = partial(watcher.compiled_returned, path)
                watcher.hooks.enter_context(module.register_forward_hook(hook))
        twins = None if spec is None else Twins(watcher, root, spec)
        with twins or nullcontext(), torch.enable_grad() if backward else nullcontext(), watcher:
            returned = model(*args, **kwargs or {})
            results = _tensors_of(returned)
            outputs = _outputs(watcher, results)
            if backward:
                gradients = _backward(watcher, results)
                _outputs(watcher, gradients)
            if twins:
                with watcher.aside():
                    twins.finish()
        if not watcher.calls:
            raise RefnxError(f"{title_of(model)} ran no operator in the modules that are watched")
        numbers = _without(watcher, twins.covered if twins else set())
        # An ONNX graph needs an output, even if no call has nodes.
        writer = watcher.recorder.writer
        graph = writer.graph(watcher.kept or [writer.scalar(0, torch.int64).name])
        nodes = tuple(replace(node, name=numbers[node.name]) for node in graph.nodes)
        message = to_message(Model(replace(graph, nodes=nodes), OPSETS, None, str))
        staging.write(Path(GRAPH), message.SerializeToString())
        run = _record(root, next((x.device for x in results.values()), torch.device("cpu")))
        staging.write(Path(INDEX), index_text(run, watcher.calls, outputs, tensors))
        with about(folder):
            file.flush()
            os.fsync(file.fileno())
            file.close()
        staging.publish()
    return returned


def _patterns(given: Patterns, argument: str, root: object) -> list[str] | None:
    if given is None:
        return None
    with about(argument, TypeError):
        patterns = [given] if isinstance(given, str) else list(given)
    paths = (
        [path for path, _ in root.named_modules()] if isinstance(root, torch.nn.Module) else None
    )
    for pattern in patterns:
        if not isinstance(pattern, str):
            raise RefnxError(f"{argument} takes patterns of modules' names, not {pattern!r}")
        if paths and not any(fnmatchcase(path, pattern) for path in paths):
            raise RefnxError(f"{argument}: no module's name matches {pattern!r}")
    return patterns


def _selection(include: list[str] | None, exclude: list[str] | None) -> Callable[[str], bool]:
    """A pattern that matches a module matches those inside it too."""

    def matches(path: str, patterns: list[str]) -> bool:
        parts = path.split(".")
        above = (".".join(parts[:count]) for count in range(len(parts) + 1))
        return any(fnmatchcase(each, pattern) for each in above for pattern in patterns)

    @cache
    def watches(path: str) -> bool:
        return (include is None or matches(path, include)) and not matches(path, exclude or [])

    return watches


def _tensors_of(returned: Any) -> dict[str, torch.Tensor]:
    leaves = result_leaves(returned).items()
    return {name: x for name, x in leaves if isinstance(x, torch.Tensor) and is_plain(x)}


def _outputs(watcher: Watcher, results: Mapping[str, torch.Tensor]) -> dict[str, str]:
    """For each, the tensor of the graph that filled its memory."""
    with watcher.aside():
        watcher.notice_writes(list(results.values()), Origin("", source_line()))
        found = {name: watcher.recorder.contents(x) for name, x in results.items()}
    return {name: ref.name for name, ref in found.items() if ref}


def _backward(watcher: Watcher, results: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """From the loss if there is one, and else from normal values. No `.grad` is changed."""
    ends = [x for x in results.values() if x.requires_grad]
    ends = [x for x in ends if not x.ndim][:1] or ends
    if not ends:
        raise RefnxError("backward=True, but no result of the model requires a gradient")
    generator = torch.Generator().manual_seed(0)
    with watcher.aside():
        upstream = [
            torch.randn(x.shape, generator=generator).to(x) if x.ndim else torch.ones_like(x)
            for x in ends
        ]
        watcher.take_as_given(upstream)
    nodes = [x.grad_fn for x in ends if x.grad_fn]
    seen = set(nodes)
    for node in nodes:
        later = {each for each, _ in node.next_functions if each} - seen
        nodes += [each for each, _ in node.next_functions if each in later]
        seen |= later
    leaves = [node.variable for node in dict.fromkeys(nodes) if hasattr(node, "variable")]
    # Autocast is for the forward pass alone.
    with torch._C._DisableAutocast():
        gradients = torch.autograd.grad(ends, leaves or ends, upstream, allow_unused=True)
    return _tensors_of(gradients)


def _without(watcher: Watcher, dropped: set[int]) -> dict[str, str]:
    """Drops calls that have no nodes, and gives the new number of each of the others."""
    kept = [index for index in range(len(watcher.calls)) if index not in dropped]
    watcher.calls = [watcher.calls[index] for index in kept]
    return {str(old): str(new) for new, old in enumerate(kept)}


def _record(root: object, device: torch.device) -> dict[str, str]:
    gpu = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type.upper()
    return {
        "model": title_of(root),  # type: ignore[arg-type]
        "torch": str(torch.__version__),
        "device": gpu,
        "device_type": device.type,
        "system": platform.platform(),
    }
