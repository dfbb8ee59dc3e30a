"""Writing a golden."""

from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from softfloat.protocol import Array, Engine

from ..arguments import FileName, Progress, checked_path, checked_seed, keeps_all, share_of
from ..engines import make_engine
from ..errors import RefnxError, about, listed
from ..execution.plan import Plan
from ..frontends.sources import ModelSource, load_model, location
from ..graph.ir import Graph, Port
from ..graph.values import TENSORS, to_array
from ..inputs.decoding import gathered, open_decoding
from ..inputs.samples import InputSource, about_sample
from ..inputs.unsuitable_inputs import about_seeded
from ..operators.corrections import numerics
from ..storage.golden_folders import Writer
from ..storage.manifest import joint_digest


@dataclass(frozen=True)
class Golden:
    folder: Path
    digest: str
    # With a prompt or steps, the token that each sample chose for the first row of the batch.
    tokens: tuple[int, ...] = ()


def write_golden(
    model: ModelSource,
    out: FileName,
    *,
    inputs: InputSource = None,
    seed: int | None = None,
    dims: Mapping[str, int] | None = None,
    prompt: str | None = None,
    steps: int | None = None,
    arithmetic: str = "exact",
    engine: str = "native",
    threads: int | None = None,
    keep: str = "outputs",
    progress: Progress | None = None,
) -> Golden:
    """Run a model on the reference, and store its inputs and outputs as a golden.

    Args:
        model, arithmetic, engine, threads: As for `Interpreter`.
        out: A new or empty folder, or an earlier golden. Several samples go into subfolders.
        inputs: Arrays by name, or `FILE` or `NAME=FILE`, or a list of these. Items that give the
            same inputs are successive samples.
        seed: Draws the inputs that are not given, and random operators' values.
        dims: The sizes of free dimensions, by name, for seeded or raw inputs.
        prompt: Text for a language model, whose `tokenizer.json` lies beside it. Its masks,
            positions and empty caches are filled in.
        steps: How many greedy steps follow the prompt or the inputs, each as a further sample.
        keep: `outputs`, or `all` to store the intermediate tensors too.
        progress: Called after each node, with the number done and the total.

    Returns:
        The golden's `folder` and `digest`, and the `tokens` that a language model chose.

    Example:
        >>> refnx.write_golden("resblock", "small.golden", dims={"H": 4, "W": 4}).folder.name
        'small.golden'
    """
    everything, seed, folder = keeps_all(keep), checked_seed(seed), checked_path(out, "out")
    running = make_engine(engine, arithmetic, threads, checked=True)
    # Hashing a large model takes nearly as long as running it, and can use the idle cores.
    with ThreadPoolExecutor(1) as hasher:
        loaded = load_model(model, None if threads == 1 else hasher)
        with about(loaded):
            plan = Plan(loaded.graph, loaded.opsets)
    fed = replace(loaded, graph=with_random_inputs(plan))
    decoding = open_decoding(fed, prompt, steps)
    pending = gathered(fed, decoding, inputs, seed, dims)
    outputs = {port.name for port in loaded.graph.outputs}
    wanted = None if everything else outputs
    with Writer(folder, len(pending)) as writer, ThreadPoolExecutor(1) as hasher:
        # What is left to hash is external data, or a model that is no local file.
        model_sha256 = cache(loaded.sha256) if threads == 1 else hasher.submit(loaded.sha256).result
        for index, load in enumerate(pending):
            report = share_of(progress, index, len(pending))
            with about_sample(index, len(pending)):
                sample = load()
                for name, array in sample.feeds.items():
                    writer.add(name, "input", array, sample.rules.get(name))
                with about_seeded(loaded, sample):
                    for name, array in results(plan, running, sample.feeds, wanted, report, seed):
                        writer.add(name, "output" if name in outputs else "intermediate", array)
                        if decoding:
                            decoding.see(name, array)
                if lacking := sorted(outputs - set(writer.tensors)):
                    raise RefnxError(f"a golden holds only tensors, and {listed(lacking)} is not")
            writer.commit(
                numerics=numerics(),
                arithmetic=arithmetic,
                seed=(seed or 0) if plan.is_random else sample.seed,
                model_location=location(loaded, folder / writer.subfolder),
                model_sha256=model_sha256(),
            )
    return Golden(folder, joint_digest(writer.digests), tuple(decoding.tokens) if decoding else ())


def with_random_inputs(plan: Plan) -> Graph:
    """The plan's graph, with what its random nodes make as further inputs that may be left out."""
    graph, names = plan.graph, plan.random_outputs
    defaults = dict.fromkeys(names, np.empty(0))
    inputs = (*graph.inputs, *map(Port, names))
    return replace(graph, inputs=inputs, weights=graph.weights | defaults)


def results(
    plan: Plan,
    engine: Engine,
    feeds: Mapping[str, Array],
    wanted: Collection[str] | None,
    progress: Progress | None,
    seed: int | None,
    **hooks: Any,
) -> Iterator[tuple[str, Array]]:
    """The tensors that a run computes, in order: all, or those wanted."""
    for port in plan.graph.outputs:
        if port.name in plan.graph.weights and port.name not in feeds:
            yield port.name, plan.graph.weights[port.name]
    for done, executed in enumerate(plan.execute(engine, feeds, seed=seed or 0, **hooks), 1):
        for name, x in executed.computed.items():
            if isinstance(x, TENSORS) and (wanted is None or name in wanted) and name not in feeds:
                yield name, to_array(x)
        if progress:
            progress(done, len(plan.steps))
