"""How the arguments of `scaled_matmul` and `quantize` are drawn."""

from typing import Any

import ml_dtypes
import numpy as np

from softfloat.formats import E2M1, E4M3FN, E8M0
from softfloat.protocol import Array

from ..errors import one_of
from ..frontends.scaled_layers import named_type
from ..graph.values import DTYPES
from ..operators.scaled import RULES, SCALINGS, element_format
from .examples import FACTORS_PER_RESULT, MAX_ELEMENTS, Call, Example, optional_settings
from .limits import SizePicker
from .values import ValueSource

_PRODUCT_SCALINGS = ("tensor", "row", "block", "mx", "nvfp4")
_SCALE_TYPES = {"mx": DTYPES[E8M0.name], "nvfp4": DTYPES[E4M3FN.name]}


def _format(pick: SizePicker, name: str, scaling: str) -> np.dtype[Any]:
    usual = (E2M1 if scaling == "nvfp4" else E4M3FN).name
    dtype = named_type(name, pick.setting(name) if name in pick else usual)
    element_format(dtype)
    return dtype


def _codes(x: Array, dtype: np.dtype[Any], kind: str, fill: float) -> Array:
    """The values in a small type, with the largest at `fill` times the largest that it has."""
    info, wide = ml_dtypes.finfo(dtype), x.astype(np.float64)
    top = np.abs(wide[np.isfinite(wide)]).max(initial=0) or 1
    reach = float(info.smallest_normal if kind == "subnormal" else info.max)
    wide = wide if kind == "integers" else wide / top * fill * reach
    limited = np.where(np.isinf(wide), wide, wide.clip(-float(info.max), float(info.max)))
    return np.asarray(limited.astype(np.float32).astype(dtype))


def scaled_matmul(pick: SizePicker, kind: str) -> Example:
    one_of("scaling", scaling := pick.setting("scaling"), *_PRODUCT_SCALINGS)
    left = _format(pick, "format", scaling)
    right = _format(pick, "format_b", scaling) if "format_b" in pick else left
    extras, block = optional_settings(pick, "bias", "packed"), SCALINGS[scaling][1]
    whole = block if scaling in _SCALE_TYPES else 2 if extras.get("packed") else 1
    k = pick.size("k", MAX_ELEMENTS, lambda size: size % whole == 0)
    n = pick.size("n", 4 * MAX_ELEMENTS / k)
    m = pick.size("m", min(4 * MAX_ELEMENTS / k, MAX_ELEMENTS / n))
    blocks = -(-k // block) if block else 1
    columns = -(-n // block) if scaling == "block" else n
    shape_a, shape_b = ((), ()) if scaling == "tensor" else ((m, blocks), (blocks, columns))

    def fill(values: ValueSource) -> Call:
        rng = np.random.default_rng(values.seed())
        # A quantiser fills the range, and a second factor that does not keeps more products apart.
        a = _codes(values.data(m, k), left, kind, 1)
        b = _codes(
            values.weight(n, k).T,
            right,
            kind.replace("subnormal", ""),
            rng.choice([1, 0.1]) if "float8" in right.name else 1,
        )
        # Results have about this size, which f16 holds too.
        size = {"large": 8, "small": 2.0**-5}.get(kind, 1) / np.sqrt(k)

        def scales(codes: Array, shape: tuple[int, ...]) -> tuple[Array, float]:
            """They differ from block to block, so that a wrong one shows."""
            wide = np.nan_to_num(codes.astype(np.float64), posinf=0, neginf=0)
            typical, powers = np.sqrt(size) / (np.abs(wide).max() or 1), rng.uniform(-2, 2, shape)
            whole = kind == "integers" or scaling == "mx"
            shift = np.rint(np.log2(typical)) if scaling != "nvfp4" else rng.integers(-3, 6)
            drawn = 2.0 ** ((np.rint(powers) if whole else powers) + shift)
            return np.asarray(drawn, "f4").astype(
                _SCALE_TYPES.get(scaling, "f4")
            ), typical / 2.0**shift

        (scale_a, rest_a), (scale_b, rest_b) = scales(a, shape_a), scales(b, shape_b)
        keywords = {"bias": values.bias(n)} if extras.get("bias") else {}
        if scaling == "nvfp4":
            keywords["tensor_scale"] = np.array(rest_a * rest_b, np.float32)
        if extras.get("packed"):
            a, b = _packed(a), _packed(b.T).T
        return Call((a, np.ascontiguousarray(b), scale_a, scale_b, values.dtype.name), keywords)

    return Example(lambda: m * n + (m + n) * k / FACTORS_PER_RESULT, fill)


def _packed(codes: Array) -> Array:
    halves = codes.view(np.uint8) & 15
    return halves[:, ::2] | halves[:, 1::2] << 4 if "float4" in codes.dtype.name else codes


def quantize(pick: SizePicker, kind: str) -> Example:
    one_of("scaling", scaling := pick.setting("scaling"), *SCALINGS)
    dtype = _format(pick, "format", scaling)
    settings = {"format": dtype.name, "scaling": scaling, "rule": RULES[scaling][0]}
    settings |= optional_settings(pick, "rule", "min_amax", "overflow", "packed")
    whole = SCALINGS[scaling][1] if scaling in _SCALE_TYPES else 2 if settings.get("packed") else 1
    length = pick.size("length", MAX_ELEMENTS, lambda size: size % whole == 0)
    rows = pick.size("rows", 2 * MAX_ELEMENTS / length)

    def fill(values: ValueSource) -> Call:
        rng, x = np.random.default_rng(values.seed()), values.data(rows, length)
        largest = float(ml_dtypes.finfo(dtype).max)
        scale = np.abs(np.nan_to_num(x.astype("f8"), posinf=0, neginf=0)).max() / largest or 1
        scale *= rng.choice([0.3, 1, 2])
        if kind == "integers":
            # Halfway between two codes, beside the largest, under a scale that is a power of two.
            grid = (
                np.arange(element_format(dtype).largest + 1, dtype=np.uint8)
                .view(dtype)
                .astype("f8")
            )
            x = rng.choice((grid[1:] + grid[:-1]) / 2, x.shape) * rng.choice([-1, 1], x.shape)
            x[:, ::16], scale = largest, 2.0 ** -rng.integers(1, 4)
            x = (x * scale).astype(values.dtype)
        given = [np.array(max(scale, 1e-30), np.float32)] if scaling == "static" else []
        return Call((x, *given), settings)

    return Example(lambda: rows * length / 4, fill)
