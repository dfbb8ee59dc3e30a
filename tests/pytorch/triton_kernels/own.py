"""Our own Triton kernels with their specs. All are correct, for any strides."""

import torch
import torch.nn.functional as F

from tests.pytorch.cases import example, indices, normal
from tests.pytorch.triton_kernels import products, rows

# The interpreter's time goes by programs and loop steps, so these allow two or three of each.
MATRIX = {"m": 11, "n": 37, "limits": {"m": range(1, 17), "n": range(1, 97)}}


def entry(spec, kernel, *arguments, **options):
    return lambda dtype: (example(spec, dtype, *arguments, **options), kernel)


KERNELS = {
    "softmax": entry(lambda x: x.softmax(-1), rows.Softmax.apply, "m n", **MATRIX),
    "rms_norm": entry(
        lambda x, w: F.rms_norm(x, w.shape, w, rows.EPSILON),
        lambda x, w: rows.Norm.apply(x, w, None),
        *("m n", "n"),
        **MATRIX,
    ),
    "layer_norm": entry(
        lambda x, w, b: F.layer_norm(x, w.shape, w, b, rows.EPSILON),
        rows.Norm.apply,
        *("m n", "n", "n"),
        **MATRIX,
    ),
    "swiglu": entry(lambda a, b: F.silu(a) * b, rows.SwiGLU.apply, "m n", "m n", **MATRIX),
    "cross_entropy": entry(
        lambda logits, targets: F.cross_entropy(logits, targets, reduction="none"),
        rows.CrossEntropy.apply,
        *("m v", indices("m", 19, ignored=-100)),
        m=11,
        v=37,
        limits={"m": range(1, 17), "v": range(19, 97)},
    ),
    "cumulative_sum": entry(lambda x: x.cumsum(-1), rows.CumulativeSum.apply, "m n", **MATRIX),
    "linear_gelu": entry(
        lambda a, b, bias: F.gelu(torch.addmm(bias, a, b)),
        products.linear_gelu,
        *("m k", normal("k n", 0.2), "n"),
        m=19,
        k=45,
        n=35,
        limits={"m": range(1, 41), "k": range(1, 65), "n": range(1, 41)},
    ),
    "causal_attention": entry(
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True),
        products.CausalAttention.apply,
        *("h s d", "h s d", "h s d"),
        h=1,
        s=21,
        d=12,
        limits={"h": range(1, 3), "s": range(1, 33), "d": range(1, 33)},
    ),
}
WITH_BACKWARD = KERNELS.keys() - {"linear_gelu"}
TYPES = dict.fromkeys(KERNELS, (torch.float32, torch.float16, torch.bfloat16))
