"""Scaled products of 2048³, beside an `exact` f32 product."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import refnx
from refnx.frontends import layers, scaled_layers
from refnx.frontends.layers import Workload

from .timing import interleaved

_SIZE = 2048


def times(options: Namespace) -> None:
    x, w = np.random.default_rng(0).standard_normal((2, _SIZE, _SIZE), np.float32)

    def job(problem: Workload, arithmetic: str = "exact") -> Callable[[], list[Any]]:
        model = refnx.Interpreter(problem.model, arithmetic=arithmetic, threads=options.threads)
        return partial(model.run, None, problem.feeds)

    def product(scaling: str, format: str = "e4m3fn") -> Workload:
        (a, scale_a, *whole_a), (b, scale_b, *whole_b) = (
            job(scaled_layers.quantize(values, format=format, scaling=own))()
            for values, own in ((x, scaling), (w, scaling.replace("block", "tile")))
        )
        whole = whole_a[0] * whole_b[0] if whole_a else None
        return scaled_layers.scaled_matmul(
            a, b.T, scale_a, scale_b.T, "bfloat16", tensor_scale=whole
        )

    jobs = {"f32": job(layers.matmul(x, w.T))}
    jobs |= {scaling: job(product(scaling)) for scaling in ("tensor", "row", "block", "mx")}
    jobs["nvfp4"] = job(product("nvfp4", "e2m1fn"))
    jobs |= {
        f"{scaling} on `h100`": job(product(scaling), "h100") for scaling in ("tensor", "block")
    }
    seconds = interleaved(jobs, options.rounds)
    print("| product | ms | over f32 |\n| --- | --- | --- |")
    for name, each in seconds.items():
        print(f"| {name} | {1e3 * each:.0f} | {each / seconds['f32']:.2f}× |")
