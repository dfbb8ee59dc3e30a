"""Kernels that mostly move memory: a gated activation, a rotation and a look-up."""

import torch
from torch.nn import functional as F

from tests.pytorch.cases import constant, indices
from tests.pytorch.planted.kernel import Kernel, implements, round_down, round_up, widen
from tests.pytorch.planted.pointers import load_as_contiguous, store

VECTOR = 4


def store_vectors(values, dtype, count):
    """A new tensor, and `count(elements, VECTOR)` stores from its start."""
    out = torch.empty(values.shape, dtype=dtype)
    lanes = torch.arange(count(values.numel(), VECTOR))
    store(out, lanes, F.pad(values.flatten(), (0, VECTOR))[lanes])
    return out


def swiglu(gate, up):
    return F.silu(gate) * up


@implements(swiglu, "m n", "m n", m=8, n=64)
class Swiglu(Kernel):
    forward_bugs = (
        "store_past_end",
        "last_vector_unwritten",
        "sigmoid_overflows",
        "output_always_float16",
        "result_cached",
    )
    backward_bugs = ("slope_misses_term", "gradient_stored_past_end", "saved_strides_ignored")

    def forward(self, gate, up):
        g = widen(gate)
        sigmoid = g.exp() / (1 + g.exp()) if self.has("sigmoid_overflows") else g.sigmoid()
        y = g * sigmoid * widen(up)
        if self.has("result_cached"):
            y = self.cache.setdefault(y.shape, y).clone()
        if self.has("store_past_end"):
            return store_vectors(y, gate.dtype, round_up), ()
        if self.has("last_vector_unwritten"):
            return store_vectors(y, gate.dtype, round_down), ()
        return y.to(torch.float16 if self.has("output_always_float16") else gate.dtype), ()

    def backward(self, dy, gate, up):
        if self.has("saved_strides_ignored"):
            gate, up = load_as_contiguous(gate), load_as_contiguous(up)
        dy, g = widen(dy), widen(gate)
        sigmoid = g.sigmoid()
        silu = g * sigmoid
        slope = sigmoid if self.has("slope_misses_term") else sigmoid + silu * (1 - sigmoid)
        dup = dy * silu
        if self.has("gradient_stored_past_end"):
            dup = store_vectors(dup, up.dtype, round_up)
        return dy * slope * widen(up), dup


def rope(x, cos, sin):
    first, second = x.chunk(2, dim=-1)
    return torch.cat((first * cos - second * sin, second * cos + first * sin), dim=-1)


@implements(rope, "b h s 2*d", constant("s d"), constant("s d"), b=1, h=2, s=16, d=8)
class Rope(Kernel):
    forward_bugs = ("pairs_interleaved", "first_half_reused", "heads_assumed_outermost")
    backward_bugs = ("rotation_not_inverted",)

    def forward(self, x, cos, sin):
        h = widen(load_as_contiguous(x) if self.has("heads_assumed_outermost") else x)
        return self.rotate(h, widen(cos), widen(sin)).to(x.dtype), ()

    def backward(self, dy, x, cos, sin):
        sin = sin if self.has("rotation_not_inverted") else -sin
        return self.rotate(widen(dy), widen(cos), widen(sin)), None, None

    def rotate(self, x, cos, sin):
        width = cos.shape[-1]
        low, high = slice(width), slice(width, None)
        if self.has("pairs_interleaved"):
            low, high = slice(0, None, 2), slice(1, None, 2)
        out = torch.empty(x.shape, dtype=x.dtype)
        out[..., low] = x[..., low] * cos - x[..., high] * sin
        first = (out if self.has("first_half_reused") else x)[..., low]
        out[..., high] = x[..., high] * cos + first * sin
        return out


def embedding(tokens, table):
    """Token 0 is padding. With `padding_idx` the spec itself would fail `gradcheck`."""
    return F.embedding(tokens, table).masked_fill(tokens[..., None] == 0, 0)


@implements(embedding, indices("b s", 16), "v d", b=2, s=16, v=16, d=32)
class Embedding(Kernel):
    forward_bugs = ("one_block_of_columns",)
    backward_bugs = ("repeats_overwritten", "padding_gets_gradient", "unused_rows_unwritten")

    def forward(self, tokens, table):
        out = torch.empty((*tokens.shape, table.shape[1]), dtype=table.dtype)
        columns = slice(128 if self.has("one_block_of_columns") else None)
        out[..., columns] = table[tokens, columns].where(tokens[..., None] != 0, 0)
        return out, ()

    def backward(self, dy, tokens, table):
        dy, tokens = widen(dy).flatten(0, 1), tokens.flatten()
        allocate = torch.empty if self.has("unused_rows_unwritten") else torch.zeros
        dtable = allocate(table.shape, dtype=dy.dtype)
        for token in tokens.unique():
            rows = dy[tokens == token]
            dtable[token] = rows[-1] if self.has("repeats_overwritten") else rows.sum(0)
        if not self.has("padding_gets_gradient"):
            dtable[0] = 0
        return None, dtable
