"""One sample's run on a runner, with a record of how it ran and checks of its tensors."""

import platform
from collections.abc import Mapping
from typing import Any

import numpy as np

from softfloat.protocol import Array

from ..errors import RefnxError, listed
from ..graph.ir import Model
from ..graph.values import FORMAT_OF
from ..judging.metrics import compare_arrays
from ..operators.registry import traits_of
from ..operators.traits import Trait
from ..version import installed_version
from .base import Runner

# Undoing a fusion reorders f32 sums, which moves the outputs by a few times 1e-7. One more
# rounding to f16 moves them by 1e-4.
_NOISE = 1e-5


def capture(
    runner: Runner, feeds: Mapping[str, Array], *, expose: bool
) -> tuple[dict[str, Array], dict[str, Any]]:
    """(tensors, record). With `expose`, a second run gives all the tensors."""
    tensors, checks = runner.run(feeds), dict[str, Any]()
    if lacking := [name for name in runner.output_names if name not in tensors]:
        raise RefnxError(f"a dump holds only tensors, and {listed(lacking)} is not")
    if expose:
        plain, tensors = tensors, runner.run(feeds, expose=True)
        checks["changed_by_exposing"] = _changed(plain, tensors)
        checks["contradicted"] = _contradicted(runner.model, tensors)
    record = {"runner": str(runner.spec), "system": platform.platform(), **runner.record()}
    record["versions"] = {"refnx": installed_version(), **record["versions"]}
    return tensors, record | checks


def warnings_of(record: Mapping[str, Any]) -> list[str]:
    """A sentence for each reason to distrust a run's tensors. The record may be from any file."""
    found = []
    if isinstance(changed := record.get("changed_by_exposing"), dict) and changed:
        name, summary = next(iter(changed.items()))
        more = f" and {len(changed) - 1} more" if len(changed) > 1 else ""
        found.append(
            f"Exposing the intermediates changes output {name!r} ({summary}){more}, so a plain "
            "run computes something else. Audit that too, with --keep outputs."
        )
    if isinstance(names := record.get("contradicted"), list) and names:
        found.append(
            f"The dump contradicts itself: {listed(names, 3)} is not finite, but a later node "
            "read finite values."
        )
    return found


def _changed(plain: Mapping[str, Array], exposed: Mapping[str, Array]) -> dict[str, str]:
    """For each output that exposing the intermediates changed beyond noise, by how much."""
    found = {}
    for name, array in plain.items():
        row = compare_arrays(name, array, exposed[name])
        noise = array.dtype in FORMAT_OF and row.relative_l2 <= _NOISE and not row.non_finite
        if row.note or (row.differing and not noise):
            found[name] = row.summary()
    return found


def _contradicted(model: Model, tensors: Mapping[str, Array]) -> list[str]:
    """The tensors shown with an infinity or NaN that a later node cannot have been given."""
    with np.errstate(invalid="ignore"):
        finite = {
            name: bool(np.isfinite(array).all())
            for name, array in tensors.items()
            if array.dtype in FORMAT_OF and array.size
        }
    nodes = (
        node
        for node in model.graph.nodes
        if Trait.PROPAGATES_NAN in traits_of(node, model.opsets)
        and any(map(finite.get, node.outputs[:1]))
    )
    return list(dict.fromkeys(x for node in nodes for x in node.inputs if finite.get(x) is False))
