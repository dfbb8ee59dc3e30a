"""Small graphs and their operands."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from onnx.helper import make_node

import refnx
from tests.support.models import model_of


def node(op, inputs, output, **attributes):
    return make_node(op, inputs.split(), [output], name=output, **attributes)


def normal(*shape, dtype="f4", seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def audit(nodes, feeds, outputs=None, weights=None):
    """Without `outputs`, the run is the reference's own."""
    model = model_of(nodes, feeds, nodes[-1].output, weights=weights)
    if outputs is None:
        names = [each.output[0] for each in nodes]
        outputs = dict(zip(names, refnx.Interpreter(model).run(names, feeds), strict=True))
    return refnx.run_audit(model, inputs=feeds, outputs=outputs)


def findings(report):
    return [(each.name, each.verdict, each.cause) for each in report.findings]


def of_one(op, y, *inputs, **attributes):
    feeds = {f"x{index}": x for index, x in enumerate(inputs)}
    (found,) = audit([node(op, " ".join(feeds), "y", **attributes)], feeds, {"y": y}).nodes
    return found.verdict, found.cause, found.figures["match"]


def wide(a, b):
    return a.astype("f8") @ b.astype("f8")


def term_by_term(a, b):
    total = np.zeros((len(a), b.shape[1]), a.dtype)
    for k in range(len(b)):
        total += a[:, k, None] * b[k]
    return total


def convolved(x, weight, padding=0.0):
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=padding)
    windows = sliding_window_view(padded, (3, 3), (2, 3))
    return np.einsum("nchwij,mcij->nmhw", windows, weight, optimize=True)
