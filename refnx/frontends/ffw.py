"""FastFace's FFW files, which hold ArcFace IResNets. docs/reference/fast.md gives their meaning."""

import struct
from collections import deque
from math import prod
from typing import Any

import numpy as np

import softfloat
from softfloat.protocol import Array

from ..errors import RefnxError, about
from ..graph.ir import Model, Port
from .graph_builder import Builder

MAGIC = b"FFW"
INPUT = Port("input", np.dtype(np.float32), (1, 3, 112, 112), raw_order=(0, 2, 3, 1))
# By type code, from 1. Each is a method of _Network.
_LAYERS = ("conv", "batch_norm", "prelu", "add", "gemm", "flatten", "save_identity", "block_start")
_LARGEST_TENSOR = 1 << 28

# Without the batch.
_Shape = tuple[int, ...]
_Tensor = tuple[str, _Shape]


def parse(data: bytes) -> Model:
    reader = _Reader(data)
    (magic,) = reader.fields("4s")
    if magic == b"FFW4":
        raise RefnxError(
            "FFW4 has activation scales folded into its weights, and cannot be undone without its "
            "calibration file; use the model's FFW2 or FFW3 file"
        )
    if magic not in (b"FFW2", b"FFW3"):
        raise RefnxError(f"unknown FFW version {magic!r}; refnx reads FFW2 and FFW3")
    network, (count,) = _Network(reader, biased=magic == b"FFW3"), reader.fields("I")
    for index in range(count):
        with about(f"operation {index} of {count}"):
            (code,) = reader.fields("B")
            if not 1 <= code <= len(_LAYERS):
                raise RefnxError(f"unknown type {code}")
            network.apply(_LAYERS[code - 1], index)
    if reader.position < len(data):
        raise RefnxError(f"{len(data) - reader.position} bytes follow its last operation")
    return network.finished()


class _Reader:
    def __init__(self, data: bytes) -> None:
        self._data, self.position = memoryview(data), 0

    def _take(self, size: int) -> memoryview:
        if size > (left := len(self._data) - self.position):
            cause = f"{size} bytes are needed, and {left} are left"
            raise RefnxError(f"the file is truncated or damaged: {cause}")
        self.position += size
        return self._data[self.position - size : self.position]

    def fields(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack(f"<{layout}", self._take(struct.calcsize(f"<{layout}")))

    def floats(self, count: int) -> Array:
        return np.frombuffer(self._take(4 * count), "<u4").astype(np.uint32).view(np.float32)

    def weight(self, *shape: int) -> Array:
        """int8 values, then a scale for each filter. Soft-float makes a table of their products."""
        values = np.frombuffer(self._take(prod(shape)), np.uint8).reshape(shape[0], -1)
        integers = softfloat.from_integer(np.arange(256, dtype=np.uint8).view(np.int8))
        result = np.empty(values.shape, np.float32)
        scales = softfloat.to_bits(self.floats(shape[0]))
        for rows in (slice(start, start + 256) for start in range(0, shape[0], 256)):
            table = softfloat.from_bits(softfloat.mul(scales[rows, None], integers))
            result[rows] = np.take_along_axis(table, values[rows], 1)
        return result.reshape(shape)


class _Network:
    """Follows the shapes as it reads, so that an impossible size is refused at once."""

    def __init__(self, reader: _Reader, *, biased: bool) -> None:
        self._reader, self._biased, self._builder = reader, biased, Builder()
        self._current: _Tensor = (INPUT.name, (3, 112, 112))
        self._block_input: _Tensor = self._current
        self._saved: deque[_Tensor] = deque()
        self._previous = self._name = ""

    def apply(self, operation: str, index: int) -> None:
        self._name = f"{operation}{index}"
        getattr(self, f"_{operation}")()
        self._previous = operation

    def finished(self) -> Model:
        if not self._builder.nodes:
            raise RefnxError("it computes nothing")
        name = self._builder.node("Identity", "embedding", self._current[0])
        output = Port(name, INPUT.dtype, (1, *self._current[1]))
        return self._builder.model([INPUT], [output], opset=17)

    def _constant(self, role: str, array: Array) -> str:
        return self._builder.weight(f"{self._name}.{role}", array)

    def _append(self, op: str, inputs: list[str], shape: _Shape = (), **attributes: Any) -> None:
        name = self._builder.node(op, self._name, *inputs, **attributes)
        self._current = (name, shape or self._current[1])

    def _per_channel(self, *roles: str) -> list[str]:
        (count,), shape = self._reader.fields("H"), self._current[1]
        if count != shape[0]:
            raise RefnxError(f"it has {count} channels, but its input has {shape[0]}")
        spread = (count, *[1] * (len(shape) - 1))
        return [self._constant(role, self._reader.floats(count).reshape(spread)) for role in roles]

    def _conv(self) -> None:
        inputs, outputs, rows, columns, stride, pad = self._reader.fields("6H")
        x, shape = self._block_input if self._previous == "save_identity" else self._current
        if len(shape) != 3 or inputs != shape[0]:
            raise RefnxError(f"a Conv of {inputs} channels cannot take an input of {list(shape)}")
        spare = [shape[1] + 2 * pad - rows, shape[2] + 2 * pad - columns]
        result = (outputs, *(size // max(stride, 1) + 1 for size in spare))
        empty = min(outputs, rows, columns, stride) < 1 or min(spare) < 0
        if empty or pad > max(rows, columns) or prod(result) > _LARGEST_TENSOR:
            raise RefnxError(
                f"a Conv of {outputs} filters of {rows}x{columns}, stride {stride} "
                f"and padding {pad} is impossible on {list(shape)}"
            )
        terms = [self._constant("weight", self._reader.weight(outputs, inputs, rows, columns))]
        terms += [self._constant("bias", self._reader.floats(outputs))] if self._biased else []
        window = {"kernel_shape": [rows, columns], "strides": [stride] * 2, "pads": [pad] * 4}
        self._append("Conv", [x, *terms], result, **window)

    def _batch_norm(self) -> None:
        scale, offset = self._per_channel("scale", "offset")
        scaled = self._builder.node("Mul", f"{self._name}.scaled", self._current[0], scale)
        self._append("Add", [scaled, offset])

    def _prelu(self) -> None:
        self._append("PRelu", [self._current[0], *self._per_channel("slope")])

    def _add(self) -> None:
        if not self._saved:
            raise RefnxError("an Add with nothing saved")
        other, shape = self._saved.popleft()
        if shape != self._current[1]:
            raise RefnxError(f"an Add of shapes {list(self._current[1])} and {list(shape)}")
        self._append("Add", [self._current[0], other])

    def _gemm(self) -> None:
        (outputs, inputs), (x, shape) = self._reader.fields("2I"), self._current
        if shape != (inputs,) or not outputs:
            raise RefnxError(f"a Gemm from {inputs} to {outputs} cannot take {list(shape)}")
        weight = self._constant("weight", self._reader.weight(outputs, inputs))
        bias = self._constant("bias", self._reader.floats(outputs))
        self._append("Gemm", [x, weight, bias], (outputs,), transB=1)

    def _flatten(self) -> None:
        self._append("Flatten", [self._current[0]], (prod(self._current[1]),))

    def _save_identity(self) -> None:
        self._saved.append(self._current)

    def _block_start(self) -> None:
        self._block_input = self._current
