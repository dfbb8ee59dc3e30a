"""The planner keeps the meaning of graphs that it was not written for."""

import warnings
from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests

import refnx
import refnx.fast
from refnx import RefnxError
from refnx.frontends.graph_builder import Builder
from refnx.frontends.sources import load_model
from refnx.graph.ir import Port


def assert_agree(model, feeds, label, **options):
    expected = refnx.Interpreter(model).run(None, feeds)
    fast = refnx.fast.Interpreter(model, **options)
    for _ in range(2):
        for got, wanted in zip(fast.run(None, feeds), expected, strict=True):
            assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), label
            if got.dtype != np.float32:
                assert got.tobytes() == wanted.tobytes(), label
                continue
            scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
            np.testing.assert_allclose(got, wanted, 0, 2e-4 * scale, err_msg=label)


def random_graph(rng):
    """Tensors are all [n, n, n, n], so that a wrong axis gives wrong values and no error."""
    builder, n = Builder(), int(rng.choice([2, 4]))
    names = ["x", "z"]

    def constant(*shape):
        values = rng.uniform(0.5, 1, shape) * rng.choice([-1, 1], shape)
        return builder.weight(
            f"w{len(builder.weights)}",
            np.asarray(values / max(1, np.prod(shape[1:])) ** 0.5, np.float32),
        )

    def spread():
        return constant(
            *[(), (1,), (n,), (n, 1), (n, 1, 1), (n, 1, 1, 1), (n,) * 4][rng.integers(7)]
        )

    def earlier():
        return names[-1] if rng.random() < 0.7 else str(rng.choice(names))

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    def add(op, *inputs, **attributes):
        return builder.node(op, f"h{len(builder.nodes)}", *inputs, **attributes)

    def reshaped(x, *shape):
        return add("Reshape", x, builder.weight(f"w{len(builder.weights)}", np.array(shape)))

    steps = [
        lambda x: add("Conv", x, constant(n, n, 3, 3), pads=pick([1] * 4, [2, 0, 0, 2])),
        lambda x: add("Conv", x, constant(n, 1, 1, 1), constant(n), group=n),
        lambda x: add("MatMul", x, pick(constant(n, n), str(rng.choice(names)))),
        lambda x: add(
            "MatMul", add("Softmax", add("MatMul", x, earlier()), axis=pick(-1, 2)), earlier()
        ),
        lambda x: add(pick("Add", "Mul", "Sub"), *rng.permutation([x, spread()]).tolist()),
        lambda x: add("Div", x, spread()),
        lambda x: add("Add", x, str(rng.choice(names))),
        lambda x: add(pick("Relu", "Gelu", "LeakyRelu", "Tanh", "Identity"), x),
        lambda x: add("PRelu", x, spread()),
        lambda x: add("Mul", pick(x, earlier()), add("Sigmoid", x)),
        lambda x: add("Transpose", x, perm=rng.permutation(4).tolist()),
        lambda x: reshaped(add("Transpose", reshaped(x, n * n, n, n), perm=[1, 0, 2]), n, n, n, n),
        lambda x: add("GroupNormalization", x, constant(n), constant(n), num_groups=2, epsilon=0.1),
        lambda x: add("LayerNormalization", x, constant(n), axis=pick(-1, 2), epsilon=0.1),
        lambda x: add(
            pick("MaxPool", "AveragePool"), x, kernel_shape=[2, 3], auto_pad="SAME_LOWER"
        ),
        lambda x: add("Add", x, add("GlobalAveragePool", earlier())),
    ]
    for _ in range(rng.integers(2, 12)):
        names.append(pick(*steps)(earlier()))
    outputs = dict.fromkeys([names[-1], str(rng.choice(names))])
    model = builder.model([Port("x"), Port("z")], list(map(Port, outputs)), opset=24)
    return model, {name: rng.standard_normal((n,) * 4, np.float32) for name in "xz"}


@pytest.mark.parametrize("count", [150, pytest.param(2000, marks=pytest.mark.slow)])
def test_random_graphs(count):
    for seed in range(count):
        model, feeds = random_graph(np.random.default_rng(seed))
        assert_agree(model, feeds, f"seed {seed}", algorithm=["auto", "winograd2"][seed % 2])


@pytest.mark.slow
def test_onnx_s_node_tests_with_their_weights_fed_and_fixed():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases, ran = load_model_tests(kind="node"), 0
    for case in cases:
        inputs = case.data_sets[0][0]
        try:
            model = load_model(case.model)
            graph = model.graph
            if any(port.containers for port in (*graph.inputs, *graph.outputs)):
                continue
            arrays = (
                onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x
                for x in inputs
            )
            feeds = {
                port.name: np.asarray(x)
                for port, x in zip(graph.required_inputs(), arrays, strict=True)
            }
            refnx.Interpreter(model).run(None, feeds)
        except RefnxError:
            continue
        assert_agree(model, feeds, case.name)
        first = dict(list(feeds.items())[:1])
        fixed = replace(
            graph, weights=graph.weights | {n: x for n, x in feeds.items() if n not in first}
        )
        assert_agree(replace(model, graph=fixed), first, case.name)
        ran += 1
    assert ran > 1500
