"""The list of tuned kernels, each as a graph that the planner must turn into that kernel alone."""

from dataclasses import dataclass, field

import numpy as np

from refnx.frontends.graph_builder import Builder
from refnx.graph.ir import Port

ALGORITHMS = ["direct", "winograd2", "winograd4", "winograd6"]


@dataclass(frozen=True)
class Kernel:
    op: object
    # What its line in the plan starts with.
    name: str
    # How many of the inputs are variables. The rest become constants.
    fed: int = 1
    options: dict = field(default_factory=dict)


def graph(ports, *steps, opset=24):
    """Each step is (op, inputs, attributes), and `_` is the result of the step before."""
    builder, last = Builder(), ""
    for index, (op, inputs, *attributes) in enumerate(steps):
        names = [last if name == "_" else name for name in inputs.split()]
        last = builder.node(op, f"h{index}", *names, **dict(*attributes))
    inputs = [Port(name, np.dtype(np.float32), tuple(shape)) for name, shape in ports.items()]
    return builder.model(inputs, [Port(last)], opset=opset)


X, SAME = {"x": ["N", "C", "H", "W"]}, {"pads": [1] * 4}
FILTER = {"w": ["M", "C", 3, 3], "b": ["M"]}
SMALL = {"N": [1, 2], "H": range(1, 15), "W": range(1, 15)}
IRESNET_BLOCK = graph(
    X | {"r": ["N", "M", "H", "W"]} | FILTER
    | {"scale": ["C", 1, 1], "offset": ["C", 1, 1], "slope": ["M", 1, 1]},
    ("Mul", "x scale"), ("Add", "_ offset"), ("Conv", "_ w b", SAME), ("Add", "_ r"),
    ("PRelu", "_ slope"),
)  # fmt: skip
RESNET_BLOCK = graph(
    X | FILTER | {"scale": ["M", 1, 1]}, ("Conv", "x w b", SAME), ("Mul", "_ scale"), ("Relu", "_")
)
DEPTHWISE = graph(
    {"x": ["N", 37, "H", "W"], "w": [37, 1, 3, 3], "b": [37]},
    ("Conv", "x w b", {"group": 37, "strides": [2, 1], "dilations": [1, 2], "pads": [1, 2, 1, 2]}),
    ("Swish", "_"),
)
LINEAR = {"x": ["M", "K"], "r": ["M", "N"], "w": ["K", "N"], "b": ["N"]}
NORM_SILU = graph(
    {"x": ["N", 36, "H", "W"], "gamma": [36], "beta": [36]},
    ("GroupNormalization", "x gamma beta", {"num_groups": 4}), ("Swish", "_"),
)  # fmt: skip

KERNELS = {
    **{
        f"{label} {algorithm}": Kernel(
            op, f"conv {algorithm}", fed, {"algorithm": algorithm, **limits}
        )
        for algorithm in ALGORITHMS
        for label, op, fed, limits in [
            ("conv2d", "conv2d", 1, {"bias": [False, True]}),
            ("resblock", "resblock", 1, {}),
            ("norm, conv, add, prelu", IRESNET_BLOCK, 2, SMALL),
            ("conv, scale, relu", RESNET_BLOCK, 1, SMALL),
        ]
    },
    "grouped and dilated": Kernel("conv2d", "conv d", 1, {"groups": True, "dilation": True}),
    "depthwise": Kernel(DEPTHWISE, "conv depthwise", 1, SMALL),
    "gemm": Kernel("matmul", "gemm"),
    "gemm, add, gelu": Kernel(
        graph(LINEAR, ("MatMul", "x w"), ("Add", "_ b"), ("Add", "_ r"), ("Gelu", "_")), "gemm", 2
    ),
    "matmul": Kernel("matmul", "matmul", 2),
    "attention": Kernel("attention", "attention", 4, {"mask": [False, True]}),
    "group norm": Kernel("group_norm", "pointwise"),
    "group norm, silu": Kernel(NORM_SILU, "pointwise", 1, SMALL),
    "layer norm": Kernel("layer_norm", "layer norm"),
    "softmax": Kernel("softmax", "softmax"),
    **{op: Kernel(op, "pointwise") for op in ("silu", "gelu", "gelu_tanh")},
    "max pool": Kernel("max_pool2d", "pool"),
    "average pool": Kernel("avg_pool2d", "pool", 1, {"count_include_pad": True}),
    "global pool": Kernel(graph(X, ("GlobalAveragePool", "x")), "pool", 1, SMALL),
}
