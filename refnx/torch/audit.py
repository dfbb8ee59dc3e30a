"""The audit of a live run: a capture, judged at once."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from ..arguments import FileName
from ..audit.captures.run import audit_capture, require_places
from ..reports.report import AuditReport
from .captures import Patterns, capture


def run_audit(
    model: Callable[..., Any],
    args: Sequence[Any],
    *,
    kwargs: Mapping[str, Any] | None = None,
    backward: bool = False,
    spec: torch.nn.Module | None = None,
    include: Patterns = None,
    exclude: Patterns = None,
    json: FileName | None = None,
    html: FileName | None = None,
    extract: FileName | None = None,
) -> AuditReport:
    """Run `model(*args, **kwargs)` once, and judge each operator on the inputs that it had.

    Args:
        model: A module, one of its methods such as `generate`, or any function.
        args, kwargs: Its arguments, on any device.
        backward: Also run and judge the backward pass: of the first scalar that the model returns,
            or else of all its results under seeded gradients. No `.grad` is changed.
        spec: A twin of the model in plain PyTorch. A module that has another class or `forward`
            than its twin, or kernels that PyTorch does not dispatch, is judged against the twin.
        include, exclude: Patterns such as `"layers.*.mlp"` for the modules to watch, or not to.
        json, html: Files for the report.
        extract: A folder for a script that reproduces the first bad node.

    Returns:
        A report like that of `refnx.run_audit`. A node's name begins with its module's path.

    Example:
        >>> import torch
        >>> refnx.torch.run_audit(torch.nn.Linear(8, 8), (torch.ones(2, 8),), backward=True).verdict
        'ok'
    """
    require_places(None, json, html, extract)
    with TemporaryDirectory(prefix="refnx-") as home:
        folder, watched = Path(home, "capture"), {"include": include, "exclude": exclude}
        capture(model, args, folder, kwargs=kwargs, backward=backward, spec=spec, **watched)
        return audit_capture(folder, json=json, html=html, extract=extract)
