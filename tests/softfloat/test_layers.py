import itertools

import numpy as np
import pytest

import softfloat
from softfloat import from_bits, to_bits


def normal(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def plain_conv(x, weight, bias, stride=(1, 1), padding=(0, 0), dilation=(1, 1), groups=1):
    """The loop that docs promise for `stepwise`, in the operands' own type."""
    x = np.pad(x, [(0, 0), (0, 0), *((p, p) for p in padding)])
    filters, depth, *kernel = weight.shape
    rows, columns = (
        (x.shape[2 + i] - (kernel[i] - 1) * dilation[i] - 1) // stride[i] + 1 for i in (0, 1)
    )
    y = np.zeros((len(x), filters, rows, columns), x.dtype)
    for m, c, i, j in np.ndindex(weight.shape):
        source = x[:, m // (filters // groups) * depth + c]
        taps = source[:, i * dilation[0] :: stride[0], j * dilation[1] :: stride[1]]
        y[:, m] += taps[:, :rows, :columns] * weight[m, c, i, j]
    return y + bias[:, None, None]


def plain_group_norm(x, groups, gamma, beta):
    rows = x.reshape(len(x), groups, -1)
    y = (rows - rows.mean(-1, keepdims=True)) / np.sqrt(rows.var(-1, keepdims=True) + 1e-5)
    return y.reshape(x.shape) * gamma[:, None, None] + beta[:, None, None]


def block_weights(inputs, outputs):
    shapes = [(inputs,), (inputs,), (outputs, inputs, 3, 3), (outputs,)]
    shapes += [(outputs,), (outputs,), (outputs, outputs, 3, 3), (outputs,)]
    return [normal(seed, *shape) for seed, shape in enumerate(shapes)]


@pytest.mark.parametrize(
    ("stride", "padding", "dilation", "groups"),
    list(itertools.product([(1, 1), (2, 3)], [(0, 0), (2, 1)], [(1, 1), (1, 2)], [1, 2])),
)
def test_conv2d(stride, padding, dilation, groups):
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    operands = normal(0, 2, 4, 6, 7), normal(1, 6, 4 // groups, 3, 2), normal(2, 6)
    stepwise = softfloat.conv2d(*map(to_bits, operands), arithmetic="stepwise", **options)
    assert np.array_equal(stepwise, to_bits(plain_conv(*operands, **options)))
    # With 16-bit operands binary64 is exact, and f32 is not.
    short = [np.round(operand * 2**13) for operand in operands]
    exact = plain_conv(*(operand.astype(np.float64) for operand in short), **options)
    assert np.array_equal(
        softfloat.conv2d(*map(to_bits, short), **options), to_bits(exact.astype(np.float32))
    )


@pytest.mark.parametrize(("mean", "deviation"), [(0, 1), (1e4, 0.01)])
def test_group_norm_is_accurate_at_a_large_mean(mean, deviation):
    x, gamma, beta = normal(0, 2, 4, 9, 9) * deviation + mean, normal(1, 4), normal(2, 4)
    y = from_bits(softfloat.group_norm(to_bits(x), 2, to_bits(gamma), to_bits(beta)))
    assert np.abs(y - plain_group_norm(x.astype(np.float64), 2, gamma, beta)).max() < 1e-6


def test_resblock_with_a_time_embedding_and_a_shortcut():
    x, weights = normal(20, 2, 4, 5, 5), block_weights(4, 6)
    extras = {
        "time_embedding": normal(21, 2, 6),
        "shortcut_weight": normal(22, 6, 4, 1, 1),
        "shortcut_bias": normal(23, 6),
    }
    arguments = [to_bits(array) for array in (x, *weights)]
    options = {name: to_bits(array) for name, array in extras.items()}
    for array in (*arguments, *options.values()):
        array.flags.writeable = False
    y = from_bits(softfloat.resblock(*arguments, groups=2, **options))

    def half(h, gamma, beta, weight, bias):
        h = plain_group_norm(h, 2, gamma, beta)
        return plain_conv(h / (1 + np.exp(-h)), weight, bias, padding=(1, 1))

    x = x.astype(np.float64)
    h = half(half(x, *weights[:4]) + extras["time_embedding"][..., None, None], *weights[4:])
    expected = h + plain_conv(x, extras["shortcut_weight"], extras["shortcut_bias"])
    assert np.linalg.norm(y - expected) < 3e-7 * np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("index", "stage"), [(0, "norm1"), (2, "conv1"), (5, "norm2"), (7, "conv2")]
)
def test_an_error_names_its_stage(index, stage):
    weights = block_weights(4, 4)
    weights[index] = weights[index][..., :-1]
    with pytest.raises(ValueError, match=f"^resblock: {stage}: "):
        softfloat.resblock(*map(to_bits, (normal(0, 1, 4, 3, 3), *weights)), groups=2)


def test_a_change_of_channels_needs_a_shortcut():
    with pytest.raises(ValueError, match="shortcut: the branch has 6 channels"):
        softfloat.resblock(*map(to_bits, (normal(0, 1, 4, 3, 3), *block_weights(4, 6))), groups=2)


def test_values_are_not_taken_for_patterns():
    with pytest.raises(TypeError, match="conv2d: x: expected integer bit patterns"):
        softfloat.conv2d(normal(0, 1, 1, 3, 3), to_bits(normal(0, 1, 1, 3, 3)))
    with pytest.raises(ValueError, match="between 0 and 2\\*\\*16"):
        softfloat.add(1 << 16, 0, format=softfloat.F16)
