"""manifest.json: what a golden holds and how it was made. See docs/reference/goldens.md."""

import hashlib
import json
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

from ..errors import RefnxError, about, listed
from .atomic import current
from .tensor_files.json_files import field, read_json, tensor_fields

NAME = "manifest.json"
# Beside the numbered subfolders of a golden of several samples.
SAMPLES = "samples.json"
FORMAT = 1
_TENSOR_FILE = re.compile(r"[0-9a-f]{32}\.npy")
_SHA256 = re.compile("[0-9a-f]{64}")
# Every path that a golden may have, from its folder.
FILE = re.compile(rf"([0-9]+/)?({_TENSOR_FILE.pattern}|manifest\.json)|samples\.json")
_KEYS = ("format", "numerics", "arithmetic", "seed", "model", "run", "digest", "tensors")
_ROLES = ("input", "output", "intermediate")


@dataclass(frozen=True)
class Entry:
    role: str
    file: str
    dtype: str
    shape: list[int]
    sha256: str
    seeded: dict[str, Any] | None = None


@dataclass(frozen=True)
class Manifest:
    """A runner's dump has `run`, and no numerics or arithmetic."""

    seed: int | None
    model_location: str | None
    model_sha256: str
    digest: str
    tensors: dict[str, Entry]
    numerics: int | None = None
    arithmetic: str | None = None
    run: dict[str, Any] | None = None

    @property
    def kind(self) -> str:
        return "golden" if self.run is None else "dump"

    def text(self) -> str:
        entries = {
            name: {key: value for key, value in asdict(entry).items() if value is not None}
            for name, entry in self.tensors.items()
        }
        content = {
            "format": FORMAT,
            "numerics": self.numerics,
            "arithmetic": self.arithmetic,
            "seed": self.seed,
            "model": {"location": self.model_location, "sha256": self.model_sha256},
            **({} if self.run is None else {"run": self.run}),
            "digest": self.digest,
            "tensors": entries,
        }
        return json.dumps(content, indent=2) + "\n"


def digest_of(tensors: Mapping[str, Entry]) -> str:
    lines = sorted(
        f"{entry.role} {name.encode().hex()} {entry.dtype} {entry.sha256}\n"
        for name, entry in tensors.items()
        if entry.role != "intermediate"
    )
    return hashlib.sha256("".join(lines).encode()).hexdigest()


def is_in(folder: Path, name: str = NAME) -> bool:
    with about(folder):
        return current(folder, name).is_file()


def read(folder: Path) -> Manifest:
    if not is_in(folder):
        with about(folder):
            problem = f"not a golden: it has no {NAME}" if folder.exists() else "no such folder"
            raise RefnxError(problem)
    with about(folder / NAME):
        content = _versioned(current(folder, NAME), _KEYS)
        model, tensors = field(content, "model", dict), field(content, "tensors", dict)
        _require_only(model, ("location", "sha256"))
        run = field(content, "run", dict) if "run" in content else None
        return Manifest(
            numerics=field(content, "numerics", int) if run is None else None,
            arithmetic=field(content, "arithmetic", str) if run is None else None,
            seed=field(content, "seed", int | None),
            model_location=field(model, "location", str | None),
            model_sha256=field(model, "sha256", str),
            digest=field(content, "digest", str),
            tensors={name: _entry(name, entry) for name, entry in tensors.items()},
            run=run,
        )


def samples_text(digests: Sequence[str]) -> str:
    content = {"format": FORMAT, "digest": joint_digest(digests), "samples": list(digests)}
    return json.dumps(content, indent=2) + "\n"


def joint_digest(digests: Sequence[str]) -> str:
    """That of several samples, in order. One sample's is its own."""
    lines = "".join(f"{digest}\n" for digest in digests).encode(errors="replace")
    return digests[0] if len(digests) == 1 else hashlib.sha256(lines).hexdigest()


def read_samples(folder: Path) -> list[str]:
    """The digests of the samples that the folder was written with."""
    with about(folder / SAMPLES):
        content = _versioned(current(folder, SAMPLES), ("format", "digest", "samples"))
        digests: list[str] = field(content, "samples", list)
        if not digests or not all(isinstance(digest, str) for digest in digests):
            raise RefnxError("it lists no samples, or something other than their digests")
        if joint_digest(digests) != field(content, "digest", str):
            raise RefnxError("its digest does not match the samples that it lists")
        return digests


def _versioned(path: Path, keys: Collection[str]) -> Any:
    content = read_json(path)
    version = field(content, "format", int)
    if version != FORMAT:
        raise RefnxError(f"format {version} is unknown to this refnx; a later one may read it")
    _require_only(content, keys)
    return content


def _require_only(content: Mapping[str, Any], keys: Collection[str]) -> None:
    """A damaged name of an optional key would otherwise read as its absence."""
    if unknown := [key for key in content if key not in keys]:
        raise RefnxError(f"format {FORMAT} has no key {listed(unknown)}")


def _entry(name: str, content: Any) -> Entry:
    with about(f"tensor {name!r}"):
        # JSON can spell half a surrogate pair, which has no UTF-8 for the digest.
        with about("its name", UnicodeError):
            name.encode()
        role, file, dtype, shape = tensor_fields(content)
        sha256 = field(content, "sha256", str)
        _require_only(content, [known.name for known in fields(Entry)])
        # The pattern also keeps a manifest from naming a file outside its folder.
        if not (role in _ROLES and _TENSOR_FILE.fullmatch(file) and _SHA256.fullmatch(sha256)):
            raise RefnxError("its role, file or sha256 is malformed")
        seeded = field(content, "seeded", dict) if "seeded" in content else None
        return Entry(role, file, dtype, shape, sha256, seeded)
