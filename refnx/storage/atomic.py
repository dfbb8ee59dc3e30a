"""Writing a file or a folder whole or not at all.

Each is written under a hidden name, and renamed. If a folder's target exists, it is renamed to the
target's PENDING subfolder, from where the files move to their places. Readers that go through
`current` see the new files from that rename on, however far a killed writer got with the moves.
"""

import hashlib
import os
import re
import secrets
import shutil
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Self

from filelock import FileLock

from ..errors import RefnxError, about

_PREFIX = ".refnx-partial-"
# A hash of the target's name, which may be absent, then a random part.
_HIDDEN = re.compile(re.escape(_PREFIX) + "([0-9a-f]{8}-)?[0-9a-f]{12}")
PENDING = ".refnx-pending"
# In PENDING: the old files that have no successor, one a line.
_OBSOLETE = ".obsolete"


class NotEmpty(RefnxError):
    """The target folder holds files that may not be replaced."""


def require_empty(folder: Path) -> Collection[Path]:
    """Other writers' hidden files do not count. Returns the files to replace: none."""
    with about(folder):
        if folder.exists() and not is_empty(folder):
            raise NotEmpty("it is not empty, so it is left alone; choose another folder")
    return ()


def is_empty(folder: Path) -> bool:
    return all(path.name.startswith(_PREFIX) for path in folder.iterdir())


class AtomicFile:
    """Write to `file`. Nothing shows at the target before `publish`."""

    def __init__(self, target: Path, hidden: Path) -> None:
        self._target, self._hidden, self.file = target, hidden, hidden.open("xb")

    def sync(self) -> None:
        self.file.flush()
        os.fsync(self.file.fileno())

    def publish(self, *, sync: bool = True) -> None:
        if sync:
            self.sync()
        self.file.close()
        self._target.parent.mkdir(parents=True, exist_ok=True)
        self._hidden.replace(self._target)


@contextmanager
def atomic_file(path: Path) -> Iterator[AtomicFile]:
    with hidden_path(path) as hidden:
        new = AtomicFile(path, hidden)
        try:
            yield new
        finally:
            # On a full disk, closing would fail a second time.
            with suppress(OSError):
                new.file.close()


def write_file(path: Path, content: bytes) -> None:
    """A link is followed. A pipe or a device is written to, and never replaced."""
    with about(path):
        if path.exists() and not path.is_file():
            path.write_bytes(content)
            return
        with atomic_file(Path(os.path.realpath(path))) as new:
            new.file.write(content)
            new.publish()


class AtomicFolder(ExitStack):
    """In a `with`, `write` files, or make them in `hidden`. Nothing shows before `publish`.

    Args:
        replaces: Lists the folder's files that the new ones replace, or refuses the folder.
        resumes: If a killed writer left moves pending, the paths that they may touch.
    """

    def __init__(
        self,
        folder: Path,
        replaces: Callable[[Path], Collection[Path]] = require_empty,
        resumes: re.Pattern[str] | None = None,
    ) -> None:
        super().__init__()
        self.folder, self._replaces, self._resumes = folder, replaces, resumes

    def __enter__(self) -> Self:
        # Checked now as well, so that a refusal comes before the work.
        if os.path.exists(self.folder):
            with _publishing(self.folder):
                self._old_files()
        with about(self.folder), ExitStack() as stack:
            # The folder may be a sample, within a golden whose writer was killed.
            if self._resumes and _is_pending_in_parent(self.folder):
                with _publishing(self.folder.parent):
                    _move_pending(self.folder.parent, self._resumes)
            self.hidden = stack.enter_context(hidden_path(self.folder))
            self.hidden.mkdir()
            self.push(stack.pop_all())
        return self

    def write(self, name: Path, *pieces: bytes | memoryview | Path) -> None:
        """A piece that is a path stands for that file's contents."""
        with about(self.folder):
            for parent in reversed(name.parents[:-1]):
                (self.hidden / parent).mkdir(exist_ok=True)
            with (self.hidden / name).open("xb") as file:
                for piece in pieces:
                    if isinstance(piece, Path):
                        with piece.open("rb") as source:
                            shutil.copyfileobj(source, file)
                    else:
                        file.write(piece)
                file.flush()
                os.fsync(file.fileno())

    def publish(self) -> None:
        """Move the files in. Only a JSON file may change its content under the same name."""
        with about(self.folder):
            try:
                if not self.folder.exists():
                    self.folder.parent.mkdir(parents=True, exist_ok=True)
                    self.hidden.rename(self.folder)
                    return
            except OSError:
                # Unless another writer has just made it.
                if not self.folder.is_dir():
                    raise
        with _publishing(self.folder):
            old, new = self._old_files(), _files_in(self.hidden)
            lines = (f"{name.as_posix()}\n" for name in old if name not in new)
            self.write(Path(_OBSOLETE), "".join(lines).encode())
            with about(self.folder):
                for name in sorted(new):
                    self._require_room(name, old)
                try:
                    self.hidden.rename(self.folder / PENDING)
                    _move_pending(self.folder)
                except BaseException:
                    # Once the rename is made there is no way back, and the rest is quick.
                    if not self.hidden.exists():
                        _move_pending(self.folder)
                    raise

    def _old_files(self) -> Collection[Path]:
        if self._resumes and os.path.isdir(self.folder / PENDING):
            # A folder that is refused must not be touched.
            self._replaces(self.folder)
            with about(self.folder):
                _move_pending(self.folder, self._resumes)
        return self._replaces(self.folder)

    def _require_room(self, name: Path, old: Collection[Path]) -> None:
        path = self.folder / name
        if path.is_dir() or (name.suffix == ".json" and name not in old and path.exists()):
            raise RefnxError(f"{name} is in the way, and is left alone")
        writable = os.path.isdir(path.parent) and os.access(path.parent, os.W_OK)
        if os.path.lexists(path.parent) and not writable:
            raise RefnxError(f"{name.parent} is in the way, and is left alone")


def current(folder: Path, name: str) -> Path:
    """Where a file of a published folder, or of a numbered subfolder of one, is at present."""
    places = [folder / PENDING / name]
    if _is_pending_in_parent(folder):
        places.insert(0, folder.parent / PENDING / folder.name / name)
    return next(filter(os.path.isfile, places), folder / name)


@contextmanager
def hidden_path(target: Path) -> Iterator[Path]:
    """An unused path on the target's file system. What is left there is removed afterwards."""
    homes = [target] * target.is_dir() + [path for path in target.parents if path.exists()]

    def prefix_in(home: Path) -> str:
        return hashlib.sha256(os.fsencode(target.relative_to(home))).hexdigest()[:8]

    # Only this target's: another machine may be writing its neighbours, with locks of its own.
    for home in homes[:2]:
        remove_abandoned(home, prefix_in(home))
    with _owning(homes[0] / f"{_PREFIX}{prefix_in(homes[0])}-{secrets.token_hex(6)}") as path:
        yield path


def remove_abandoned(home: Path, prefix: str = "") -> None:
    """Remove what killed writers left in `home`. A living one holds its lock."""
    for path in {path.with_suffix("") for path in home.glob(f"{_PREFIX}{prefix}*")}:
        if _HIDDEN.fullmatch(path.name):
            with suppress(OSError), _owning(path, wait=False):
                pass


@contextmanager
def _owning(hidden: Path, *, wait: bool = True) -> Iterator[Path]:
    with _locked(hidden.with_suffix(".lock"), wait=wait):
        try:
            yield hidden
        finally:
            shutil.rmtree(hidden, ignore_errors=True)
            with suppress(OSError):
                hidden.unlink()


def _publishing(folder: Path) -> AbstractContextManager[None]:
    """One writer at a time looks at a folder and changes it."""
    return _locked(folder / f"{_PREFIX}publish.lock", wait=True)


@contextmanager
def _locked(path: Path, *, wait: bool) -> Iterator[None]:
    lock = FileLock(path)
    try:
        lock.acquire(blocking=wait)
    except OSError:
        # A writer carries on where the file system has no locks.
        if not wait:
            raise
    try:
        yield
    finally:
        # While it is held, so that whoever waits starts again on a new file.
        with suppress(OSError):
            path.unlink()
        lock.release()


def _is_pending_in_parent(folder: Path) -> bool:
    return folder.name.isdecimal() and os.path.isdir(folder.parent / PENDING)


def _files_in(folder: Path) -> set[Path]:
    return {path.relative_to(folder) for path in folder.rglob("*") if path.is_file()}


def _move_pending(folder: Path, allowed: re.Pattern[str] | None = None) -> None:
    pending = folder / PENDING
    if pending.is_symlink() or not pending.is_dir():
        return
    listing = pending / _OBSOLETE
    lines = listing.read_text("utf-8", "replace").splitlines() if listing.exists() else []
    names, obsolete = _files_in(pending) - {Path(_OBSOLETE)}, set(map(Path, lines))
    if allowed and not all(allowed.fullmatch(name.as_posix()) for name in names | obsolete):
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
