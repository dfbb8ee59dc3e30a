"""Every tuned kernel passes its gate, on each instruction set that this machine has."""

import numpy as np
import pytest
from onnx import helper

import refnx.fast
from refnx.engines.library import library
from refnx.fast import lowering, program
from refnx.frontends import layers
from refnx.testing import assert_matches, gate
from refnx.testing.examples import Call
from refnx.testing.operations import find_operation
from tests.fast.kernels import ALGORITHMS, IRESNET_BLOCK, KERNELS, X, graph
from tests.support.models import assert_identical, f32, model_of, normal


@pytest.fixture(params=list(library().isas), autouse=True)
def isa(request, monkeypatch):
    """Each buffer is an allocation of its own, full of NaNs. So AddressSanitizer sees an overrun,
    and a gate sees a read of what was never written."""
    monkeypatch.setenv("REFNX_ISA", request.param)

    def poisoned(count):
        return np.full(count, np.nan, np.float32)

    def array(frame, view):
        own = vars(frame).setdefault("own", {})
        return view.on(own.setdefault(view.buffer, poisoned(view.buffer.size // 4)), 0)

    monkeypatch.setattr(program.Frame, "array", array)
    monkeypatch.setattr(lowering, "aligned_floats", poisoned)
    return request.param


def run(problem, fed=1, algorithm="direct", kernel=""):
    """The result, once the plan is seen to use the kernel and threads not to matter."""
    model, feeds = problem.with_constant_weights(fed)
    one, three = (refnx.fast.Interpreter(model, threads=n, algorithm=algorithm) for n in (1, 3))
    plan = one.plan(feeds)
    assert " 0 on the reference engine" in plan, plan
    assert any(line.startswith(kernel) for line in plan.splitlines()), plan
    (y,) = one.run(None, feeds)
    assert_identical(three.run(None, feeds)[0], y)
    return y


@pytest.mark.parametrize(
    ("name", "examples"),
    [(name, 24) for name in KERNELS]
    + [
        # A ResBlock's kernels each have a gate of their own too.
        pytest.param(
            name, 72, marks=[pytest.mark.slow] + [pytest.mark.thorough] * ("resblock" in name)
        )
        for name in KERNELS
    ],
)
def test_gate(name, examples, isa, request):
    if examples == 24 or isa != next(iter(library().isas)):
        request.getfixturevalue("small_tiles")
    entry = KERNELS[name]
    operation, algorithm = find_operation(entry.op), entry.options.get("algorithm", "direct")

    def kernel(*args, **kwargs):
        return run(operation.problem_of(Call(args, kwargs)), entry.fed, algorithm, entry.name)

    seed = list(library().isas).index(isa)
    # `run` has compared two runs already.
    gate(entry.op, kernel, examples=examples, seed=seed, deterministic=False, **entry.options)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize(
    ("batch", "channels", "size", "filters"),
    [(2, 5, 70, 70), (1, 400, 7, 130), (3, 70, 9, 384)],
    ids=["many tiles", "long sums", "many filters"],
)
def test_convolutions_of_several_blocks(algorithm, batch, channels, size, filters):
    x, weight = normal(batch, channels, size, size + 1), normal(filters, channels, 3, 3)
    y = run(layers.conv2d(x, weight, None, 1, 1), 1, algorithm)
    assert_matches(y, "conv2d", x, weight, None, 1, 1, algorithm=algorithm)


@pytest.mark.slow
def test_weights_too_large_for_the_cache_over_several_blocks():
    x, weight = normal(1, 512, 50, 50), normal(128, 512, 3, 3)
    y = run(layers.conv2d(x, weight, None, 1, 1), 1, "winograd6")
    assert_matches(y, "conv2d", x, weight, None, 1, 1, algorithm="winograd6")


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_zero_weights_give_an_exact_residual(algorithm):
    x, residual, ones = normal(2, 19, 9, 11), normal(2, 21, 9, 11), np.ones((21, 1, 1), np.float32)
    zeros = np.zeros((21, 19, 3, 3), np.float32), np.zeros(21, np.float32)
    call = Call((x, residual, *zeros, normal(19, 1, 1), normal(19, 1, 1), ones))
    assert_identical(run(find_operation(IRESNET_BLOCK).problem_of(call), 2, algorithm), residual)
    half = (normal(19), normal(19), zeros[0][:19], None)
    assert_identical(refnx.fast.resblock(x, *half, *half, groups=1, algorithm=algorithm), x)


@pytest.mark.parametrize("shape", [(1, 3, 70, 67), (3, 130, 5, 17), (2, 1, 1, 40)])
def test_changes_of_layout_keep_every_element(shape):
    model, x = graph(X, ("MaxPool", "x", {"kernel_shape": [1, 1]})), normal(*shape)
    x[0, 0, 0, :2] = np.nan, -np.inf
    for variant in (x, np.asfortranarray(x), x[:, ::-1, :, ::2]):
        (y,) = refnx.fast.Interpreter(model, threads=3).run(None, {"x": variant})
        assert_identical(y, np.ascontiguousarray(variant))


@pytest.mark.parametrize("then", [None, "direct", "winograd2"])
@pytest.mark.parametrize(
    "op", ["InstanceNormalization", "GroupNormalization", "BatchNormalization"]
)
def test_a_flat_channel_far_from_zero_leaves_the_bias(op, then):
    levels = f32(12345, 12345, -7e6, -7e6)
    feeds = {"x": np.broadcast_to(levels[:, None, None], (2, 4, 9, 11)).copy()}
    weights = {"scale": np.full(4, 1.3, "f"), "bias": np.full(4, 0.5, "f")}
    if op == "BatchNormalization":
        weights |= {"mean": levels, "variance": np.zeros(4, "f")}
    groups = {"num_groups": 2} if op == "GroupNormalization" else {}
    nodes = [helper.make_node(op, ["x", *weights], ["n" if then else "y"], **groups)]
    if then:
        weights["w"] = np.ones((1, 4, 3, 3), "f")
        nodes.append(helper.make_node("Conv", ["n", "w"], ["y"]))
    model = refnx.fast.Interpreter(
        model_of(nodes, feeds, weights=weights), algorithm=then or "auto"
    )
    assert " 0 on the reference engine" in model.plan(feeds)
    assert np.unique(model.run(None, feeds)[0]).tolist() == [18 if then else 0.5]
