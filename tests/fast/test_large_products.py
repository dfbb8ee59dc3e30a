"""A large product reaches C in pieces, so that Ctrl-C is seen, and keeps its bits."""

from math import prod

import numpy as np
import pytest

import refnx
from refnx.engines import native
from refnx.frontends import layers
from softfloat import F16, F32
from tests.support.models import assert_identical, normal


@pytest.mark.parametrize(
    ("arithmetic", "format", "most"),
    [("a100", F16, 2**29), ("stepwise", F16, 2**29), ("exact", F32, 2**34)],
)
def test_a_call_gets_a_bounded_share(arithmetic, format, most):
    engine, shares = native.NativeEngine(arithmetic, threads=1), []

    def interrupted(call, operands, shape, dtype):
        if call.kernel != "matmul":
            return result(call, operands, shape, dtype)
        shares.append(prod(shape) * operands[0].shape[1])
        raise KeyboardInterrupt

    result, engine._result = engine._result, interrupted
    x = engine.from_bits(np.broadcast_to(format.storage.type(0), (4096, 4096)), format)
    with pytest.raises(KeyboardInterrupt):
        engine.matmul(x, x, x, 1)
    assert shares == [most]


@pytest.mark.parametrize("work", [1, 3000, 200_000])
@pytest.mark.parametrize(
    ("arithmetic", "dtype"), [("exact", "f4"), ("stepwise", "f2"), ("h100", "f2")]
)
def test_pieces_give_the_bits_of_the_whole(monkeypatch, arithmetic, dtype, work):
    def operands(*shapes):
        return [normal(*shape).astype(dtype) for shape in shapes]

    problems = [
        layers.matmul(*operands((3, 1, 7, 40), (2, 40, 5))),
        layers.conv2d(*operands((2, 4, 7, 5), (6, 2, 3, 2), (6,)), 2, 1, groups=2),
    ]
    if work > 1:
        # Wide enough for Winograd.
        problems.append(layers.conv2d(*operands((1, 32, 11, 9), (33, 32, 3, 3), (33,)), 1, 1))

    def results():
        models = [refnx.Interpreter(p.model, arithmetic=arithmetic, threads=1) for p in problems]
        return [model.run(None, p.feeds)[0] for model, p in zip(models, problems, strict=True)]

    whole = results()
    monkeypatch.setattr(native, "PLAIN_WORK", work)
    monkeypatch.setattr(native, "EMULATED_WORK", work)
    for pair in zip(results(), whole, strict=True):
        assert_identical(*pair)
