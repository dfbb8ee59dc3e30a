"""Parsing around large weights reads what protobuf reads, and refuses what it refuses."""

import numpy as np
import onnx
import pytest
from google.protobuf.message import DecodeError
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper, numpy_helper

from refnx.frontends.sources import load_model
from refnx.storage.inline_weights import parse_around_weights

# The large weights hold this byte alone, so that damage can be aimed at all else.
FILL = 0xEE


def model_of(*sizes):
    weights = [
        numpy_helper.from_array(np.full(size, FILL, np.uint8), f"w{i}")
        for i, size in enumerate(sizes)
    ]
    node = helper.make_node("Concat", [w.name for w in weights], ["y"], axis=0)
    y = helper.make_tensor_value_info("y", onnx.TensorProto.UINT8, None)
    return helper.make_model(helper.make_graph([node], "g", [], [y], weights))


def sized(number, payload):
    """A field of under 2 MB, whose length takes three bytes."""
    n = len(payload)
    return bytes([number << 3 | 2, n & 127 | 128, n >> 7 & 127 | 128, n >> 14]) + payload


def put_together(data):
    model, places = parse_around_weights(memoryview(data))
    for index, place in places.items():
        model.graph.initializer[index].raw_data = data[place.start : place.stop]
    return model


def outcome(parse, data):
    try:
        return parse(data).SerializeToString()
    except DecodeError:
        return None


WHOLE = model_of(3, 70_000, 5, 80_000).SerializeToString()
STRUCTURE = np.flatnonzero(np.frombuffer(WHOLE, np.uint8) != FILL).tolist()
LARGE, OTHER, SMALL = (sized(9, x) for x in (b"a" * 70_000, b"b" * 70_000, b"c"))


def test_only_large_weights_are_left_in_the_file():
    model, places = parse_around_weights(memoryview(WHOLE))
    assert {index: len(place) for index, place in places.items()} == {1: 70_000, 3: 80_000}
    assert model.ByteSize() < 200
    assert put_together(WHOLE) == onnx.ModelProto.FromString(WHOLE)


@pytest.mark.parametrize(
    "data",
    [
        WHOLE + WHOLE,
        *(sized(7, sized(5, a + b)) for a, b in [(LARGE, OTHER), (LARGE, SMALL), (SMALL, LARGE)]),
        b"\xf8\x07\x81\x01" + b"\xf9\x07" + bytes(8) + b"\xfd\x07" + bytes(4) + WHOLE,
        b"\xfb\x07" + sized(7, sized(5, LARGE)) + b"\xfc\x07" + WHOLE,
    ],
    ids=["twice", "two large", "small last", "small first", "unknown fields", "a group"],
)
def test_encodings_that_exporters_do_not_write(data):
    assert put_together(data) == onnx.ModelProto.FromString(data)


@given(st.sampled_from(STRUCTURE), st.binary(max_size=2), st.sampled_from([0, 1, 2, len(WHOLE)]))
def test_damage_has_the_outcome_that_it_has_in_protobuf(at, inserted, removed):
    data = WHOLE[:at] + inserted + WHOLE[at + removed :]
    assert outcome(put_together, data) == outcome(onnx.ModelProto.FromString, data)


def test_weights_outlive_their_file(tmp_path):
    onnx.save(model_of(3, 4_000_000), path := tmp_path / "model.onnx")
    weight = load_model(path).graph.weights["w1"]
    path.write_bytes(b"")
    assert (weight == FILL).all()
    assert not weight.flags.writeable
