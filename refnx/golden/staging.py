"""Writing a folder whole or not at all."""

from __future__ import annotations

import os
import secrets
import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Self

from ..errors import RefnxError, about

PREFIX = ".refnx-partial-"


class Staging:
    """Collects files in a hidden folder. Nothing shows at `folder` before `publish`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        # The files so far, by their paths within the folder, in the order of writing.
        self.files: dict[Path, None] = {}

    def __enter__(self) -> Self:
        with about(self.folder):
            # Inside the folder or an ancestor that exists, to be on the same file system.
            home = next(path for path in (self.folder, *self.folder.parents) if path.exists())
            self._hidden = home / f"{PREFIX}{secrets.token_hex(6)}"
            self._hidden.mkdir()
        return self

    def __exit__(self, *exception: object) -> None:
        shutil.rmtree(self._hidden, ignore_errors=True)

    def write(self, name: Path, *pieces: bytes | memoryview | Path) -> None:
        """A piece that is a path stands for that file's contents."""
        with about(self.folder):
            (self._hidden / name).parent.mkdir(parents=True, exist_ok=True)
            with (self._hidden / name).open("xb") as file:
                for piece in pieces:
                    if isinstance(piece, Path):
                        with piece.open("rb") as source:
                            shutil.copyfileobj(source, file)
                    else:
                        file.write(piece)
                file.flush()
                os.fsync(file.fileno())
        self.files[name] = None

    def publish(self, old: Collection[Path] = ()) -> None:
        """Move the files in, in place of `old`. Only a JSON file may change under its name."""
        with about(self.folder):
            if not self.folder.exists():
                self.folder.parent.mkdir(parents=True, exist_ok=True)
                self._hidden.rename(self.folder)
                return
            present = {name for name in self.files if (self.folder / name).exists()}
            changing = [name for name in present if name.suffix == ".json"]
            if foreign := [name for name in changing if name not in old]:
                raise RefnxError(f"{foreign[0]} is in the way, and is left alone")
            before = {name: (self.folder / name).read_bytes() for name in changing}
            try:
                # What lists the tensors goes in after them.
                for name in sorted(self.files, key=lambda name: name.suffix == ".json"):
                    (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
                    (self._hidden / name).replace(self.folder / name)
            except BaseException:
                for name, content in before.items():
                    if not (self._hidden / name).exists():
                        (self.folder / name).write_bytes(content)
                self._remove(set(self.files) - present)
                raise
        self._remove(set(old) - set(self.files))

    def _remove(self, names: Collection[Path]) -> None:
        for name in sorted(names, key=lambda name: name.suffix != ".json"):
            with suppress(OSError):
                (self.folder / name).unlink(missing_ok=True)
                for parent in name.parents[:-1]:
                    (self.folder / parent).rmdir()
