import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from refnx import Interpreter, RefnxError, fast
from tests.support.models import assert_identical, f16, f32, model_of, run_node, run_on_both

X = {"x": f32(1, -2, 3)}


def chain(length, op="Neg"):
    names = ["x", *(f"h{index}" for index in range(length - 1)), "y"]
    return [helper.make_node(op, [a], [b]) for a, b in pairwise(names)]


def test_tensors_are_freed_after_their_last_use():
    feeds = {"x": np.ones(1 << 18, np.float32)}
    interpreter = Interpreter(model_of(chain(40, "Sqrt"), feeds))
    tracemalloc.start()
    interpreter.run(None, feeds)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * feeds["x"].nbytes


def test_nodes_out_of_order_and_intermediates_by_name():
    interpreter = Interpreter(model_of(chain(3)[::-1], X).SerializeToString())
    assert (interpreter.input_names, interpreter.output_names) == (["x"], ["y"])
    h, y = interpreter.run(["h1", "y"], X)
    assert_identical(h, X["x"])
    assert_identical(y, -X["x"])


def test_results_share_no_memory_with_inputs():
    (y,) = Interpreter(model_of(chain(1, "Identity"), X)).run(None, X)
    assert not np.shares_memory(y, X["x"])


def test_an_input_with_an_initializer_is_optional():
    model = model_of(
        [helper.make_node("Add", ["x", "w"], ["y"])], X | {"w": f32(0)}, weights={"w": f32(1)}
    )
    assert Interpreter(model).run(None, X)[0].tolist() == [2, -1, 4]
    assert Interpreter(model).run(None, X | {"w": f32(2)})[0].tolist() == [3, 0, 5]


def test_one_dimension_name_may_have_two_sizes():
    model = model_of([helper.make_node("Concat", ["x", "z"], ["y"], axis=0)], X | {"z": f32()})
    for port in model.graph.input:
        port.type.tensor_type.shape.dim[0].dim_param = "2*s25"
    assert_identical(run_on_both(model, X | {"z": f32()})[0], X["x"])


@pytest.mark.parametrize(
    "dtype", ["float32", "float16", "bfloat16", "float64", "int8", "uint64", "bool"]
)
def test_tensors_outside_raw_data(dtype):
    values = np.array([0, 1, 100, -3]).astype(dtype)
    code = getattr(TensorProto, {"float32": "FLOAT", "float64": "DOUBLE"}.get(dtype, dtype.upper()))
    model = model_of([helper.make_node("Identity", ["w"], ["y"])], {})
    model.graph.initializer.append(helper.make_tensor("w", code, [4], values.tolist()))
    assert_identical(run_on_both(model, {})[0], values)


def test_layout_and_byte_order_of_inputs_do_not_matter():
    x = np.random.default_rng(0).standard_normal((1, 64, 3, 4), np.float32)
    unaligned = np.frombuffer(b"." + x.tobytes(), np.float32, offset=1).reshape(x.shape)
    interpreter = Interpreter("resblock")
    for variant in (np.asfortranarray(x), x.astype(">f4"), unaligned):
        assert_identical(*(interpreter.run(None, {"x": array})[0] for array in (variant, x)))


def test_threads_may_share_an_interpreter():
    interpreter, rng = Interpreter("resblock"), np.random.default_rng(0)
    feeds = [{"x": rng.standard_normal((1, 64, 12, 12), np.float32)} for _ in range(12)]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda feed: interpreter.run(None, feed)[0], feeds))
    for y, feed in zip(together, feeds, strict=True):
        assert_identical(y, interpreter.run(None, feed)[0])


@pytest.fixture
def external(tmp_path):
    """A model whose weight lies in weights.bin."""
    model = model_of([helper.make_node("Mul", ["x", "w"], ["y"])], X, weights={"w": f32(2, 3, 4)})
    path = tmp_path / "blobs" / "model.onnx"
    path.parent.mkdir()
    onnx.save(model, path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    return path


def test_external_data_behind_a_hub_cache_s_links(external, tmp_path):
    (tmp_path / "snapshot").mkdir()
    for index, name in enumerate(["model.onnx", "weights.bin"]):
        blob = external.with_name(name).rename(external.with_name(f"blob{index}"))
        (tmp_path / "snapshot" / name).symlink_to(blob)
    assert Interpreter(tmp_path / "snapshot" / "model.onnx").run(None, X)[0].tolist() == [2, -6, 12]


@pytest.mark.parametrize("location", ["../other.bin", "..\\other.bin", "link.bin", None])
def test_external_data_stays_in_the_model_s_folder(external, tmp_path, location):
    (tmp_path / "other.bin").write_bytes(bytes(12))
    external.with_name("link.bin").symlink_to(tmp_path / "other.bin")
    model = onnx.load(external, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location or str(tmp_path / "other.bin")
    external.write_bytes(model.SerializeToString())
    with pytest.raises(RefnxError, match="outside the model's folder"):
        Interpreter(external)


def test_a_model_cut_at_any_byte_is_refused():
    data = model_of(chain(2), X, weights={"w": f32(1)}).SerializeToString()
    for length in range(len(data)):
        with pytest.raises(RefnxError, match="truncated"):
            Interpreter(data[:length])


def test_a_damaged_model_never_escapes_as_another_error():
    feeds = {"x": np.ones((1, 1, 3, 3), np.float32)}
    nodes = [
        helper.make_node("Conv", ["x", "w"], ["c"], pads=[1] * 4, auto_pad="NOTSET"),
        helper.make_node("MaxPool", ["c"], ["p"], kernel_shape=[2, 2]),
        helper.make_node("Cast", ["p"], ["h"], to=TensorProto.FLOAT16),
        helper.make_node("Swish", ["h"], ["y"], alpha=2.0),
    ]
    data = model_of(nodes, feeds, weights={"w": feeds["x"]}).SerializeToString()
    refused = 0
    for place, bit in np.ndindex(len(data), 7):
        try:
            Interpreter(data[:place] + bytes([data[place] ^ 1 << bit]) + data[place + 1 :]).run(
                None, feeds
            )
        except RefnxError:
            refused += 1
    assert refused > len(data)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([helper.make_node("Neg", ["y"], ["y"])], "cycle"),
        ([helper.make_node("Neg", ["z"], ["y"])], "nothing in the graph produces 'z'"),
        ([*chain(1), *chain(1)], "already defined"),
        ([helper.make_node("Neg", ["x"], ["y"], alpha=1)], "unsupported attribute 'alpha'"),
        ([helper.make_node("Add", ["x"], ["y"])], r"input 1 \(b\) is missing"),
        ([helper.make_node("Cast", ["x"], ["y"], to=TensorProto.STRING)], "type string"),
    ],
)
def test_malformed_graphs(nodes, message):
    with pytest.raises(RefnxError, match=message):
        Interpreter(model_of(nodes, X)).run(None, X)


def test_wrong_operands_name_the_node():
    with pytest.raises(RefnxError, match=r"\(Add\): its inputs' types differ: float32 and float16"):
        run_node("Add", f32(1), f16(1))
    with pytest.raises(RefnxError, match=r"\(MatMul\): cannot multiply shapes \[2\] and \[3\]"):
        run_node("MatMul", f32(1, 2), f32(1, 2, 3))
    with pytest.raises(RefnxError, match=r"\(Sqrt\): input 0 \(x\) cannot be int64"):
        run_node("Sqrt", np.array([4]))


def test_the_import_of_com_microsoft_may_be_left_out():
    model = model_of([helper.make_node("Gelu", ["x"], ["y"], domain="com.microsoft")], X)
    del model.opset_import[1]
    assert_identical(Interpreter(model).run(None, X)[0], run_node("Gelu", X["x"]))


def test_shapes_that_do_not_broadcast_are_named():
    with pytest.raises(RefnxError, match=r"\(Add\): shapes \[2\] and \[3\] do not broadcast"):
        run_node("Add", f32(1, 2), f32(1, 2, 3))


@pytest.mark.parametrize("kind", [Interpreter, fast.Interpreter])
def test_both_interpreters_refuse_wrong_arguments_alike(kind):
    feeds = {"x": f32(1, 2)}
    model = model_of([helper.make_node("Relu", ["x"], ["y"])], feeds)
    for names, message in [("y", r"try \['y'\]"), (["z"], "no tensor 'z'"), (3, "output_names")]:
        with pytest.raises(RefnxError, match=message):
            kind(model).run(names, feeds)
    with pytest.raises(RefnxError, match="seed"):
        kind(model, seed=0.5)


@pytest.mark.parametrize("option", ["engine", "arithmetic"])
@pytest.mark.parametrize("value", ["fuzzy", None, ["soft"], np.array(["soft", "exact"])], ids=repr)
def test_any_wrong_engine_or_arithmetic_is_refused(option, value):
    with pytest.raises(RefnxError, match=f"{option} must be one of"):
        Interpreter("resblock", **{option: value})
