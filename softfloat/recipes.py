"""Recipes: fixed sequences of primitives, written once for every engine."""

from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from math import prod

from .errors import OperandError
from .formats import F32
from .products import conv
from .protocol import Number, Tensor
from .windows import Window

DEFAULT_EPS = Fraction(1, 100_000)

# A scale and an offset, or a weight and a bias.
Layer = tuple[Tensor, Tensor | None]


def widened(x: Tensor) -> Tensor:
    """`x` as f32 if it is narrower. Recipes other than products run in f32."""
    return x.to(F32) if x.format.precision < F32.precision else x


def moments(rows: Tensor, eps: Number) -> tuple[Tensor, Tensor, Tensor]:
    """(the first mean, the centred rows, sqrt(variance + eps)), along the last axis."""
    count = rows.shape[-1]
    mean = rows.sum() / count
    centred = rows - mean
    # Rounding the mean shifts every value alike, which matters when the variance is small.
    centred = centred - centred.sum() / count
    return mean, centred, root_mean_square(centred, eps)


def root_mean_square(rows: Tensor, eps: Number) -> Tensor:
    return (rows.dot(rows) / rows.shape[-1] + eps).apply("sqrt")


def softmax(rows: Tensor) -> Tensor:
    """Along the last axis."""
    powers = (rows - rows.max()).apply("exp")
    return powers / powers.sum()


def per_channel(values: Tensor, x: Tensor, name: str) -> Tensor:
    """`values` [C], shaped to broadcast against x [N, C, ...]."""
    if x.ndim < 2 or values.shape != x.shape[1:2]:
        raise OperandError(
            f"{name} must have one value per channel of {list(x.shape)}, got {list(values.shape)}"
        )
    return values.reshape(values.size, *[1] * (x.ndim - 2))


def group_norm(x: Tensor, groups: int, gamma: Tensor, beta: Tensor | None, eps: Number) -> Tensor:
    """x [N, C, ...], with gamma and beta per channel."""
    scale = per_channel(widened(gamma), x, "gamma")
    if not 0 < groups < 1 << 32 or x.shape[1] % groups:
        raise OperandError(f"{x.shape[1]} channels cannot be split into {groups} groups")
    rows = widened(x).reshape(x.shape[0], groups, prod(x.shape[1:]) // groups)
    _, centred, deviation = moments(rows, eps)
    y = (centred / deviation).reshape(*x.shape) * scale
    return (y if beta is None else y + per_channel(widened(beta), x, "beta")).to(x.format)


def resblock(
    x: Tensor,
    norms: tuple[Layer, Layer],
    convs: tuple[Layer, Layer],
    *,
    groups: int,
    eps: Number,
    time_embedding: Tensor | None = None,
    shortcut: Layer | None = None,
) -> Tensor:
    """x + Conv2(SiLU(GN2(Conv1(SiLU(GN1(x)))))), rounded to x's format after each stage."""
    if x.ndim != 4:
        raise OperandError(f"x must be [N, C, H, W], got {list(x.shape)}")

    def norm_silu_conv(h: Tensor, index: int) -> Tensor:
        with stage(f"norm{index + 1}"):
            h = group_norm(h, groups, *norms[index], eps)
        with stage(f"conv{index + 1}"):
            activated = widened(h).apply("silu").to(x.format)
            return conv(activated, *convs[index], _same_size(3), 1)

    h = norm_silu_conv(x, 0)
    if time_embedding is not None:
        with stage("time embedding"):
            if time_embedding.shape not in (h.shape[1:2], h.shape[:2], (1, h.shape[1])):
                raise OperandError(
                    f"expected [{h.shape[1]}] or {list(h.shape[:2])}, "
                    f"got {list(time_embedding.shape)}"
                )
            h = (widened(h) + widened(time_embedding)[..., None, None]).to(x.format)
    h = norm_silu_conv(h, 1)
    with stage("shortcut"):
        skip = x if shortcut is None else conv(x, *shortcut, _same_size(1), 1)
        if skip.shape != h.shape:
            raise OperandError(
                f"the branch has {h.shape[1]} channels and the skip path {skip.shape[1]}; "
                "a 1x1 shortcut must map one to the other"
            )
    return (widened(skip) + widened(h)).to(x.format)


@contextmanager
def stage(name: str) -> Iterator[None]:
    """Put the name of a stage in front of the errors raised in it."""
    try:
        yield
    except (TypeError, ValueError) as error:
        kind = next(k for k in (OperandError, TypeError, ValueError) if isinstance(error, k))
        raise kind(f"{name}: {error}") from None


def _same_size(kernel: int) -> Window:
    padding = (kernel // 2,) * 2
    return Window((kernel, kernel), (1, 1), (1, 1), padding, padding)
