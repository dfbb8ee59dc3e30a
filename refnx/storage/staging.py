"""Writing a folder whole or not at all.

Files collect in a hidden folder. One rename then makes that the target or, if the target exists,
its PENDING subfolder, from where the files move to their places. Readers that go through `current`
see the new files from that rename on, however far a killed writer got with the moves.
"""

from __future__ import annotations

import hashlib
import os
import re
import secrets
import shutil
import sys
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Self

from ..errors import RefnxError, about

if sys.platform != "win32":
    import fcntl

PREFIX = ".refnx-partial-"
PENDING = ".refnx-pending"
# In PENDING: the old files that have no successor, one a line.
_OBSOLETE = ".obsolete"
_LOCK = "lock"


class Staging:
    """Collects files. Nothing shows at `folder` before `publish`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        # The files so far, by their paths within the folder.
        self.files: set[Path] = set()

    def __enter__(self) -> Self:
        with about(self.folder):
            # Inside the folder or an ancestor that exists, to be on the same file system.
            homes = [path for path in (self.folder, *self.folder.parents) if path.exists()]
            for home in homes[:2]:
                for hidden in home.glob(f"{self._prefix_in(home)}*"):
                    if _abandoned(hidden):
                        shutil.rmtree(hidden, ignore_errors=True)
            self._hidden = homes[0] / f"{self._prefix_in(homes[0])}{secrets.token_hex(6)}"
            self._tree = self._hidden / "files"
            self._tree.mkdir(parents=True)
            self._lock = (self._hidden / _LOCK).open("wb")
        if sys.platform != "win32":
            with suppress(OSError):  # a file system with no locks
                fcntl.flock(self._lock, fcntl.LOCK_EX)
        return self

    def __exit__(self, *exception: object) -> None:
        self._lock.close()
        shutil.rmtree(self._hidden, ignore_errors=True)

    def write(self, name: Path, *pieces: bytes | memoryview | Path) -> None:
        """A piece that is a path stands for that file's contents."""
        with about(self.folder):
            for parent in reversed(name.parents[:-1]):
                (self._tree / parent).mkdir(exist_ok=True)
            with (self._tree / name).open("xb") as file:
                for piece in pieces:
                    if isinstance(piece, Path):
                        with piece.open("rb") as source:
                            shutil.copyfileobj(source, file)
                    else:
                        file.write(piece)
                file.flush()
                os.fsync(file.fileno())
        self.files.add(name)

    def publish(self, old: Collection[Path] = ()) -> None:
        """Move the files in, in place of `old`. Only a JSON file may change under its name."""
        with about(self.folder):
            if not self.folder.exists():
                self.folder.parent.mkdir(parents=True, exist_ok=True)
                self._tree.rename(self.folder)
                return
            for name in sorted(self.files):
                self._require_room(name, old)
        lines = (f"{name.as_posix()}\n" for name in old if name not in self.files)
        self.write(Path(_OBSOLETE), "".join(lines).encode())
        with about(self.folder):
            try:
                self._tree.rename(self.folder / PENDING)
                finish(self.folder)
            except BaseException:
                # Once the rename is made there is no way back, and the rest is quick.
                if not self._tree.exists():
                    finish(self.folder)
                raise

    def _prefix_in(self, home: Path) -> str:
        """It tells this target's hidden folders from those of its neighbours."""
        target = os.fsencode(self.folder.relative_to(home))
        return f"{PREFIX}{hashlib.sha256(target).hexdigest()[:8]}-"

    def _require_room(self, name: Path, old: Collection[Path]) -> None:
        path = self.folder / name
        if path.is_dir() or (name.suffix == ".json" and name not in old and path.exists()):
            raise RefnxError(f"{name} is in the way, and is left alone")
        if os.path.lexists(path.parent) and not (
            path.parent.is_dir() and os.access(path.parent, os.W_OK)
        ):
            raise RefnxError(f"{name.parent} is in the way, and is left alone")


def is_empty(folder: Path) -> bool:
    """Whether it holds nothing, or only what a killed writer had collected."""
    return all(path.name.startswith(PREFIX) for path in folder.iterdir())


def current(folder: Path, name: str) -> Path:
    """Where a file of a published folder, or of a numbered subfolder of one, is at present."""
    places = [folder / PENDING / name]
    if folder.name.isdecimal():
        places.insert(0, folder.parent / PENDING / folder.name / name)
    return next(filter(os.path.isfile, places), folder / name)


def finish(folder: Path, allowed: re.Pattern[str] | None = None) -> None:
    """Make the pending moves. Those that another process left must have `allowed` names."""
    pending = folder / PENDING
    if pending.is_symlink() or not pending.is_dir():
        return
    listing = pending / _OBSOLETE
    obsolete = list(map(Path, listing.read_text("utf-8").splitlines())) if listing.exists() else []
    names = [p.relative_to(pending) for p in pending.rglob("*") if p.is_file() and p != listing]
    if allowed and not all(allowed.fullmatch(name.as_posix()) for name in names + obsolete):
        raise RefnxError(f"its {PENDING} is not a golden's, and is left alone")
    # What lists the tensors goes in after them, and goes out before them.
    for name in sorted(names, key=lambda name: (name.suffix == ".json", -len(name.parts))):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (pending / name).replace(folder / name)
    for name in sorted(obsolete, key=lambda name: (name.suffix != ".json", len(name.parts))):
        with suppress(OSError):
            (folder / name).unlink(missing_ok=True)
            for parent in name.parents[:-1]:
                (folder / parent).rmdir()
    shutil.rmtree(pending)


def _abandoned(hidden: Path) -> bool:
    """Whether the process that was writing there is gone."""
    try:
        if sys.platform == "win32":
            (hidden / _LOCK).unlink()  # which fails while it is open
        else:
            with (hidden / _LOCK).open("r+b") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return True
