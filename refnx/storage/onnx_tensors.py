"""ONNX tensors to and from arrays, bit for bit, inside a model or in its external data."""

from collections.abc import Callable
from math import lcm, prod
from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto

from softfloat.protocol import Array

from ..errors import RefnxError, about
from ..graph.limits import MAX_RANK, element_count
from ..graph.values import DTYPES, PACKED_BITS, native_order
from .external_data import map_beside, relative_location

# As in onnx.proto. The installed onnx's own table will not do: that of 1.18 takes bfloat16 for
# float32 and int4 for int8, and none knows the types that came after it.
_DTYPE_OF_CODE = {
    code: DTYPES[name]
    for code, name in {
        1: "float32",
        2: "uint8",
        3: "int8",
        4: "uint16",
        5: "int16",
        6: "int32",
        7: "int64",
        9: "bool",
        10: "float16",
        11: "float64",
        12: "uint32",
        13: "uint64",
        16: "bfloat16",
        17: "float8_e4m3fn",
        18: "float8_e4m3fnuz",
        19: "float8_e5m2",
        20: "float8_e5m2fnuz",
        21: "uint4",
        22: "int4",
        23: "float4_e2m1fn",
        24: "float8_e8m0fnu",
        25: "uint2",
        26: "int2",
        27: "float6_e2m3fn",
        28: "float6_e3m2fn",
    }.items()
}
_CODE_OF_DTYPE = {dtype: code for code, dtype in _DTYPE_OF_CODE.items()}
# Where a tensor has no raw_data. All other types are in int32_data.
_FIELDS = {
    "float32": "float_data",
    "float64": "double_data",
    "int64": "int64_data",
    "uint32": "uint64_data",
    "uint64": "uint64_data",
}


def dtype_of_code(code: int) -> np.dtype[Any]:
    if code not in _DTYPE_OF_CODE:
        known = code in TensorProto.DataType.values()
        name = TensorProto.DataType.Name(code).lower() if known else code
        raise RefnxError(f"tensors of type {name} are not supported")
    return _DTYPE_OF_CODE[code]


def code_of_dtype(dtype: np.dtype[Any]) -> int:
    if dtype not in _CODE_OF_DTYPE:
        raise RefnxError(f"tensors of type {dtype} are not supported")
    return _CODE_OF_DTYPE[dtype]


def to_tensor(array: Array, name: str = "") -> TensorProto:
    """The array's bits in raw_data."""
    array = native_order(np.asarray(array))
    tensor = TensorProto(dims=array.shape, data_type=code_of_dtype(array.dtype), name=name or None)
    bits, width = array.view(f"u{array.itemsize}"), PACKED_BITS.get(array.dtype, 8)
    if width < 8:
        tensor.raw_data = _packed(bits.ravel(), width)
    else:
        tensor.raw_data = bits.astype(f"<u{array.itemsize}", copy=False).tobytes()
    return tensor


def field_bytes(message: Any, name: str) -> bytes:
    """The encoding of one field. Protobuf passes floats through the FPU, which may flush."""
    alone = type(message)()
    alone.CopyFrom(message)
    alone.DiscardUnknownFields()
    for descriptor, _ in alone.ListFields():
        if descriptor.name != name:
            alone.ClearField(descriptor.name)
    return bytes(alone.SerializeToString())


class TensorReader:
    """Reads the tensors of the model at `path`. External data is mapped, after any `fetch`."""

    def __init__(self, path: Path | None, fetch: Callable[[Path], object] | None = None) -> None:
        self._path, self._fetch = path, fetch
        # The external files, by their paths from the model's folder.
        self.files: dict[Path, memoryview] = {}
        # The bytes of each external tensor, in the order of reading.
        self.external: list[memoryview] = []

    def __call__(self, tensor: TensorProto, raw: memoryview | None = None) -> Array:
        """`raw` stands for the tensor's `raw_data`."""
        with about(f"tensor {tensor.name!r}"):
            dtype, shape = dtype_of_code(tensor.data_type), tuple(tensor.dims)
            if min(shape, default=0) < 0:
                raise RefnxError(f"its shape {list(shape)} has a negative size")
            # NumPy's limits, which hold for an empty array too.
            if len(shape) > MAX_RANK or element_count(shape) * dtype.itemsize >= 1 << 63:
                raise RefnxError("its shape has more axes or elements than an array can have")
            width = PACKED_BITS.get(dtype, 8 * dtype.itemsize)
            size = -(-prod(shape) * width // 8)
            if tensor.data_location == TensorProto.EXTERNAL:
                data: bytes | memoryview = self._external_bytes(tensor, size)
            elif raw is not None:
                data = raw
            else:
                data = tensor.raw_data if tensor.HasField("raw_data") else _typed(tensor, dtype)
            if len(data) != size:
                raise RefnxError(f"{dtype} {list(shape)} needs {size} bytes, but has {len(data)}")
            if width < 8:
                return _unpacked(data, width)[: prod(shape)].reshape(shape).view(dtype)
            stored = native_order(np.frombuffer(data, f"<u{dtype.itemsize}")).reshape(shape)
            return np.asarray(stored != 0) if dtype.kind == "b" else stored.view(dtype)

    def _external_bytes(self, tensor: TensorProto, size: int) -> memoryview:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")
        with about(f"external data {location!r}"):
            if (name := relative_location(location)) not in self.files:
                self.files[name] = self._mapped(name)
            with about("its offset and length", ValueError):
                start, length = int(entries.get("offset") or 0), int(entries.get("length") or size)
            whole, end = self.files[name], start + length
            if not 0 <= start <= end <= len(whole):
                raise RefnxError(f"the file has {len(whole)} bytes, but needs {start} to {end}")
        self.external.append(whole[start:end])
        return self.external[-1]

    def _mapped(self, name: Path) -> memoryview:
        if self._path is None:
            raise RefnxError("a model in memory has no folder to find it in; pass the model's path")
        if self._fetch:
            self._fetch(name)
        return map_beside(self._path, name)


def _packed(fields: Array, width: int) -> bytes:
    """The low `width` bits of each byte, lowest first."""
    bits = np.unpackbits(fields[:, None], axis=1, count=width, bitorder="little")
    return np.packbits(bits, bitorder="little").tobytes()


def _unpacked(data: bytes | memoryview, width: int) -> Array:
    """A byte for each field of `width` bits, lowest first, and perhaps a few of padding."""
    span = lcm(width, 8) // 8
    packed = np.frombuffer(data, np.uint8)
    groups = np.pad(packed, (0, -len(packed) % span)).reshape(-1, span)
    fields = []
    for byte, shift in (divmod(start, 8) for start in range(0, 8 * span, width)):
        spill = groups[:, byte + 1] << (8 - shift) if shift + width > 8 else 0
        fields.append((groups[:, byte] >> shift | spill) & (1 << width) - 1)
    return np.stack(fields, axis=1).reshape(-1)


def _typed(tensor: TensorProto, dtype: np.dtype[Any]) -> bytes:
    """The contents of the field that holds this type when raw_data does not."""
    name = _FIELDS.get(dtype.name, "int32_data")
    values = getattr(tensor, name)
    if name in ("float_data", "double_data"):
        return field_bytes(tensor, name)[-len(values) * dtype.itemsize :]
    wide = np.array(values, np.uint64 if name == "uint64_data" else np.int64)
    if PACKED_BITS.get(dtype) == 6:
        # Here alone, this field does not hold the bytes that raw_data would.
        return _packed(wide.astype(np.uint8), 6)
    return wide.astype(f"<u{dtype.itemsize}").tobytes()
