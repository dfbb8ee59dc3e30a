"""Nodes of language models, and plain kernels for them in binary64 that use nothing of refnx."""

import ml_dtypes
import numpy as np

RANDOM = np.random.default_rng(0)


def r(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def codes(*shape):
    return RANDOM.integers(0, 256, shape, np.uint8)


def scales(*shape):
    return RANDOM.uniform(0.005, 0.02, shape).astype(np.float32)


def cast(inputs, dtype):
    return [x.astype(dtype) if x is not None and x.dtype == np.float32 else x for x in inputs]


def split_bits(packed, bits):
    each = np.unpackbits(packed, -1, bitorder="little").reshape(*packed.shape[:-1], -1, bits)
    return each @ 2.0 ** np.arange(bits)


def n_bits(rows, depth, width, bits=4, block=32, zeros=None, bias=False, groups=False, **more):
    """The inputs and attributes of a MatMulNBits. `zeros` is None, "packed" or "float"."""
    count = -(-depth // block)
    points = {
        None: None,
        "packed": codes(width, -(-count * bits // 8)),
        "float": r(width, count) + 2 ** (bits - 1),
    }
    order = RANDOM.permutation(np.arange(depth, dtype="i4") // block) if groups else None
    weights = codes(width, count, block * bits // 8), scales(width, count) * 16 / 2**bits
    inputs = [r(*np.atleast_1d(rows), depth), *weights, points[zeros], order]
    attributes = {"K": depth, "N": width, "bits": bits, "block_size": block, **more}
    return [*inputs, r(width) if bias else None], attributes


def n_bits_parts(inputs, attributes):
    """Codes [N, K], then scales and zero points [N, blocks], and each term's block."""
    _, packed, scale, zeros, order, _ = inputs
    bits, depth = attributes["bits"], attributes["K"]
    if zeros is None:
        zeros = np.full(scale.shape, 2.0 ** (bits - 1))
    elif zeros.dtype == np.uint8:
        zeros = split_bits(zeros, bits)[:, : scale.shape[1]]
    blocks = np.arange(depth) // attributes["block_size"] if order is None else order
    steps = split_bits(packed.reshape(len(packed), -1), bits)[:, :depth]
    return steps, scale.astype(float), zeros.astype(float), blocks


def n_bits_product(a, steps, scale, zeros, blocks):
    return a.astype(float) @ ((steps - zeros[:, blocks]) * scale[:, blocks]).T


def tables(positions, pairs):
    angles = np.arange(positions)[:, None] * 0.7 ** np.arange(pairs)
    return np.cos(angles).astype("f4"), np.sin(angles).astype("f4")


def rotated(x, cos, sin, positions, interleaved):
    """x is [..., tokens, width]."""
    pairs, y = np.arange(cos.shape[1]), x.astype(float)
    a, b = (2 * pairs, 2 * pairs + 1) if interleaved else (pairs, pairs + len(pairs))
    z = (y[..., a] + 1j * y[..., b]) * (cos[positions].astype(float) + 1j * sin[positions])
    y[..., a], y[..., b] = z.real, z.imag
    return y


def grouped(tokens, before, capacity=None, batch=1, packed=False, extra=(), **more):
    """Of a GroupQueryAttention with 4 heads of 16 over 2. `extra` sets inputs by their index."""
    total, room = before + tokens, before if capacity is None else capacity
    parts = [r(batch, tokens, 16 * heads) for heads in (4, 2, 2)]
    inputs = [np.concatenate(parts, 2), None, None] if packed else parts
    inputs += [r(batch, 2, room, 16), r(batch, 2, room, 16)]
    inputs += [np.full(batch, total - 1, "i4"), np.array(total, "i4")]
    inputs += [*tables(64, 8)] if more.get("do_rotary") else []
    for index, x in dict(extra).items():
        inputs += [None] * (index + 1 - len(inputs))
        inputs[index] = x
    return inputs, {"num_heads": 4, "kv_num_heads": 2, **more}


def grouped_attention(inputs, attributes, *, heads=(0, 0, 1, 1), start=None):
    """The result and both caches, for one sample with a cache that just fits its tokens."""
    given, setting = dict(enumerate(inputs)), attributes.get
    q, k, v = (x[0].reshape(x.shape[1], -1, 16).swapaxes(0, 1).astype(float) for x in inputs[:3])
    before, tokens = inputs[3].shape[2], q.shape[1]
    if given.get(14) is not None:
        q, k = (
            (x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * given[index])
            for x, index in ((q, 14), (k, 15))
        )
    if setting("do_rotary"):
        positions = np.arange(tokens) + (before if start is None else start)
        q, k = (rotated(x, *inputs[7:9], positions, setting("rotary_interleaved")) for x in (q, k))
    k, v = (np.concatenate([old[0], new], 1) for old, new in zip(inputs[3:5], (k, v), strict=True))
    scores = q @ k[list(heads)].swapaxes(1, 2) / 4
    if cap := setting("softcap"):
        scores = cap * np.tanh(scores / cap)
    age = np.arange(before, before + tokens)[:, None] - np.arange(before + tokens)
    weights = np.exp(scores) * (age >= 0) * (age < setting("local_window_size", np.inf))
    sink = 0 if given.get(11) is None else np.exp(given[11].astype(float))[:, None, None]
    y = weights / (weights.sum(-1, keepdims=True) + sink) @ v[list(heads)]
    return y.swapaxes(0, 1).reshape(1, tokens, 64), k[None], v[None]


def experts(fused=2, third=False, **more):
    inputs = [r(2, 3, 32), r(6, 4), r(4, 32 * fused, 32) / 6, r(4, 32 * fused)]
    inputs += [r(4, 32, 32) / 6, r(4, 32), *[r(4, 32, 32) / 6] * third]
    return inputs, {"k": 2, **more}


def quantised_experts(bits, block=0, zeros=False, extra=(), **more):
    inputs, points = [r(2, 3, 32), r(6, 4)], []
    for width in (64, 32):
        sizes = scales(4, width, *[32 // block] if block else []) * 16 / 2**bits
        inputs += [codes(4, width, 4 * bits), sizes, r(4, width)]
        shape = (width, -(-32 // block * bits // 8)) if block else (width * bits // 8,)
        points.append(codes(4, *shape) if zeros else None)
    attributes = {"k": 2, "expert_weight_bits": bits, **SWIGLU, **more}
    attributes |= {"block_size": block} if block else {}
    return [*inputs, None, None, None, *points, *extra], attributes


SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1, "normalize_routing_weights": 1}
CLAMPED = {"activation_alpha": 1.702, "activation_beta": 1.0, "swiglu_limit": 1.5}
ROTARY, IDS = {"do_rotary": 1}, np.array([[3, -1], [0, 4]])
POSITIONS = RANDOM.integers(0, 9, (3, 2, 3))
INT4 = RANDOM.integers(-8, 8, (5, 32, 3)).astype(ml_dtypes.int4)
MULTIMODAL = [r(2, 3, 32), POSITIONS, *tables(9, 8)]

# fmt: off
# Each is (operator, number of outputs, inputs, attributes). ONNX Runtime's CPU runs them all.
LANGUAGE_NODES = [
    *(("MatMulNBits", 1, *n_bits((2, 3), 80, 7, bits, 16, zeros, bias=bits == 4))
      for bits in (2, 4, 8) for zeros in (None, "packed")),
    ("MatMulNBits", 1, *n_bits(3, 70, 5, zeros="float")),
    ("MatMulNBits", 1, *n_bits(3, 64, 5, zeros="float", groups=True)),
    ("GatherBlockQuantized", 1, [codes(5, 24), IDS, scales(5, 3)], {"block_size": 16}),
    ("GatherBlockQuantized", 1, [codes(5, 24), IDS, scales(5, 3), codes(5, 2)], {"block_size": 16}),
    ("GatherBlockQuantized", 1, [codes(5, 2, 32), IDS, scales(5, 2, 2), codes(5, 2, 2)],
     {"block_size": 16, "bits": 8, "quantize_axis": 2}),
    ("RotaryEmbedding", 1, [r(2, 3, 32), POSITIONS[0], *tables(9, 8)], {}),
    ("RotaryEmbedding", 1, [r(2, 2, 3, 16), np.array([4]), *tables(9, 8)], {"interleaved": 1}),
    ("RotaryEmbedding", 1, [r(2, 3, 32), POSITIONS[0], *tables(9, 4)],
     {"num_heads": 2, "rotary_embedding_dim": 8}),
    ("MRotaryEmbedding", 1, MULTIMODAL, {"mrope_section": [2, 3, 3], "num_heads": 2}),
    ("MRotaryEmbedding", 1, MULTIMODAL,
     {"mrope_section": [5, 2, 1], "mrope_layout": 1, "num_heads": 2}),
    *(("GroupQueryAttention", 3, *case) for case in [
        grouped(5, 0, batch=2),
        grouped(5, 0, packed=True, scale=0.3, **ROTARY),
        grouped(1, 6, batch=2, rotary_interleaved=1, **ROTARY),
        grouped(3, 4, local_window_size=3, softcap=1.5, **ROTARY),
        grouped(2, 3, 9, **ROTARY),
        grouped(1, 5, 8, batch=2, extra={5: np.int32([5, 2])}, **ROTARY),
        grouped(2, 3, extra={9: np.array([[9, 4]])}, **ROTARY),
        grouped(3, 2, softcap=2.0, extra={10: r(1, 1, 3, 5), 11: r(4)}),
        grouped(3, 0, smooth_softmax=1),
        grouped(3, 2, causal=0),
        grouped(9, 0, 4, local_window_size=4, sliding_window_cache=1, **ROTARY),
        grouped(2, 10, 4, local_window_size=4, sliding_window_cache=1, **ROTARY),
        grouped(1, 7, 6, local_window_size=3, sliding_window_cache=1),
    ]),
    ("MoE", 1, *experts(**SWIGLU, **CLAMPED)),
    *(("MoE", 1, *experts(1, activation_type=name)) for name in ("relu", "gelu", "silu")),
    ("QMoE", 1, *quantised_experts(4, **CLAMPED)),
    ("QMoE", 1, *quantised_experts(8)),
    ("QMoE", 1, *quantised_experts(4, zeros=True)),
    ("QMoE", 1, *quantised_experts(4, 16, zeros=True)),
    ("QMoE", 1, *quantised_experts(2, 16, extra=[None, abs(r(6, 4))])),
]
# fmt: on
