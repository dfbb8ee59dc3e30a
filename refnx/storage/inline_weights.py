"""Parsing an ONNX file around its large weights, each of which protobuf would copy twice."""

from collections.abc import Iterator
from typing import Any

import onnx

_LARGE = 1 << 16
# Protobuf is faster at stepping over fields, and gets those that come after so many.
_MOST_FIELDS = 1 << 20
# Of protobuf's wire types.
_VARINT, _SIZED, _FIXED_SIZES = 0, 2, {1: 8, 5: 4}


def parse_around_weights(data: memoryview) -> tuple[onnx.ModelProto, dict[int, range]]:
    """The model without its large `raw_data`, and where those lie, by their initializer's index."""
    model, places = onnx.ModelProto(), {}
    for graph in _merge_but(model, "graph", data, range(len(data))):
        for initializer in _merge_but(model.graph, "initializer", data, graph):
            tensor, index = model.graph.initializer.add(), len(model.graph.initializer) - 1
            for raw in _merge_but(tensor, "raw_data", data, initializer):
                places[index] = raw
                tensor.ClearField("raw_data")
            # Of a field that is given twice, the last counts.
            if tensor.HasField("raw_data"):
                places.pop(index, None)
    return model, places


def _merge_but(message: Any, name: str, data: memoryview, span: range) -> Iterator[range]:
    """Merges `span` into the message, and stops to yield each large value of the field `name`.

    From any byte that is not plainly a field, the rest is protobuf's to read or refuse.
    """
    wanted = message.DESCRIPTOR.fields_by_name[name].number << 3 | _SIZED
    merged = at = span.start
    for _ in range(_MOST_FIELDS):
        if span.stop - at < _LARGE:
            break
        tag, body = _varint(data, at)
        value, after = _varint(data, body)
        if tag < 8 or (tag & 7) not in (_VARINT, _SIZED, *_FIXED_SIZES):
            break
        ends = {_VARINT: after, _SIZED: after + value}
        end = ends[tag & 7] if tag & 7 in ends else body + _FIXED_SIZES[tag & 7]
        if tag == wanted and value >= _LARGE and end <= span.stop:
            message.MergeFromString(data[merged:at])
            yield range(after, end)
            merged = end
        at = end
    message.MergeFromString(data[merged : span.stop])


def _varint(data: memoryview, at: int) -> tuple[int, int]:
    """The value, and where it ends. One that is too long counts as 0."""
    value = 0
    for count, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, at + count + 1
    return 0, at
