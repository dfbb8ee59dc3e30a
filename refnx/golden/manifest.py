"""manifest.json: what a golden holds and how it was made. docs/goldens.md describes it."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ..errors import RefnxError, about
from ..tensor_files.json_files import field, read_json
from ..values import DTYPES

NAME = "manifest.json"
# Beside the numbered subfolders of a golden of several samples.
SAMPLES = "samples.json"
FORMAT = 1
# The version of the recipes. It goes up when any result changes, and the old ones must stay.
NUMERICS = 1
TENSOR_FILE = re.compile(r"[0-9a-f]{32}\.npy")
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

    numerics: int | None
    arithmetic: str | None
    seed: int | None
    model_location: str | None
    model_sha256: str
    digest: str
    tensors: dict[str, Entry]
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


def read(folder: Path) -> Manifest:
    with about(folder):
        if not (folder / NAME).is_file():
            raise RefnxError(
                f"not a golden: it has no {NAME}" if folder.exists() else "no such folder"
            )
    with about(folder / NAME):
        content = _versioned(folder / NAME)
        model, tensors = field(content, "model", dict), field(content, "tensors", dict)
        run = field(content, "run", dict) if "run" in content else None
        return Manifest(
            numerics=field(content, "numerics", int) if run is None else None,
            arithmetic=field(content, "arithmetic", str) if run is None else None,
            seed=field(content, "seed", int | None),
            model_location=field(model, "location", str | None),
            model_sha256=field(model, "sha256", str),
            digest=field(content, "digest", str),
            tensors={name: _entry(name, fields) for name, fields in tensors.items()},
            run=run,
        )


def samples_text(digests: Sequence[str]) -> str:
    content = {"format": FORMAT, "digest": joint_digest(digests), "samples": list(digests)}
    return json.dumps(content, indent=2) + "\n"


def joint_digest(digests: Sequence[str]) -> str:
    """That of several samples, in order. One sample's is its own."""
    lines = "".join(f"{digest}\n" for digest in digests)
    return digests[0] if len(digests) == 1 else hashlib.sha256(lines.encode()).hexdigest()


def read_samples(folder: Path) -> list[str]:
    """The digests of the samples that the folder was written with."""
    with about(folder / SAMPLES):
        digests: list[str] = field(_versioned(folder / SAMPLES), "samples", list)
        if not digests:
            raise RefnxError("it lists no samples")
        return digests


def _versioned(path: Path) -> Any:
    content = read_json(path)
    version = field(content, "format", int)
    if version != FORMAT:
        raise RefnxError(f"format {version} is unknown to this refnx; a later one may read it")
    return content


def _entry(name: str, fields: Any) -> Entry:
    with about(f"tensor {name!r}"):
        role, file, dtype = (field(fields, key, str) for key in ("role", "file", "dtype"))
        # The pattern also keeps a manifest from naming a file outside its folder.
        if role not in _ROLES or dtype not in DTYPES or not TENSOR_FILE.fullmatch(file):
            raise RefnxError("its role, file or dtype is malformed")
        seeded = field(fields, "seeded", dict) if "seeded" in fields else None
        shape, sha256 = field(fields, "shape", list), field(fields, "sha256", str)
        return Entry(role, file, dtype, shape, sha256, seeded)
