"""manifest.json: what a golden holds and how it was made. docs/goldens.md describes it."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ..errors import RefnxError, about
from ..values import DTYPES

NAME = "manifest.json"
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
    numerics: int
    arithmetic: str
    seed: int | None
    model_location: str | None
    model_sha256: str
    digest: str
    tensors: dict[str, Entry]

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
        try:
            content = json.loads((folder / NAME).read_bytes())
        except (ValueError, RecursionError) as error:
            raise RefnxError(f"not valid JSON: {error}") from None
        version = _field(content, "format", int)
        if version != FORMAT:
            raise RefnxError(f"format {version} is unknown to this refnx; a later one may read it")
        model, tensors = _field(content, "model", dict), _field(content, "tensors", dict)
        return Manifest(
            numerics=_field(content, "numerics", int),
            arithmetic=_field(content, "arithmetic", str),
            seed=_field(content, "seed", int | None),
            model_location=_field(model, "location", str | None),
            model_sha256=_field(model, "sha256", str),
            digest=_field(content, "digest", str),
            tensors={name: _entry(name, fields) for name, fields in tensors.items()},
        )


def _field(content: Any, key: str, kind: Any) -> Any:
    if not isinstance(content, dict) or key not in content or not isinstance(content[key], kind):
        raise RefnxError(f"{key!r} is missing or malformed")
    return content[key]


def _entry(name: str, fields: Any) -> Entry:
    with about(f"tensor {name!r}"):
        role, file, dtype = (_field(fields, key, str) for key in ("role", "file", "dtype"))
        # The pattern also keeps a manifest from naming a file outside its folder.
        if role not in _ROLES or dtype not in DTYPES or not TENSOR_FILE.fullmatch(file):
            raise RefnxError("its role, file or dtype is malformed")
        seeded = _field(fields, "seeded", dict) if "seeded" in fields else None
        shape, sha256 = _field(fields, "shape", list), _field(fields, "sha256", str)
        return Entry(role, file, dtype, shape, sha256, seeded)
