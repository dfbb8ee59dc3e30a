"""Writing a golden."""

from __future__ import annotations

import operator
import os
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np

from softfloat.protocol import Array, Engine

from ..engines import make_engine
from ..errors import RefnxError, about, listed
from ..execution.plan import Plan
from ..execution.progress import Progress, share_of
from ..frontends.sources import ModelSource, load_model, location
from ..graph.ir import Graph, Port
from ..inputs.samples import InputSource, samples
from ..storage.golden_folders import Writer, keeps_all
from ..storage.manifest import NUMERICS, Manifest, digest_of, joint_digest


@dataclass(frozen=True)
class Golden:
    folder: Path
    digest: str


def write_golden(
    model: ModelSource,
    out: str | os.PathLike[str],
    *,
    inputs: InputSource = None,
    seed: int | None = None,
    dims: Mapping[str, int] | None = None,
    arithmetic: str = "exact",
    engine: str = "native",
    threads: int | None = None,
    keep: str = "outputs",
    progress: Progress | None = None,
) -> Golden:
    """Run `model`, and store its inputs and outputs (or `keep="all"`) in the folder `out`.

    `inputs` maps names to arrays, or names files. Without it, they come from the seed. Several
    samples go into numbered subfolders.
    """
    everything = keeps_all(keep)
    running = make_engine(engine, arithmetic, threads, checked=True)
    loaded, folder = load_model(model), Path(out)
    with about(loaded):
        plan = Plan(loaded.graph, loaded.opsets)
    seed = None if seed is None else operator.index(seed)
    pending = samples(replace(loaded, graph=as_fed(plan)), inputs, seed, dims or {})
    outputs = {port.name for port in loaded.graph.outputs}
    wanted = None if everything else outputs
    with Writer(folder, len(pending)) as writer, ThreadPoolExecutor(1) as hasher:
        # Hashing a large model takes nearly as long as running it, and can use the idle cores.
        model_sha256 = cache(loaded.sha256) if threads == 1 else hasher.submit(loaded.sha256).result
        for index, load in enumerate(pending):
            with about(f"sample {index}") if len(pending) > 1 else nullcontext():
                sample, report = load(), share_of(progress, index, len(pending))
                for name, array in sample.feeds.items():
                    writer.add(name, "input", array, sample.rules.get(name))
                for name, array in results(plan, running, sample.feeds, wanted, report, seed):
                    writer.add(name, "output" if name in outputs else "intermediate", array)
                if lacking := sorted(outputs - set(writer.tensors)):
                    raise RefnxError(f"a golden holds only tensors, and {listed(lacking)} is not")
            tensors, where = writer.tensors, location(loaded, folder / writer.subfolder)
            used_seed = (seed or 0) if plan.is_random else sample.seed
            made_with = (NUMERICS, arithmetic, used_seed, where, model_sha256())
            writer.commit(Manifest(*made_with, digest_of(tensors), tensors))
    return Golden(folder, joint_digest(writer.digests))


def as_fed(plan: Plan) -> Graph:
    """The plan's graph, with what its random nodes make as further inputs that may be left out."""
    graph, names = plan.graph, plan.random_outputs
    defaults = dict.fromkeys(names, np.empty(0))
    return replace(
        graph, inputs=(*graph.inputs, *map(Port, names)), weights=graph.weights | defaults
    )


def results(
    plan: Plan,
    engine: Engine,
    feeds: Mapping[str, Array],
    wanted: Collection[str] | None,
    progress: Progress | None,
    seed: int | None = None,
) -> Iterator[tuple[str, Array]]:
    """The tensors that a run produces, in order: all, or those wanted."""
    for port in plan.graph.outputs:
        if port.name in plan.graph.weights and port.name not in feeds:
            yield port.name, plan.graph.weights[port.name]
    for done, executed in enumerate(plan.execute(engine, feeds, seed=seed or 0), 1):
        for name, array in executed.arrays().items():
            if (wanted is None or name in wanted) and name not in feeds:
                yield name, array
        if progress:
            progress(done, len(plan.steps))
