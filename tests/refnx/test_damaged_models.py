"""A damaged model or a wrong argument either works or raises RefnxError."""

import io
import random
import zipfile
from contextlib import suppress

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx.helper import make_node
from safetensors.numpy import save

import refnx
import refnx.backend
import refnx.fast
from refnx import RefnxError
from refnx.frontends import layers
from refnx.frontends.vit.checkpoint import open_checkpoint
from tests.support.marks import thorough
from tests.support.models import f32, model_of, normal

FEEDS = {"x": normal(1, 2, 4, 4)}
COUNTS = [50, pytest.param(400, marks=pytest.mark.slow), *thorough(2500)]
INTEGERS = [0, 1, 2, 3, 5, 9, 13, 17, 22, -1, -3, 2**31 - 1, 2**40, 2**63 - 1, -(2**63)]
STRINGS = ["", "x", "y", "c", "w", "F", "local", "Add", "location", "offset", "a\0b", "..", "-1"]


def model_with_everything():
    """Fused kernels, a function with an attribute and a subgraph, and each way to store data."""
    leaky = make_node("LeakyRelu", ["a"], ["t"])
    leaky.attribute.add(name="alpha", ref_attr_name="slope", type=onnx.AttributeProto.FLOAT)
    result = [helper.make_empty_tensor_value_info("r")]
    branch = helper.make_graph([make_node("Neg", ["t"], ["r"])], "branch", [], result)
    body = [leaky, make_node("If", ["flag"], ["b"], then_branch=branch, else_branch=branch)]
    window = {"pads": [1] * 4, "strides": [1, 1], "dilations": [1, 1]}
    nodes = [
        make_node("GroupNormalization", ["x", "v", "v"], ["n"], num_groups=2, epsilon=0.1),
        make_node("Conv", ["n", "w", "v"], ["c"], group=1, **window),
        make_node("BatchNormalization", ["c", "v", "v", "v", "v"], ["b"]),
        make_node("AveragePool", ["b"], ["p"], kernel_shape=[2, 2], **window),
        make_node("Attention", ["p", "p", "p"], ["a"], scale=0.5),
        make_node("Gather", ["a", "index"], ["g"], axis=1),
        make_node("Softmax", ["g"], ["s"], axis=-1),
        make_node("F", ["s", "on"], ["y"], domain="local", slope=0.5),
    ]
    model = model_of(nodes, FEEDS, weights={"w": normal(2, 2, 3, 3), "index": np.array(1)})
    opsets = [helper.make_opsetid("", 24)]
    model.functions.append(helper.make_function("local", "F", ["a", "flag"], ["b"], body, opsets))
    for name, code, dims, values in [
        ("on", TensorProto.BOOL, [], [True]),
        ("packed", TensorProto.INT4, [3], [1, 2, 3]),
        ("typed", TensorProto.DOUBLE, [1], [1.0]),
    ]:
        model.graph.initializer.append(helper.make_tensor(name, code, dims, values))
    external = model.graph.initializer.add(name="v", dims=[2], data_type=1, data_location=1)
    for key, value in {"location": "v.bin", "offset": "4", "length": "8"}.items():
        external.external_data.add(key=key, value=value)
    return model


def messages_in(message):
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            for inner in [value] if hasattr(value, "ListFields") else value:
                yield from messages_in(inner)


def with_a_changed_field(model, rng):
    model = onnx.ModelProto.FromString(model.SerializeToString())
    message = rng.choice([m for m in messages_in(model) if m.ListFields()])
    field, value = rng.choice(message.ListFields())
    new = rng.choice(STRINGS if field.type == field.TYPE_STRING else INTEGERS)
    # Protobuf itself refuses a value of the wrong type.
    with suppress(TypeError, ValueError, AttributeError):
        if rng.random() < 0.15:
            message.ClearField(field.name)
        elif not hasattr(value, "append"):
            setattr(message, field.name, new)
        elif rng.random() < 0.3:
            value.append(rng.choice(value))
        elif rng.random() < 0.3:
            del value[rng.randrange(len(value))]
        else:
            value[rng.randrange(len(value))] = new
    return model.SerializeToString()


def flipped(data, rng):
    at = rng.randrange(len(data))
    return data[:at] + bytes([data[at] ^ 1 << rng.randrange(8)]) + data[at + 1 :]


def refusals(action, cases):
    """How many cases raise RefnxError. Any other exception fails the test."""
    count = 0
    for case in cases:
        try:
            action(case)
        except RefnxError:
            count += 1
    return count


@pytest.mark.parametrize("count", COUNTS)
@pytest.mark.parametrize("job", ["reference", "fast", "convert"])
def test_an_onnx_file(job, count, tmp_path):
    model, rng, path = model_with_everything(), random.Random(job), tmp_path / "m.onnx"
    (tmp_path / "v.bin").write_bytes(f32(0, 1, 2).tobytes())

    def use(data):
        path.write_bytes(data)
        if job == "convert":
            return refnx.convert(path, tmp_path / "out.onnx")
        return (refnx.fast if job == "fast" else refnx).Interpreter(path).run(None, FEEDS)

    use(data := model.SerializeToString())
    assert refusals(use, (flipped(data, rng) for _ in range(count))) > count / 10
    assert refusals(use, (with_a_changed_field(model, rng) for _ in range(count))) > count / 10


def checkpoint_members():
    """What torch.save writes for two views of one storage."""
    storage = b"(Vstorage\nctorch\nFloatStorage\nV0\nVcpu\nK\x06tQ"
    tensors = {b"a": b"K\x00K\x02K\x03\x86K\x03K\x01\x86", b"b": b"K\x01K\x02\x85K\x02\x85"}
    items = b"".join(
        b"V%s\nctorch._utils\n_rebuild_tensor_v2\nq\x01(%s%stR" % (name, storage, layout)
        for name, layout in tensors.items()
    )
    pickled = b"\x80\x02}(" + items + b"u."
    return {"m/data.pkl": pickled, "m/byteorder": b"little", "m/data/0": f32(*range(6)).tobytes()}


def zipped(members, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", compression) as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data, compression)
    return file.getvalue()


@pytest.mark.filterwarnings("ignore:invalid escape:DeprecationWarning")
@pytest.mark.parametrize("count", COUNTS)
def test_a_checkpoint(count, tmp_path):
    members, rng, path = checkpoint_members(), random.Random(0), tmp_path / "m.pth"

    def read(data):
        path.write_bytes(data)
        return {name: weight.read().tolist() for name, weight in open_checkpoint(path).items()}

    assert read(zipped(members)) == {"a": [[0, 1, 2], [3, 4, 5]], "b": [1, 3]}
    tensors = {"a": f32(1, 2), "b": np.ones((2, 1), np.float16)}
    for data in (zipped(members), zipped(members, zipfile.ZIP_DEFLATED), save(tensors)):
        assert refusals(read, (flipped(data, rng) for _ in range(count))) > count / 10
    pickles = ({"m/data.pkl": flipped(members["m/data.pkl"], rng)} for _ in range(count))
    assert refusals(read, (zipped(members | damaged) for damaged in pickles)) > count / 10


X, V, W = normal(1, 2, 4, 4), normal(2), normal(2, 2, 3, 3)
MODEL = model_of([NODE := make_node("Relu", ["x"], ["y"])], FEEDS)
WRONG = [
    None,
    -1,
    0,
    2**70,
    0.5,
    "a\0",
    b"a",
    [],
    [[1], [1, 2]],
    {1: 2},
    object(),
    V,
    X,
    (1, 2**62),
]
HALVES = {
    f"{role}{half}": array
    for half in (1, 2)
    for role, array in {"gamma": V, "beta": V, "weight": W, "bias": V}.items()
}
EXTRAS = {"time_embedding": V[None], "shortcut_weight": W[..., :1, :1], "shortcut_bias": V}
WINDOW = {"stride": 1, "padding": 1}
CALLS = [
    (refnx.Interpreter, {"model": MODEL, "arithmetic": "exact", "engine": "soft", "seed": 0}),
    (refnx.fast.Interpreter, {"model": MODEL, "algorithm": "auto", "threads": 1, "seed": 0}),
    (lambda **k: refnx.Interpreter(MODEL).run(**k), {"output_names": None, "feeds": FEEDS}),
    (lambda **k: refnx.fast.Interpreter(MODEL).run(**k), {"output_names": None, "feeds": FEEDS}),
    (lambda **feeds: refnx.Interpreter(MODEL).run(None, feeds), FEEDS),
    (lambda **feeds: refnx.fast.Interpreter(MODEL).plan(feeds), FEEDS),
    (refnx.convert, {"model": MODEL, "out": "m.onnx"}),
    (refnx.backend.run_model, {"model": MODEL, "inputs": X, "device": "CPU", "threads": 1}),
    (refnx.backend.run_node, {"node": NODE, "inputs": [X], "opset_version": 20}),
    (refnx.fast.conv2d, {"x": X, "weight": W, "bias": V, "dilation": 1, "groups": 1, **WINDOW}),
    (refnx.fast.group_norm, {"x": X, "groups": 2, "gamma": V, "beta": V, "eps": 0.1}),
    (refnx.fast.silu, {"x": X, "threads": 1}),
    (refnx.fast.resblock, {"x": X, "groups": 2, "eps": 0.1, **HALVES, **EXTRAS}),
    (layers.avg_pool2d, {"x": X, "kernel_size": 2, "count_include_pad": True, **WINDOW}),
]


@pytest.mark.parametrize(("function", "arguments"), CALLS)
def test_each_argument(function, arguments, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    function(**arguments)
    for name in arguments:
        assert refusals(lambda k: function(**k), (arguments | {name: x} for x in WRONG)), name
