"""Verdicts in f16 and bf16, and on operators that jump. NumPy plays the kernel under audit."""

import math

import ml_dtypes
import numpy as np
import pytest
import rich
from onnx import TensorProto

import refnx
from refnx.audit.dumps import in_memory
from refnx.audit.graph_audit import GraphAudit
from refnx.execution.plan import Plan
from refnx.frontends.sources import load_model
from refnx.judging.bounds import winograd
from tests.audit.support import audit, convolved, findings, node, normal, of_one, term_by_term
from tests.support.models import f16, f32, model_of

BF16 = ml_dtypes.bfloat16
narrow = pytest.mark.parametrize("dtype", [np.float16, pytest.param(BF16, marks=pytest.mark.slow)])


class Network:
    """Eleven nodes, each computed in binary64 from the dump's own tensors and rounded once."""

    def __init__(self, dtype):
        self.dtype, self.feeds = dtype, {"x": normal(1, 16, 12, 12).astype(dtype)}
        arrays = {
            "w": normal(16, 16, 3, 3) / 12,
            "g": 1 + normal(16) / 8,
            "b": normal(16, seed=1) / 8,
            "m": normal(12, 12) / 3,
            "v": normal(12, 12, seed=1),
            "one": 1 + normal(12) / 8,
        }
        self.weights = {name: x.astype(dtype) for name, x in arrays.items()}

        def normed(x, rows):
            return ((r := x.reshape(rows, -1)) - r.mean(1)[:, None]) / np.sqrt(
                r.var(1)[:, None] + 1e-5
            )

        self.steps = [
            (node("Conv", "x w", "conv", pads=[1] * 4), convolved),
            (
                node("GroupNormalization", "conv g b", "norm", num_groups=4),
                lambda x, g, b: normed(x, 4).reshape(x.shape) * g[:, None, None] + b[:, None, None],
            ),
            (node("Sigmoid", "norm", "gate"), lambda x: 1 / (1 + np.exp(-x))),
            (node("Mul", "norm gate", "silu"), np.multiply),
            (node("Add", "silu x", "sum"), np.add),
            (
                node("LayerNormalization", "sum one", "rows"),
                lambda x, one: normed(x, 192).reshape(x.shape) * one,
            ),
            (node("MatMul", "rows m", "scores"), np.matmul),
            (node("Softmax", "scores", "p"), lambda x: np.exp(x) / np.exp(x).sum(-1)[..., None]),
            (node("MatMul", "p v", "mixed"), np.matmul),
            (
                node("Gelu", "mixed", "gelu"),
                lambda x: x / 2 * (1 + np.vectorize(math.erf)(x / 2**0.5)),
            ),
            (node("Add", "gelu rows", "y"), np.add),
        ]
        self.names = [each.name for each, _ in self.steps]

    def audit(self, name=None, fault=None):
        known, dump = self.feeds | self.weights, {}
        for each, compute in self.steps:
            y = compute(*(known[n].astype("f8") for n in each.input))
            y = fault(y) if each.name == name else y
            known[each.name] = dump[each.name] = y.astype("f4").astype(self.dtype)
        return audit([each for each, _ in self.steps], self.feeds, dump, self.weights)


def ulp(y, dtype):
    size = np.maximum(abs(y), np.sqrt(np.square(y).mean()))
    return 2.0 ** np.floor(np.log2(size)) * float(ml_dtypes.finfo(dtype).eps)


FAULTS = {
    "gain": lambda y, dtype: y * float(ml_dtypes.finfo(dtype).eps),
    "offset": lambda y, dtype: ulp(y, dtype).min(),
    "noise": lambda y, dtype: ulp(y, dtype) * normal(*y.shape, seed=7),
    "column": lambda y, dtype: ulp(y, dtype) * (np.arange(y.shape[-1]) == 5),
}


@narrow
@pytest.mark.parametrize("kind", FAULTS)
def test_a_fault_of_4_ulps_is_found_at_its_own_node_alone(dtype, kind):
    network = Network(dtype)
    for name in network.names:
        report = network.audit(name, lambda y: y + 4 * FAULTS[kind](y, dtype))
        assert [each.name for each in report.findings] == [name]


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.float16, BF16])
def test_faults_just_above_the_stated_blind_spots_are_found(dtype):
    network = Network(dtype)
    clean = network.audit()
    assert [each.verdict for each in clean.nodes] == ["ok"] * 11
    eps = float(ml_dtypes.finfo(dtype).eps)
    for index, each in enumerate(clean.nodes):
        gain, element = (each.figures[f"detectable_{key}"] for key in ("gain", "element"))
        assert gain < (4 * eps if dtype != np.float32 else 1e-4)
        spike = (np.arange(2304) == 211 * index).reshape(1, 16, 12, 12) * element
        for sign in (1.01, -1.01):
            for fault in (lambda y: y * (1 + sign * gain), lambda y: y + sign * spike):  # noqa: B023
                assert network.audit(each.name, fault).nodes[index].verdict in (
                    "precision",
                    "fault",
                )


def test_the_summary_names_the_weakest_node(capsys):
    report = Network(BF16).audit()
    weakest = max(report.nodes, key=lambda each: each.figures["detectable_gain"])
    rich.print(report)
    assert f"may pass at {weakest.name} ({weakest.op})" in capsys.readouterr().out


class Convolution:
    x, w = normal(1, 32, 16, 16, dtype="f2"), normal(32, 32, 3, 3, dtype="f2") / 16
    y = convolved(x.astype("f8"), w.astype("f8"))

    @classmethod
    def judged(cls, y):
        nodes = [node("Conv", "x w", "y", pads=[1] * 4)]
        return audit(nodes, {"x": cls.x}, {"y": y.astype("f2")}, {"w": cls.w}).nodes[0]


def test_a_fault_is_told_in_the_user_s_terms():
    y = Convolution.y
    assert Convolution.judged(y).verdict == "ok"
    found = Convolution.judged(y * 1.01)
    assert (found.verdict, found.detail[:29]) == ("fault", "The output is 1.0% too large.")
    found = Convolution.judged(y + 0.3 * (np.arange(32) == 17)[:, None, None])
    assert (found.cause, found.detail[:25]) == ("channel", "Channel 17 is off by 0.3.")
    assert Convolution.judged(y + 0.02 * y.std() * normal(*y.shape)).verdict == "fault"


@pytest.mark.parametrize("axes", [None, (1, 2, 3)])
def test_weights_rounded_to_int8(axes):
    w = Convolution.w.astype("f8")
    step = abs(w).max(axes, keepdims=True) / 127
    found = Convolution.judged(convolved(Convolution.x.astype("f8"), np.rint(w / step) * step))
    assert (found.verdict, found.cause) == ("precision", "int8-weights")
    assert found.detail.startswith("The weights look rounded to 8 bits.")


@pytest.mark.parametrize("tile", [2, 4, 6])
def test_winograd_in_f16_is_a_loss_of_precision(tile):
    x = np.pad(Convolution.x[0].astype("f4"), [(0, 0), (1, 1), (1, 1)])
    y = winograd.convolved(x, Convolution.w.astype("f4"), tile, np.dtype("f2"))[None]
    found = Convolution.judged(y)
    assert (found.verdict, found.cause) == ("precision", "winograd")


def test_an_f16_accumulator_does_not_explain_a_gain():
    a, b = normal(64, 512, dtype="f2"), normal(512, 64, dtype="f2")
    y = term_by_term(a[:, ::-1], b[::-1])
    assert of_one("MatMul", y, a, b)[:2] == ("precision", "fp16-accumulation")
    assert of_one("MatMul", y * f16(1.01), a, b)[0] == "fault"


def test_a_long_sum_on_tensor_cores_is_ok():
    feeds = {"a": normal(16, 8192, dtype="f2"), "b": normal(8192, 16, dtype="f2")}
    nodes = [node("MatMul", "a b", "y")]
    (y,) = refnx.Interpreter(model_of(nodes, feeds), arithmetic="v100").run(None, feeds)
    assert audit(nodes, feeds, {"y": y}).verdict == "ok"


@pytest.mark.parametrize("source", ["x", "h"])
def test_a_verdict_does_not_depend_on_other_nodes(source):
    x, w = normal(64, 64), normal(64, 64, seed=1)
    h = (x.astype(BF16).astype("f4") @ w.astype(BF16).astype("f4")).astype(BF16).astype("f4")
    y = np.maximum({"x": x, "h": h}[source], 0)
    y[:, 3] *= f32(1.005)
    nodes = [node("MatMul", "x w", "h"), node("Relu", source, "y")]
    report = audit(nodes, {"x": x, "w": w}, {"h": h, "y": y})
    assert findings(report) == [("h", "precision", "bf16-operands"), ("y", "fault", "channel")]


@pytest.mark.parametrize("y", [np.nan, -9])
def test_a_wrong_power_is_no_loss_of_precision(y):
    assert of_one("Pow", f32(y), f32(-3), f32(2))[0] == "fault"


def test_a_running_sum_kept_in_f16():
    x = np.ones(4096, "f2")
    assert of_one("CumSum", np.cumsum(x), x, np.array(0))[:2] == ("precision", "fp16-accumulation")


@pytest.mark.slow
def test_a_wrong_sample_is_a_fault_beside_one_that_is_close_to_a_pixel():
    image, grid = (
        np.tile(f16(0, 8), 128).reshape(1, 1, 1, 256),
        f16(0.501953125, 0)[None, None, None],
    )
    assert [of_one("GridSample", f16(y)[None, None, None], image, grid)[0] for y in (2, 0)] == [
        "ok",
        "fault",
    ]
    image = normal(1, 2, 512, 512, dtype="f2")
    grid = np.stack(np.meshgrid(*[np.linspace(-1, 1, 24)] * 2), -1)[None].astype("f2")
    assert of_one("GridSample", np.zeros((1, 2, 24, 24), "f2"), image, grid)[0] == "fault"


@pytest.mark.parametrize("mode", ["linear", "nearest"])
def test_one_wrong_sample_in_hundreds_is_a_fault(mode):
    feeds = {"x": normal(1, 1, 10, 10), "g": np.round(normal(1, 20, 20, 2), 1).clip(-0.9, 0.9)}
    nodes = [node("GridSample", "x g", "y", mode=mode)]
    (y,) = refnx.Interpreter(model_of(nodes, feeds)).run(None, feeds)
    y[0, 0, 7, 7] += 0.01
    assert audit(nodes, feeds, {"y": y}).verdict == "fault"


def quantised(y, x, scale):
    return of_one("QuantizeLinear", np.asarray(y).astype("i1"), x, scale, np.int8(0))[:2]


def test_ties_away_from_zero_and_truncation_are_named():
    x, one = f32(0.5, 1.5, 2.5, -0.5), np.float32(1)
    assert quantised([0, 2, 2, 0], x, one) == ("ok", None)
    assert quantised([1, 2, 3, -1], x, one) == ("precision", "ties-away")
    assert quantised([0, 0, 2], f32(0.75, -0.75, 2.875), one) == ("precision", "truncation")


def test_an_element_may_flip_only_at_a_threshold_and_only_to_its_neighbour():
    x, scale = np.linspace(-3.8, 3.8, 4096).astype("f2"), np.float16(0.03)
    y, in_f16 = np.rint(x.astype("f8") / scale), np.rint(x / scale)
    flipped, settled = np.flatnonzero(y != in_f16)[0], np.abs(x.astype("f8") / scale - y).argmin()
    assert quantised(y, x, scale)[0] == "ok"
    for place, step in ((settled, 1), (flipped, 50), (flipped, y[flipped] - in_f16[flipped])):
        assert quantised(y + step * (np.arange(4096) == place), x, scale)[0] == "fault"


def test_an_argmax_may_choose_among_values_that_were_apart_before_rounding():
    nodes = [node("Cast", "x", "h", to=TensorProto.FLOAT16), node("ArgMax", "h", "y")]
    x = f32(1, 2, 2.0001, 0)
    verdicts = [
        audit(nodes, {"x": x}, {"h": x.astype("f2"), "y": np.int64([i])}).verdict for i in range(3)
    ]
    assert verdicts[1:] == ["ok", "ok"]
    assert verdicts[0] != "ok"


@pytest.mark.parametrize(
    ("y", "found"),
    [(191, ("ok", None)), (160, ("fault", "int16-saturation")), (0, ("fault", None))],
)
def test_an_integer_product(y, found):
    a, b, scale = np.uint8([[255, 255]]), np.int8([[127], [127]]), np.float32(1 / 32)
    inputs = a, scale, np.uint8(0), b, scale, np.int8(0), np.float32(1), np.uint8(128)
    assert of_one("QLinearMatMul", np.uint8([[y]]), *inputs)[:2] == found


def test_where_a_gain_of_a_tenth_would_pass_the_run_is_unjudged():
    a, b = np.ones((1, 3), "f4"), f32(1e7, 0.7, -1e7)[:, None]
    nodes = [node("Neg", "a", "n"), node("MatMul", "n b", "y")]
    report = audit(nodes, {"a": a, "b": b}, {"n": -a, "y": -a @ b})
    assert [each.verdict for each in report.nodes] == ["ok", "unjudged"]
    assert (report.verdict, report.nodes[1].figures["detectable_gain"] > 0.1) == ("unjudged", True)


def test_a_runner_that_was_set_to_bf16_may_show_wider_values_than_it_reads():
    """Here it rounds one input of two, which no replay does."""
    feeds, nodes = {"a": normal(8, 64), "b": normal(8, 64, seed=1)}, [node("Add", "a b", "y")]
    y, model = feeds["a"].astype(BF16).astype("f4") + feeds["b"], load_model(model_of(nodes, feeds))
    for runner, verdict in (("openvino", "fault"), ("openvino:bf16", "precision")):
        run = GraphAudit(
            Plan(model.graph, model.opsets), feeds, in_memory({"y": y}, {"runner": runner}), 1
        )
        with np.errstate(all="ignore"):
            run.run(lambda *_: None)
        assert [each.finding.verdict for each in run.results.values()] == [verdict]


def test_an_f32_result_that_was_stored_in_bf16():
    a, b = normal(8, 64), normal(64, 8)
    y = (a @ b).astype(BF16).astype("f4")
    assert of_one("MatMul", y, a, b) == ("precision", "bf16-operands", "bit-exact")


def toward_zero(x):
    y = x.astype("f2")
    return np.where(np.abs(y) > np.abs(x), np.nextafter(y, np.float16(0)), y)


def test_truncation_is_named_among_subnormals_and_after_f32_sums():
    """As Direct3D converts to f16."""
    x, w = normal(192, 160) * np.float32(0.01), normal(160, 640).astype("f2")
    x[0] /= 1000
    nodes = [node("Cast", "x", "h", to=10), node("MatMul", "h w", "y")]
    h = toward_zero(x)
    y = toward_zero(h.astype("f4") @ w.astype("f4"))
    report = audit(nodes, {"x": x}, {"h": h, "y": y}, {"w": w})
    assert [(n.verdict, n.cause) for n in report.nodes] == [("precision", "truncation")] * 2


def test_sums_of_a_few_terms_that_are_kept_in_f16():
    a, b, c = normal(3, 40, 50).astype("f2")
    cut = toward_zero(toward_zero(a.astype("f4") + b).astype("f4") + c)
    assert of_one("Sum", cut, a, b, c) == ("precision", "truncation", "bit-exact")
    assert of_one("Sum", a + b + c, a, b, c) == ("precision", "fp16-accumulation", "bit-exact")
    y = a.copy()
    y[0] = a[0] + b[0] + b[1] + b[2]
    found = of_one("ScatterND", y, a, np.zeros((3, 1), np.int64), b[:3], reduction="add")
    assert found[:2] == ("precision", "fp16-accumulation")


def test_an_f16_normalisation_whose_variance_is_beyond_f16():
    x, gamma = (normal(18, 384) * 256).astype("f2"), np.linspace(0.5, 1.5, 384, dtype="f2")
    inverse = (np.mean(x.astype("f4") ** 2, -1, keepdims=True) + 1e-5) ** -0.5
    y = x * inverse.astype("f2") * gamma
    assert of_one("RMSNormalization", y, x, gamma)[0] == "ok"
    assert of_one("RMSNormalization", y * np.float16(1.01), x, gamma)[0] == "fault"
