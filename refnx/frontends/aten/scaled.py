"""Products of fp8, MX and NVFP4 matrices."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ...errors import RefnxError
from ...storage.onnx_tensors import code_of_dtype
from .lowerings import Call, lowers
from .tensors import is_small, numpy_type
from .writer import Ref

# After how many terms a kernel without `use_fast_accum` is taken to move its sums to f32.
_PROMOTION = 128


def _result(named: Mapping[str, Any]) -> Tensor:
    a, b = named["self"], named["mat2"]
    return torch.empty(len(a), b.shape[1], dtype=named.get("out_dtype") or a.dtype, device="meta")


def _terms(x: Tensor, axis: int) -> int:
    return int(x.shape[axis]) * (2 if "_x2" in str(x.dtype) else 1)


def _by_lines(scale: Tensor, lines: int, terms: int, swizzled: bool) -> Tensor:
    """Scales of 8 bits as [lines, blocks], from NVIDIA's tiles of 128 lines by 4 blocks."""
    blocks = -(-terms // (16 if scale.dtype == torch.float8_e4m3fn else 32))
    flat = scale.view(torch.uint8)
    flat = (flat.t() if flat.ndim == 2 and not flat.is_contiguous() else flat).reshape(-1)
    if swizzled:
        down, across = -(-lines // 128), -(-blocks // 4)
        flat = flat.view(down, across, 32, 4, 4).permute(0, 3, 2, 1, 4).reshape(down * 128, -1)
    rows = flat if swizzled else flat.view(lines, -1)
    return rows[:lines, :blocks].contiguous().view(scale.dtype)


def _product(
    call: Call,
    factors: tuple[Tensor, Tensor],
    scales: tuple[Tensor, Tensor],
    swizzled: Sequence[bool],
    bias: Tensor | None,
    tensor_scale: Tensor | None,
    fast: bool,
) -> Ref:
    (a, b), (left, right) = factors, scales
    if is_small(left.dtype):
        left = _by_lines(left, len(a), _terms(a, 1), swizzled[0])
        right = _by_lines(right, b.shape[1], _terms(a, 1), swizzled[1]).t()
    dtype = torch.float32 if is_small(call.result.dtype) else call.result.dtype
    inputs = [*map(call, (a, b, left, right)), *map(call.optional, (bias, tensor_scale))]
    options = {"to": code_of_dtype(numpy_type(dtype)), "promotion": 0 if fast else _PROMOTION}
    return call.writer.node("refnx.ScaledMatMul", inputs, [dtype], **options)[0].to(
        call.result.dtype
    )


@lowers("_scaled_mm", result=_result)
def scaled_product(
    call: Call, a: Tensor, b: Tensor, scale_a: Tensor, scale_b: Tensor, *_: Any, **__: Any
) -> Ref:
    if call.named.get("scale_result") is not None:
        raise RefnxError("scale_result is not supported: devices differ in whether they apply it")
    swizzled, fast = [not torch.version.hip] * 2, bool(call.named.get("use_fast_accum"))
    return _product(call, (a, b), (scale_a, scale_b), swizzled, call.named.get("bias"), None, fast)


@lowers("_scaled_mm_v2", result=_result)
def scaled_product_by_recipes(call: Call, a: Tensor, b: Tensor, *_: Any, **__: Any) -> Ref:
    named = call.named
    if list(named.get("contraction_dim", ())) not in ([], [1, 0]):
        raise RefnxError("contraction_dim is not supported")
    (left, *whole_a), (right, *whole_b) = named["scale_a"], named["scale_b"]
    if not is_small(left.dtype) and max(*named["recipe_a"], *named["recipe_b"]) > 1:
        raise RefnxError("f32 scales by block are supported only in torch._scaled_mm's layout")
    whole = whole_a[0] * whole_b[0] if whole_a else None
    swizzled = [any(named[name][:1]) for name in ("swizzle_a", "swizzle_b")]
    fast = bool(named.get("use_fast_accum"))
    return _product(call, (a, b), (left, right), swizzled, named.get("bias"), whole, fast)
