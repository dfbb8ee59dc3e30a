"""Checking that a golden is intact, and that this machine computes the same bits."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from softfloat.protocol import Array

from ..engines import make_engine
from ..errors import RefnxError, about, printable
from ..execution.plan import Plan
from ..execution.progress import Progress, share_of
from ..frontends.builtin import BUILT_INS
from ..frontends.sources import HUB, ModelSource, load_model
from ..graph.feeds import checked_feeds
from ..graph.ir import Model
from ..judging.metrics import compare_arrays
from ..storage import manifest, npy, seeded
from ..storage.golden_folders import damage, read_tensor, sample_folders
from ..storage.manifest import NUMERICS, Manifest, digest_of
from .create import as_fed, results


@dataclass(frozen=True)
class Verification:
    """True if the golden verified. Otherwise `problems` says why not, a line each."""

    digest: str
    problems: list[str]

    def __bool__(self) -> bool:
        return not self.problems


def verify(
    golden: str | os.PathLike[str],
    *,
    model: ModelSource | None = None,
    engine: str = "native",
    threads: int | None = None,
    progress: Progress | None = None,
) -> Verification:
    """Check the files' hashes, then recompute. `model` overrides the location in the manifest."""
    top, models = Path(golden), Models(model)
    folders, digests, problems = sample_folders(top), [], []
    several = folders != [top]
    has_list = several and manifest.is_in(top, manifest.SAMPLES)
    written = manifest.read_samples(top) if has_list else []
    for index, folder in enumerate(folders):
        if several and not manifest.is_in(folder) and not folder.exists():
            problems.append(f"sample {index} is missing")
            continue
        result = _verify_sample(
            folder, models, engine, threads, share_of(progress, index, len(folders))
        )
        digests.append(result.digest)
        problems += [f"sample {folder.name}: " * several + problem for problem in result.problems]
        if written and written[index] != result.digest:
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


def _verify_sample(
    folder: Path, models: Models, engine: str, threads: int | None, progress: Progress | None
) -> Verification:
    content = manifest.read(folder)
    with about(folder):
        if content.arithmetic is None:
            raise RefnxError(
                "this is a runner's dump, not a golden, and has no bits to verify; "
                "judge it with `refnx audit --outputs`"
            )
        if content.numerics != NUMERICS:
            raise RefnxError(
                f"numerics {content.numerics} is unknown here; a later refnx may have it"
            )
        running = make_engine(engine, content.arithmetic, threads)
    if problems := list(_damage(folder, content)):
        return Verification(content.digest, problems)
    loaded, wrong_model = models.of(folder, content)
    problems += filter(None, [wrong_model])
    entries = content.tensors
    feeds = {
        n: read_tensor(folder, n, entry) for n, entry in entries.items() if entry.role == "input"
    }
    with about(folder):
        problems.extend(_wrongly_seeded(content, feeds))
    with about(loaded):
        plan = Plan(loaded.graph, loaded.opsets)
        feeds = checked_feeds(as_fed(plan), feeds)
    problems.extend(_wrong_roles(content, [port.name for port in loaded.graph.outputs]))
    if plan.is_random and content.seed is None:
        problems.append("the model has random operators, and the manifest no seed")
    pending = {name: entry for name, entry in entries.items() if name not in feeds}
    for name, array in results(plan, running, feeds, set(pending), progress, content.seed):
        entry = pending.pop(name, None)
        if entry is None:
            continue
        computed = (array.dtype.name, list(array.shape), npy.sha256(npy.encode(array)))
        if computed != (entry.dtype, entry.shape, entry.sha256):
            difference = compare_arrays(name, read_tensor(folder, name, entry), array)
            problems.append(f"the first tensor that differs is {name!r}: {difference.summary()}")
            return Verification(content.digest, problems)
    problems += [f"the model does not compute {name!r}" for name in pending]
    return Verification(content.digest, problems)


def _damage(folder: Path, content: Manifest) -> Iterator[str]:
    for name, entry in content.tensors.items():
        if problem := damage(folder, entry):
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
        if npy.sha256(npy.encode(drawn)) != entry.sha256:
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
