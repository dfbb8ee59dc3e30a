"""Convolutions, pooling, and the norms that go with them."""

import torch
from torch.nn import functional as F

from tests.pytorch.cases import normal
from tests.pytorch.specs.registry import fused

PLANE = {"h": range(4, 20), "w": range(4, 20)}
VOLUME = {"d": range(4, 9), "h": range(4, 9), "w": range(4, 9)}


@fused("n c l", "c 1 4", "c", n=2, c=5, l=19)
def causal_conv1d_silu(x, w, b):
    return F.silu(F.conv1d(x, w, b, padding=3, groups=x.shape[1])[..., : x.shape[-1]])


@fused("n c l", "o c 3", n=2, c=3, o=5, l=23, limits={"l": range(5, 130)})
def dilated_strided_conv1d(x, w):
    return F.conv1d(x, w, stride=3, dilation=2)


@fused("n c h w", normal("o c 3 3", 0.2), "o", n=2, c=3, o=5, h=7, w=9, limits=PLANE)
def conv2d_relu_max_pool(x, w, b):
    return F.max_pool2d(F.relu(F.conv2d(x, w, b, padding=1)), 2)


@fused("n 2*c h w", normal("2*o c 3 2", 0.3), n=2, c=3, o=2, h=7, w=9, limits=PLANE)
def grouped_conv2d_hardswish(x, w):
    return F.hardswish(F.conv2d(x, w, stride=(2, 1), padding=(1, 0), groups=2))


@fused("n c h w", "c 1 3 3", "o c 1 1", n=2, c=3, o=5, h=7, w=9, limits=PLANE)
def separable_conv2d(x, depthwise, pointwise):
    return F.conv2d(F.conv2d(x, depthwise, padding=1, groups=x.shape[1]), pointwise)


@fused("n c h w", normal("c o 3 3", 0.3), "o 1 1", n=2, c=3, o=5, h=5, w=7, limits=PLANE)
def conv_transpose2d_tanh(x, w, b):
    return torch.tanh(F.conv_transpose2d(x, w, stride=2, padding=1, output_padding=1) - b)


@fused("n c d h w", normal("o c 3 3 3", 0.2), "o", n=1, c=2, o=3, d=5, h=5, w=7, limits=VOLUME)
def conv3d_channel_softmax(x, w, b):
    return F.conv3d(x, w, b).softmax(dim=1)


@fused("n c d h w", "c o 2 2 2", n=1, c=3, o=2, d=4, h=5, w=5, limits=VOLUME)
def conv_transpose3d_max_pool(x, w):
    return F.max_pool3d(F.conv_transpose3d(x, w) * 0.5, 2)


@fused("n c h w", n=2, c=3, h=7, w=9, limits=PLANE)
def padded_average_pool(x):
    return F.avg_pool2d(x, 3, stride=2, padding=1, count_include_pad=False)


@fused("n c h w", normal("c c", 0.4), n=2, c=5, h=5, w=7, limits=PLANE)
def squeeze_excite(x, w):
    scale = F.linear(F.adaptive_avg_pool2d(x, 1).flatten(1), w).sigmoid()
    return x * scale[:, :, None, None]


@fused("n 3*c h w", "3*c", "3*c", n=2, c=2, h=5, w=7, limits=PLANE)
def group_norm_silu(x, w, b):
    return F.silu(F.group_norm(x, 3, w, b))


@fused("n c h w", "c", "c", n=3, c=5, h=5, w=7, limits=PLANE)
def batch_norm_training(x, w, b):
    return F.batch_norm(x, None, None, w, b, training=True)


@fused("n c h w", n=2, c=3, h=5, w=7, limits=PLANE)
def instance_norm_upsample(x):
    return F.interpolate(F.instance_norm(x), scale_factor=2.0, mode="nearest")
