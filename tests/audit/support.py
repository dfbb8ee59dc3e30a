"""Small graphs and their operands."""

import numpy as np
from onnx.helper import make_node


def node(op, inputs, output, **attributes):
    return make_node(op, inputs.split(), [output], name=output, **attributes)


def normal(*shape, dtype="f4", seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)
