"""Liger's kernels, called through its public functions, with plain PyTorch specs."""

import math
from functools import partial

import torch
import torch.nn.functional as F

from tests.pytorch.cases import constant, example, indices, normal
from tests.pytorch.triton_kernels.liger_on_cpu import LigerEmbeddingFunction
from tests.pytorch.triton_kernels.liger_on_cpu import functional as liger

EPSILON = 1e-6
CLASSES = 11
SIZES = {"b": 2, "c": 2, "d": 5, "h": 2, "k": 9, "m": 3, "n": 37, "s": 2, "v": 21}
# Most of the kernels take a row at a time, and the interpreter needs milliseconds for each.
LIMITS = dict.fromkeys("bchs", range(1, 3)) | dict.fromkeys("dkn", range(1, 130))
LIMITS |= {"m": range(1, 5), "v": range(CLASSES, 130)}
TARGETS = indices("m", CLASSES, ignored=-100)

KERNELS = {}
TYPES = {}
# Where Liger 0.8.7 fails a default gate, the options with which it passes: they declare a narrow
# type, or keep clear of a defect. test_kernels.py shows each cause without refnx.
_STEPS, _SUMS = {"steps": "float16"}, {"accumulator": "float16"}
_CONTIGUOUS, _MODERATE = {"layouts": False}, {"kinds": ["normal", "positive", "zeros"]}
_LONG_GROUPS = _MODERATE | {"n": range(16, 130)}
_LOSSES = ("cross_entropy", "smoothed_cross_entropy", "capped_cross_entropy_with_z_loss")
NEEDED = {
    ("poly_norm", torch.float32): _MODERATE,
    ("group_norm", torch.float32): _LONG_GROUPS,
    ("group_norm", torch.float16): _LONG_GROUPS | {"gradients": False},
    ("rms_norm_uncast", torch.float16): _SUMS,
    ("embedding", torch.float16): _SUMS,
    ("tvd", torch.float16): _SUMS,
    ("softmax", torch.float16): _STEPS,
    ("fused_linear_cross_entropy", torch.float16): _STEPS,
    **{(name, torch.float32): _CONTIGUOUS for name in _LOSSES},
    **{(name, torch.float16): _CONTIGUOUS | _STEPS for name in _LOSSES},
}


def specifies(kernel, *arguments, bfloat16=False, **limits):
    """Enters a spec and its kernel in the tables. See `example` for the arguments.

    The interpreter's bfloat16 is right only for a kernel that neither computes nor stores in it.
    """
    axes = set("".join(getattr(argument, "dims", argument) for argument in arguments))
    limits = {axis: allowed for axis, allowed in LIMITS.items() if axis in axes} | limits
    sizes = SIZES | {axis: min(SIZES[axis], allowed[-1]) for axis, allowed in limits.items()}

    def register(spec):
        KERNELS[spec.__name__] = lambda dtype: (
            example(spec, dtype, *arguments, limits=limits, **sizes),
            kernel,
        )
        TYPES[spec.__name__] = (torch.float32, torch.float16, *[torch.bfloat16] * bfloat16)
        return spec

    return register


def copying_inputs(kernel):
    """For a kernel that saves memory by overwriting its inputs. A transposed one stays so."""
    return lambda *args: kernel(*(arg.clone() for arg in args))


def copying_upstream(kernel):
    """For a kernel that saves memory by overwriting the upstream gradient."""

    def call(*args):
        result = kernel(*args)
        for output in result if isinstance(result, tuple) else (result,):
            if output.requires_grad:
                output.register_hook(lambda dy: None if dy is None else dy.clone())
        return result

    return call


def wide(x):
    """As `x.float()`, but float64 stays."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def unit_rms(x):
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + EPSILON)


def norm(kernel, **options):
    # By default the RMS and polynomial norms write the input's gradient over the upstream one.
    return copying_upstream(partial(kernel, eps=EPSILON, **options))


@specifies(norm(liger.liger_rms_norm, casting_mode="llama"), "m n", "n")
def rms_norm_llama(x, w):
    return unit_rms(wide(x)).to(x.dtype) * w


@specifies(norm(liger.liger_rms_norm, casting_mode="gemma", offset=1.0), "m n", "n")
def rms_norm_gemma(x, w):
    return (unit_rms(wide(x)) * (1 + wide(w))).to(x.dtype)


@specifies(norm(liger.liger_rms_norm, casting_mode="none"), "m n", "n")
def rms_norm_uncast(x, w):
    return unit_rms(x) * w


@specifies(norm(liger.liger_fused_add_rms_norm), "m n", "m n", "n")
def fused_add_rms_norm(x, residual, w):
    total = x + residual
    return rms_norm_llama(total, w), total


@specifies(norm(liger.liger_modulated_rms_norm), "b s n", "n", "b n", "b n")
def modulated_rms_norm(x, w, scale, shift):
    return rms_norm_llama(x, w) * (1 + scale[:, None]) + shift[:, None]


@specifies(norm(liger.liger_poly_norm), "m n", "3", "")
def poly_norm(x, w, bias):
    terms = (w[i] * unit_rms(wide(x) ** (3 - i)) for i in range(3))
    return sum(terms, bias).to(x.dtype)


@specifies(partial(liger.liger_layer_norm, eps=EPSILON), "m n", "n", "n")
def layer_norm(x, w, bias):
    return F.layer_norm(x, w.shape, w, bias, EPSILON)


@specifies(
    lambda x, w, bias: liger.liger_group_norm(x, w, bias, len(w), 2, EPSILON),
    *("b 2*c n", "2*c", "2*c"),
)
def group_norm(x, w, bias):
    return torch.group_norm(x, 2, w, bias, EPSILON)


@specifies(liger.liger_dyt, "m n", "1", "n", "n")
def dyt(x, alpha, gamma, beta):
    return gamma * torch.tanh(alpha * x) + beta


# Both gated units write their gradients over their inputs.
@specifies(copying_inputs(liger.liger_swiglu), "m n", "m n")
def swiglu(a, b):
    return F.silu(a) * b


@specifies(copying_inputs(liger.liger_geglu), "m n", "m n")
def geglu(a, b):
    return F.gelu(a, approximate="tanh") * b


@specifies(liger.liger_relu_squared, "m n")
def relu_squared(x):
    return F.relu(x).square()


@specifies(liger.liger_softmax, "m n")
def softmax(x):
    return x.softmax(-1)


@specifies(liger.liger_sparsemax, "m n")
def sparsemax(x):
    z = wide(x) - wide(x).amax(-1, keepdim=True).detach()
    counts = torch.arange(1, z.shape[-1] + 1, device=z.device)
    thresholds = (z.sort(descending=True).values.cumsum(-1) - 1) / counts
    return F.relu(z - thresholds.amax(-1, keepdim=True)).to(x.dtype)


@specifies(liger.liger_attn_res, "3 1 s n", normal("n", 0.2), "n")
def attention_residual(blocks, query, w):
    scores = (wide(rms_norm_llama(blocks, w)) * query).sum(-1, keepdim=True)
    return (scores.softmax(0) * blocks).sum(0).to(blocks.dtype)


def liger_rope(q, k, cos, sin):
    """Liger takes tables whose two halves are equal, as Hugging Face's models make them."""
    return liger.liger_rope(q, k, cos.repeat(1, 1, 2), sin.repeat(1, 1, 2))


# Where the layout allows, q and k are rotated in place, and so are their upstream gradients.
@specifies(
    copying_upstream(copying_inputs(liger_rope)),
    *("b 3*h s 2*d", "b h s 2*d", constant("1 s d"), constant("1 s d")),
)
def rope(q, k, cos, sin):
    def rotate(x):
        low, high = x.chunk(2, -1)
        return torch.cat([low * cos - high * sin, high * cos + low * sin], -1)

    return rotate(q), rotate(k)


@specifies(LigerEmbeddingFunction.apply, "v n", indices("b k", CLASSES))
def embedding(table, tokens):
    return F.embedding(tokens, table)


def loss(**options):
    # The forward pass writes the gradient over the logits.
    return copying_inputs(partial(liger.liger_cross_entropy, **options))


@specifies(loss(), "m v", TARGETS)
def cross_entropy(logits, targets):
    return F.cross_entropy(logits, targets)


@specifies(loss(reduction="none", label_smoothing=0.1), "m v", TARGETS)
def smoothed_cross_entropy(logits, targets):
    return F.cross_entropy(logits, targets, reduction="none", label_smoothing=0.1)


@specifies(loss(reduction="sum", softcap=5.0, lse_square_scale=0.01), "m v", TARGETS)
def capped_cross_entropy_with_z_loss(logits, targets):
    capped = 5 * torch.tanh(wide(logits) / 5)
    z_loss = 0.01 * (capped.logsumexp(-1).square() * (targets != -100)).sum()
    return (F.cross_entropy(capped, targets, reduction="sum") + z_loss).to(logits.dtype)


@specifies(
    liger.liger_fused_linear_cross_entropy,
    "m k",
    normal("v k", 0.3),
    TARGETS,
    "v",
    v=range(CLASSES, 14),
)
def fused_linear_cross_entropy(x, w, targets, bias):
    return F.cross_entropy(wide(F.linear(x, w, bias)), targets)


# The divergences have no gradient for their targets. A softmax keeps any values in their domains.
@specifies(
    lambda x, t: liger.liger_kl_div(x.log_softmax(-1), t.softmax(-1), reduction="batchmean"),
    *("m n", constant("m n")),
    bfloat16=True,
)
def kl_div(x, target):
    log_q, p = wide(x.log_softmax(-1)), wide(target.softmax(-1))
    return (p * (p.clamp(min=1e-10).log() - log_q)).sum() / len(x)


@specifies(
    partial(liger.liger_kl_div, reduction="none", log_target=True),
    *("m n", constant("m n")),
    bfloat16=True,
)
def kl_div_of_logarithms(log_q, log_p):
    return F.kl_div(wide(log_q), wide(log_p), reduction="none", log_target=True)


@specifies(
    lambda x, t: liger.liger_jsd(x.log_softmax(-1), t.log_softmax(-1)), "m n", constant("m n")
)
def jsd(x, target):
    log_q, log_p = wide(x.log_softmax(-1)), wide(target.log_softmax(-1))
    log_mean = torch.logaddexp(log_q, log_p) + math.log(0.5)
    terms = log_p.exp() * (log_p - log_mean) + log_q.exp() * (log_q - log_mean)
    return (terms.sum() / (2 * len(x))).to(x.dtype)


@specifies(partial(liger.liger_tvd, reduction="batchmean"), "m n", constant("m n"))
def tvd(p, q):
    return wide(p - q).abs().sum() / (2 * len(p))


WITH_BACKWARD = set(KERNELS)
