"""Checking that a golden is intact, and that this machine computes the same bits."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from softfloat.protocol import Array, Engine

from ..arguments import FileName, Progress, checked_path, share_of
from ..engines import make_engine
from ..errors import RefnxError, about, printable
from ..execution.executor import Inputs
from ..execution.plan import Plan
from ..frontends.builtin import BUILT_INS
from ..frontends.sources import HUB, ModelSource, load_model
from ..graph.feeds import checked_feeds
from ..graph.ir import Model, Node
from ..graph.values import to_value
from ..judging.metrics import compare_arrays
from ..operators.corrections import Correction, corrections_since, numerics
from ..storage import manifest, seeded
from ..storage.golden_folders import file_problem, read_tensor, sample_folders
from ..storage.manifest import Manifest, digest_of
from ..storage.tensor_files.numpy_files import encode_npy, npy_sha256
from .create import results, with_random_inputs


@dataclass(frozen=True)
class Verification:
    """True if the golden verified. Otherwise `problems` says why not, a line each."""

    digest: str
    problems: list[str]

    def __bool__(self) -> bool:
        return not self.problems


def verify(
    golden: FileName,
    *,
    model: ModelSource | None = None,
    engine: str = "native",
    threads: int | None = None,
    progress: Progress | None = None,
) -> Verification:
    """Check a golden's hashes, then recompute it and compare every bit.

    Args:
        golden: Its folder.
        model: The model, if it is not where the manifest says.
        engine, threads, progress: As for `write_golden`.

    Returns:
        A result that is true if the golden verified, with its `digest` and a list of `problems`.
        Where a correction of an operator explains a difference, the problem names it.

    Raises:
        RefnxError: The golden or its model cannot be read, or a later refnx wrote it.

    Example:
        >>> golden = refnx.write_golden("resblock", "small.golden", dims={"H": 4, "W": 4})
        >>> refnx.verify(golden.folder).problems
        []
    """
    top, models = checked_path(golden, "golden"), Models(model)
    folders, digests, problems = sample_folders(top), [], []
    several = folders != [top]
    has_list = several and manifest.is_in(top, manifest.SAMPLES)
    written = manifest.read_samples(top) if has_list else []
    for index, folder in enumerate(folders):
        if several and not manifest.is_in(folder) and not folder.exists():
            problems.append(f"sample {index} is missing")
            continue
        content, report = manifest.read(folder), share_of(progress, index, len(folders))
        with about(folder):
            running = _engine_for(content, engine, threads)
        found = list(_damage(folder, content))
        found = found or list(_recompute(folder, content, models, running, report))
        digests.append(content.digest)
        problems += [f"sample {folder.name}: " * several + problem for problem in found]
        if written and written[index] != content.digest:
            problems.append(f"sample {index} is not the one that {manifest.SAMPLES} lists")
    return Verification(manifest.joint_digest(digests), problems)


class Models:
    """Finds the model of each sample, and loads and hashes it once for all that share it."""

    def __init__(self, given: ModelSource | None) -> None:
        self._given = given
        self._loaded: dict[str, tuple[Model, str]] = {}

    def of(self, folder: Path, content: Manifest) -> tuple[Model, str | None]:
        """(the model, what is wrong with it)."""
        if content.model_sha256 not in self._loaded:
            model = load_model(_locate(folder, content) if self._given is None else self._given)
            self._loaded = {content.model_sha256: (model, model.sha256())}
        model, sha256 = self._loaded[content.model_sha256]
        problem = f"{model} is not the model that the golden was made from: its hash differs"
        return model, None if sha256 == content.model_sha256 else problem


def _engine_for(content: Manifest, engine: str, threads: int | None) -> Engine:
    if content.numerics is None or content.arithmetic is None:
        raise RefnxError(
            "this is a runner's dump, not a golden, and has no bits to verify; "
            "judge it with `refnx audit --outputs`"
        )
    if not 1 <= content.numerics <= numerics():
        raise RefnxError(
            f"numerics {content.numerics} is unknown to this refnx, whose latest is {numerics()}; "
            "if a later refnx wrote the golden, upgrade to verify it"
        )
    return make_engine(engine, content.arithmetic, threads)


def _recompute(
    folder: Path, content: Manifest, models: Models, engine: Engine, progress: Progress | None
) -> Iterator[str]:
    """The problems of a sample whose files are intact."""
    loaded, wrong_model = models.of(folder, content)
    yield from filter(None, [wrong_model])
    pending = {name: entry for name, entry in content.tensors.items() if entry.role != "input"}

    def stored(name: str) -> Array:
        return read_tensor(folder, name, content.tensors[name])

    feeds = {name: stored(name) for name in content.tensors if name not in pending}
    with about(folder):
        yield from _wrongly_seeded(content, feeds)
    with about(loaded):
        plan = Plan(loaded.graph, loaded.opsets)
        feeds = checked_feeds(with_random_inputs(plan), feeds)
    yield from _wrong_roles(content, [port.name for port in loaded.graph.outputs])
    if plan.is_random and content.seed is None:
        yield "the model has random operators, and the manifest no seed"
    reach = {} if wrong_model else _reach_of_corrections(plan, content)
    reported: set[Correction] = set()

    # Later nodes read the golden's own tensors, so that a correction hides no other difference.
    def restore(name: str, value: Any, inputs: Inputs) -> Any:
        known = name in feeds or (name in reach and name in content.tensors)
        return to_value(engine, stored(name)) if known else value

    hooks = {"replace": restore} if reach else {}
    for name, array in results(plan, engine, feeds, set(pending), progress, content.seed, **hooks):
        entry = pending.pop(name, None)
        computed = (array.dtype.name, list(array.shape), npy_sha256(encode_npy(array)))
        if entry is None or computed == (entry.dtype, entry.shape, entry.sha256):
            continue
        difference = compare_arrays(name, stored(name), array).summary()
        if name not in reach:
            unexplained = ", and that no correction explains," * bool(reported)
            yield f"the first tensor that differs{unexplained} is {name!r}: {difference}"
            return
        for correction, node in reach[name].items():
            if correction not in reported:
                reported.add(correction)
                yield (
                    f"tensor {name!r} differs ({difference}). It depends on {node}, which "
                    f"correction {correction.number} has changed since the golden was written: "
                    f"{correction.summary}"
                )
    yield from (f"the model does not compute {name!r}" for name in pending)


def _reach_of_corrections(plan: Plan, content: Manifest) -> dict[str, dict[Correction, Node]]:
    """For each tensor, the later corrections that can change it, each with the node corrected.

    The reach ends at a tensor that the golden stores, since its old value is known.
    """
    reach: dict[str, dict[Correction, Node]] = {}
    for step in plan.steps:
        found = dict(corrections_since(content.numerics or 1, step.node))
        for name in step.inputs:
            if name not in content.tensors:
                found |= reach.get(name, {})
        if found:
            reach |= dict.fromkeys(filter(None, step.node.outputs), found)
    return reach


def _damage(folder: Path, content: Manifest) -> Iterator[str]:
    for name, entry in content.tensors.items():
        if problem := file_problem(folder, entry):
            yield f"tensor {name!r}: {problem}"
    if digest_of(content.tensors) != content.digest:
        yield "the manifest's digest does not match the tensors that it lists"


def _wrong_roles(content: Manifest, outputs: Sequence[str]) -> Iterator[str]:
    for name in outputs:
        if name not in content.tensors:
            yield f"output {name!r} is not in the golden"
    for name, entry in content.tensors.items():
        role = "output" if name in outputs else "intermediate"
        if entry.role not in ("input", role):
            yield f"tensor {name!r} is listed as an {entry.role}, and is the model's {role}"


def _wrongly_seeded(content: Manifest, feeds: Mapping[str, Array]) -> Iterator[str]:
    for name, entry in content.tensors.items():
        if entry.seeded is None:
            continue
        if name not in feeds or content.seed is None:
            yield f"tensor {name!r} is listed as seeded, but is no input or has no seed"
            continue
        drawn = seeded.draw(entry.seeded, content.seed, name, feeds[name].shape, feeds[name].dtype)
        if npy_sha256(encode_npy(drawn)) != entry.sha256:
            yield f"input {name!r} is not what seed {content.seed} gives"


def _locate(folder: Path, content: Manifest) -> ModelSource:
    location = content.model_location
    if location is not None and (location in BUILT_INS or location.startswith(HUB)):
        return location
    with about(folder):
        if location is None:
            raise RefnxError("it was made from a model in memory; give the model with --model")
        # A sample's folder may be yet to come, if its writer was killed.
        path = folder / location if folder.exists() else (folder / location).resolve()
        if not path.is_file():
            raise RefnxError(f"its model is not at {printable(location)}; give it with --model")
    return path
