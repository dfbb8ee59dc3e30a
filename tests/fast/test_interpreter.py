"""The fast path's planner, and its life among threads and processes."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx import helper

import refnx
import refnx.fast
import softfloat
from refnx import RefnxError
from refnx.frontends.sources import load_model
from refnx.inputs.samples import single_sample
from tests.fast.kernels import ALGORITHMS
from tests.support.models import assert_identical, f32, model_of, normal
from tools.benchmark.models import as_pytorch_exports


def assert_close(actual, expected, limit=2e-5):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert np.linalg.norm(actual - expected) <= limit * np.linalg.norm(expected)


def kernels_of(model, feeds, **options):
    """The plan's kernels other than copies and views, once the outputs match the reference's."""
    fast = refnx.fast.Interpreter(model, **options)
    for actual, expected in zip(
        fast.run(None, feeds), refnx.Interpreter(model).run(None, feeds), strict=True
    ):
        assert_close(actual, expected)
    kernels = [line.split("  ")[0] for line in fast.plan(feeds).splitlines()[:-1]]
    return [kernel for kernel in kernels if not kernel.startswith(("copy", "view"))]


def written(text, feeds, outputs=("y",), opset=17, **weights):
    """A model from lines of `output = Op inputs... name=value...`."""
    nodes = []
    for line in text.split(";"):
        output, _, op, *terms = line.split()
        attributes = {
            k: eval(v) for k, _, v in (term.partition("=") for term in terms if "=" in term)
        }
        nodes.append(
            helper.make_node(
                op, [t for t in terms if "=" not in t], output.split(","), **attributes
            )
        )
    weights = {
        name: np.float32(x) if isinstance(x, float) else np.asarray(x)
        for name, x in weights.items()
    }
    return model_of(nodes, feeds, outputs, opset=opset, weights=weights)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_pytorch_s_resblock_becomes_two_convolutions(algorithm):
    feeds = {"x": normal(2, 64, 9, 7)}
    model = as_pytorch_exports(load_model("resblock"), feeds)
    assert (
        kernels_of(model, feeds, algorithm=algorithm)
        == ["group statistics", f"conv {algorithm}"] * 2
    )


@pytest.mark.parametrize("exported", [False, True])
def test_an_iresnet_needs_no_step_of_the_reference(exported):
    model, feeds = load_model("iresnet-tiny"), {"input": normal(2, 3, 112, 112)}
    kernels = kernels_of(as_pytorch_exports(model, feeds) if exported else model, feeds)
    assert [kernel for kernel in kernels if not kernel.startswith("conv")] == ["pointwise", "gemm"]


@pytest.mark.parametrize(
    ("ending", "fused"),
    [
        ("m = Mul h a; y = Mul m half", True),
        ("m = Mul a half; y = Mul h m", True),
        ("m = Mul half h; y = Mul m a", True),
        ("m = Mul h a; y = Mul m root", False),
    ],
)
def test_each_spelling_of_gelu(ending, fused):
    feeds, constants = {"x": normal(3, 5, 20)}, {"root": 2**0.5, "one": 1.0, "half": 0.5}
    text = f"h = MatMul x w; d = Div h root; e = Erf d; a = Add e one; {ending}"
    assert (
        kernels_of(written(text, feeds, w=normal(20, 7), **constants), feeds) == ["gemm"]
    ) == fused


def test_a_layer_norm_and_attention_spelled_out():
    feeds = {
        "x": normal(2, 5, 12),
        "mask": f32([0] * 5, [0, 0, -np.inf, 0, 0], *[[-np.inf] * 5] * 3),
    }
    text = """m = ReduceMean x axes=[-1]; d = Sub x m; p = Pow d two; r = ReduceMean p axes=[-1];
        e = Add r eps; s = Sqrt e; n = Div d s; g = Mul n gamma; all = MatMul g w;
        split = Reshape all shape; heads = Transpose split perm=[2,0,3,1,4]; q = Gather heads i0;
        k = Gather heads i1; v = Gather heads i2; kt = Transpose k perm=[0,1,3,2]; qs = Mul q eps2;
        qk = MatMul qs kt; scaled = Div qk two; masked = Add scaled mask; soft = Softmax masked;
        bad = IsNaN soft; safe = Where bad zero soft; y = MatMul safe v"""
    constants = {"two": 2.0, "eps": 1e-3, "eps2": 0.3, "zero": 0.0, "i0": 0, "i1": 1, "i2": -1}
    model = written(
        text, feeds, gamma=normal(12), w=normal(12, 24), shape=[2, 5, 3, 2, 4], **constants
    )
    assert kernels_of(model, feeds) == ["layer norm", "gemm", "attention"]


def test_a_tensor_with_another_reader_is_not_fused_away():
    feeds = {"x": normal(1, 3, 6, 6)}
    model = written(
        "c = Conv x w; r = Relu c; y = Add r c", feeds, ["y", "r"], w=normal(5, 3, 1, 1)
    )
    assert kernels_of(model, feeds) == ["conv direct", "pointwise", "pointwise"]


def test_a_residual_that_is_read_later_is_not_overwritten():
    feeds = {"x": normal(1, 4, 6, 6)}
    text = "r = Conv x w pads=[1]*4; h = Relu x; c = Conv h w pads=[1]*4; s = Add c r; y = Mul s r"
    assert (
        kernels_of(written(text, feeds, w=normal(4, 4, 3, 3)), feeds, algorithm="winograd4")[-1]
        == "reference"
    )


def test_the_reference_s_views_outlive_the_buffers_under_them():
    feeds = {"x": normal(4, 4), "start": np.array([1]), "end": np.array([3])}
    text = """a = Relu x; cut = Slice a start end; b = Softmax x; c = MatMul b b; d = Softmax c;
        y = Concat cut d axis=0"""
    assert "reference" in kernels_of(written(text, feeds), feeds)


def test_a_shape_that_depends_on_values():
    feeds = {"x": f32(1, -2, 3, -4)}
    model = written("r = Relu x; at = NonZero r; f = Cast at to=1; y = Softmax f", feeds)
    fast = refnx.fast.Interpreter(model)
    for x in (f32(0, 0, 0, 0), feeds["x"], f32(1, 2, 3, 4)):
        assert_identical(
            *(runner.run(None, {"x": x})[0] for runner in (fast, refnx.Interpreter(model)))
        )


def test_a_long_chain_of_offsets():
    feeds = {"x0": normal(3, 4)}
    text = ";".join(f"x{n + 1} = Add x{n} one" for n in range(400))
    assert set(kernels_of(written(text, feeds, ["x400"], one=1.0), feeds)) == {"pointwise"}


def test_other_shapes_get_plans_of_their_own():
    fast, reference = refnx.fast.Interpreter("resblock"), refnx.Interpreter("resblock")
    for shape in [(1, 64, n, 5) for n in (3, 9, 1, 20, 7, 3)] + [(0, 64, 2, 2)]:
        assert_close(*(runner.run(None, {"x": normal(*shape)})[0] for runner in (fast, reference)))


def test_tensors_between_kernels_come_without_changing_the_result():
    model = load_model("iresnet-tiny")
    fast, feeds = refnx.fast.Interpreter(model), single_sample(model, None, 0, {}).feeds
    names = fast.kept_names(feeds)
    kept = fast.run(names, feeds)
    assert len(names) > 15
    assert_identical(kept[-1], fast.run(None, feeds)[0])
    for actual, expected in zip(kept, refnx.Interpreter(model).run(names, feeds), strict=True):
        assert_close(actual, expected)
    with pytest.raises(RefnxError, match="fuses or folds away 'stem'"):
        fast.run(["stem"], feeds)


def test_the_layers_on_arrays():
    x, halves = normal(2, 4, 5, 6), [normal(4), normal(4), normal(6, 4, 3, 3), normal(6)]
    halves += [normal(6), normal(6), normal(6, 6, 3, 3), normal(6)]
    extras = {"time_embedding": normal(2, 6), "shortcut_weight": normal(6, 4, 1, 1)}
    for name, args, options in [
        ("silu", [x], {}),
        ("conv2d", [x, normal(6, 2, 2, 3)], {"stride": 2, "padding": 1, "groups": 2}),
        (
            "conv2d",
            [x, normal(6, 4, 2, 3)],
            {"stride": (2, 1), "padding": (0, 2), "dilation": [1, 2]},
        ),
        ("group_norm", [x, 2, *halves[:2]], {}),
        ("resblock", [x, *halves], {"groups": 2, **extras}),
    ]:

        def bits(value):
            return softfloat.to_bits(value) if isinstance(value, np.ndarray) else value

        expected = getattr(softfloat, name)(
            *map(bits, args), **{k: bits(v) for k, v in options.items()}
        )
        assert_close(getattr(refnx.fast, name)(*args, **options), softfloat.from_bits(expected))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: refnx.fast.silu(np.ones(3)), "x must be float32, not float64"),
        (lambda: refnx.fast.conv2d(normal(1, 3, 4, 4), normal(2, 5, 3, 3)), "has 3 channels"),
        (lambda: refnx.fast.conv2d(normal(1, 3, 2, 2), normal(2, 3, 3, 3)), "kernel spans"),
        (lambda: refnx.fast.conv2d(normal(1, 3, 4, 4), normal(2, 3, 3, 3), normal(3)), "bias must"),
        (lambda: refnx.fast.group_norm(normal(1, 6, 2), 4, normal(6), normal(6)), "4 groups"),
        (lambda: refnx.fast.group_norm(normal(1, 6, 2), 2, normal(5), normal(6)), "one value per"),
        (
            lambda: refnx.fast.conv2d(normal(1, 3, 4, 4), normal(2, 3, 3, 3), stride=1.5),
            "stride must",
        ),
        (lambda: refnx.fast.group_norm(normal(1, 6, 2), 2.5, normal(6), normal(6)), "integer"),
        (lambda: refnx.fast.Interpreter("resblock", algorithm="fft"), "algorithm must be"),
    ],
)
def test_bad_arguments_never_reach_the_kernels(call, message):
    with pytest.raises(RefnxError, match=message):
        call()


def test_threads_may_share_an_interpreter():
    fast = refnx.fast.Interpreter("resblock")
    feeds = [{"x": normal(1, 64, 12, 12 + index % 6) * (1 + index)} for index in range(36)]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda feed: fast.run(None, feed)[0], feeds))
    for y, feed in zip(together, feeds, strict=True):
        assert_identical(y, fast.run(None, feed)[0])


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork here")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize(
    "kind", [refnx.fast.Interpreter, refnx.Interpreter], ids=["fast", "reference"]
)
def test_a_forked_child_does_not_hang(kind):
    interpreter, feeds = kind("resblock", threads=2), {"x": normal(1, 64, 32, 32)}
    (y,) = interpreter.run(None, feeds)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: assert_identical(interpreter.run(None, feeds)[0], y), daemon=True
    )
    child.start()
    child.join(120)
    assert child.exitcode == 0


@pytest.mark.parametrize(
    ("option", "kernel"),
    [
        ("right_window_size=0", "reference"),
        ("left_window_size=0", "reference"),
        ("left_window_size=-1", "attention"),
    ],
)
def test_attention_with_a_window(option, kernel):
    feeds = {"x": normal(1, 2, 5, 4)}
    model = written(f"y = Attention x x x {option}", feeds, opset=25)
    assert kernels_of(model, feeds) == [kernel]


@pytest.mark.parametrize(
    ("bias", "kernel"), [((), "gemm"), ((40,), "gemm"), ((3, 1), "reference")], ids=str
)
def test_the_bias_of_a_gemm_on_three_axes(bias, kernel):
    feeds = {"x": normal(2, 3, 5)}
    model = written("y = Gemm x w c", feeds, opset=29, w=normal(5, 40), c=normal(*bias))
    assert kernels_of(model, feeds) == [kernel]
