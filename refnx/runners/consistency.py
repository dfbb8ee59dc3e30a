"""Whether a dump shows the run that it claims to."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from softfloat.protocol import Array

from ..golden.compare import compare_arrays
from ..model.graph import Graph
from ..values import FORMAT_OF

# Their output cannot be all finite when an input is not.
_PROPAGATING = {
    *("Abs", "Add", "Cast", "Concat", "Flatten", "Identity", "LayerNormalization", "MatMul"),
    *("Mul", "Neg", "ReduceMean", "ReduceSum", "Reshape", "Sqrt", "Squeeze", "Sub", "Transpose"),
    "Unsqueeze",
}


def changed(plain: Mapping[str, Array], exposed: Mapping[str, Array]) -> dict[str, str]:
    """For each output that exposing the intermediates changed, by how much."""
    rows = (compare_arrays(name, array, exposed[name]) for name, array in plain.items())
    return {row.name: row.summary() for row in rows if not row.equal}


def contradicted(graph: Graph, tensors: Mapping[str, Array]) -> list[str]:
    """The tensors shown with an infinity or NaN that a later node cannot have been given."""
    with np.errstate(invalid="ignore"):
        finite = {
            name: bool(np.isfinite(array).all())
            for name, array in tensors.items()
            if array.dtype in FORMAT_OF and array.size
        }
    nodes = (n for n in graph.nodes if n.op in _PROPAGATING and finite.get(n.outputs[0]))
    return list(dict.fromkeys(x for node in nodes for x in node.inputs if finite.get(x) is False))
