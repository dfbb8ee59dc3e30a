"""The fast kernels on f32 arrays in NCHW order. Each call packs its weights anew, so a layer that
runs often belongs in an Interpreter."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from softfloat.protocol import Array

from ..errors import RefnxError, about
from ..frontends import layers
from ..frontends.layers import Pair, Problem
from ..graph.ir import Model
from .interpreter import Interpreter


def conv2d(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: Pair = 1,
    padding: Pair = 0,
    *,
    dilation: Pair = 1,
    groups: int = 1,
    algorithm: str = "auto",
    threads: int | None = None,
) -> Array:
    """x [N, C, H, W] with weight [M, C / groups, KH, KW] and bias [M]."""
    arrays = {"x": x, "weight": weight, "bias": bias}
    settings = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    return _run(layers.conv2d, arrays, settings, algorithm, threads)


def group_norm(
    x: ArrayLike,
    groups: int,
    gamma: ArrayLike,
    beta: ArrayLike,
    eps: float = 1e-5,
    *,
    threads: int | None = None,
) -> Array:
    """x [N, C, ...], with gamma and beta of shape [C]."""
    arrays = {"x": x, "gamma": gamma, "beta": beta}
    return _run(layers.group_norm, arrays, {"groups": groups, "eps": eps}, "auto", threads)


def silu(x: ArrayLike, *, threads: int | None = None) -> Array:
    return _run(layers.silu, {"x": x}, {}, "auto", threads)


def resblock(
    x: ArrayLike,
    gamma1: ArrayLike,
    beta1: ArrayLike,
    weight1: ArrayLike,
    bias1: ArrayLike | None,
    gamma2: ArrayLike,
    beta2: ArrayLike,
    weight2: ArrayLike,
    bias2: ArrayLike | None,
    *,
    groups: int = 32,
    eps: float = 1e-5,
    time_embedding: ArrayLike | None = None,
    shortcut_weight: ArrayLike | None = None,
    shortcut_bias: ArrayLike | None = None,
    algorithm: str = "auto",
    threads: int | None = None,
) -> Array:
    """As `softfloat.resblock`, on values."""
    arrays = {"x": x, "gamma1": gamma1, "beta1": beta1, "weight1": weight1, "bias1": bias1}
    arrays |= {"gamma2": gamma2, "beta2": beta2, "weight2": weight2, "bias2": bias2}
    arrays |= {
        "time_embedding": time_embedding,
        "shortcut_weight": shortcut_weight,
        "shortcut_bias": shortcut_bias,
    }
    return _run(layers.resblock, arrays, {"groups": groups, "eps": eps}, algorithm, threads)


def with_fixed_weights(problem: Problem, fed: int = 1) -> tuple[Model, dict[str, Array]]:
    """With all inputs but the first `fed` made constants, which is what lets kernels fuse them."""
    graph = problem.model.graph
    feeds = {port.name: problem.feeds[port.name] for port in graph.inputs[:fed]}
    fixed = {name: array for name, array in problem.feeds.items() if name not in feeds}
    graph = replace(graph, inputs=graph.inputs[:fed], weights=graph.weights | fixed)
    return replace(problem.model, graph=graph), feeds


def _run(
    layer: Callable[..., Problem],
    given: dict[str, Any],
    settings: dict[str, Any],
    algorithm: str,
    threads: int | None,
) -> Array:
    with about(layer.__name__):
        arrays = {name: None if x is None else np.asarray(x) for name, x in given.items()}
        for name, array in arrays.items():
            if array is not None and array.dtype != np.float32:
                raise RefnxError(f"{name} must be float32, not {array.dtype}")
        model, feeds = with_fixed_weights(layer(**arrays, **settings))
        return Interpreter(model, algorithm=algorithm, threads=threads).run(None, feeds)[0]
