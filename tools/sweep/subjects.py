"""What is swept: each one-argument primitive on an engine, beside its oracle."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import ml_dtypes
import numpy as np
from cffi import FFI

from softfloat import BF16, F16, F32, F64, Format
from softfloat.protocol import Array, Engine, Tensor

from .mpfr import ONE_ARGUMENT, by_mpfr

# A signalling NaN, which is never a result.
_DOUBT = 0x7FA5A5A5
_NONE = np.empty(0, np.intp)


@dataclass(frozen=True)
class Subject:
    primitive: Callable[[Tensor], Tensor | Array]
    # From f32 values: the results, and the places of those that only MPFR could round.
    oracle: Callable[[Array], tuple[Array, Array]]

    def on(self, engine: Engine, bits: Array) -> Array:
        result = self.primitive(engine.from_bits(bits, F32))
        return engine.to_bits(result) if isinstance(result, Tensor) else result


def build_filter(folder: Path) -> Path:
    built, source = folder / "filter.so", Path(__file__).with_name("filter.c")
    flags = ["-O2", "-ffp-contract=off", "-fno-math-errno", "-Wall", "-Werror", "-shared", "-fPIC"]
    subprocess.run([os.environ.get("CC", "cc"), *flags, source, "-o", built, "-lm"], check=True)
    return built


def subjects(filter_library: Path) -> dict[str, Subject]:
    ffi = FFI()
    ffi.cdef(
        "".join(f"void filter_{name}(void *, void *, int, uint32_t);" for name in ONE_ARGUMENT)
    )
    library = ffi.dlopen(str(filter_library))

    def filtered(name: str, x: Array) -> tuple[Array, Array]:
        out = np.empty(x.shape, np.uint32)
        buffers = (ffi.from_buffer(array.data) for array in (x, out))
        getattr(library, f"filter_{name}")(*buffers, x.size, _DOUBT)
        hard = np.flatnonzero(out == _DOUBT)
        out[hard] = [by_mpfr(name, F32, bits) for bits in x[hard].view(np.uint32).tolist()]
        return out, hard

    def applied(name: str) -> Callable[[Tensor], Tensor]:
        return lambda x: x.apply(name)

    def to_format(format: Format, dtype: type) -> Subject:
        return Subject(lambda x: x.to(format), partial(_converted, format, dtype))

    def to_integer(name: str) -> Subject:
        dtype = np.dtype(name)
        return Subject(lambda x: x.engine.to_integer(x, dtype), partial(_truncated, name))

    return {
        **{name: Subject(applied(name), partial(filtered, name)) for name in ONE_ARGUMENT},
        "neg": Subject(applied("neg"), lambda x: ((-x).view(np.uint32), _NONE)),
        "absolute": Subject(applied("absolute"), lambda x: (abs(x).view(np.uint32), _NONE)),
        "to_float16": to_format(F16, np.float16),
        "to_bfloat16": to_format(BF16, ml_dtypes.bfloat16),
        "to_float64": to_format(F64, np.float64),
        **{f"to_{kind}int{n}": to_integer(f"{kind}int{n}") for n in (8, 16) for kind in ("", "u")},
        **{f"to_int{n}": to_integer(f"int{n}") for n in (32, 64)},
    }


def _converted(format: Format, dtype: type, x: Array) -> tuple[Array, Array]:
    with np.errstate(all="ignore"):
        bits: Array = x.astype(dtype).view(format.storage)
    bits[np.isnan(x)] = format.nan
    return bits, _NONE


def _truncated(dtype: str, x: Array) -> tuple[Array, Array]:
    limits = np.iinfo(dtype)
    with np.errstate(invalid="ignore"):
        whole = x.astype(dtype)
    whole[x >= float(limits.max + 1)] = limits.max
    whole[x <= float(limits.min)] = limits.min
    whole[np.isnan(x)] = 0
    return whole, _NONE
