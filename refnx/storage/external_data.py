"""Finding the files of a model's external data, which may not lie anywhere else on the machine."""

import mmap
import os
from pathlib import Path, PureWindowsPath

from ..errors import RefnxError, refuse_lfs_pointer

_OUTSIDE = "it lies outside the model's folder"
# Linux follows no more.
_MAX_LINKS = 40


def relative_location(location: str | bytes) -> Path:
    """The file that external data names, as a path that cannot leave the model's folder."""
    if not isinstance(location, str) or "\0" in location:
        raise RefnxError("its name is damaged")
    # Windows' rules take both kinds of slash, so a name is judged alike on every system.
    name = PureWindowsPath(location)
    if name.anchor or ".." in name.parts:
        raise RefnxError(_OUTSIDE)
    return Path(*name.parts)


def map_beside(model: Path, name: Path) -> memoryview:
    """The contents of the file `name` in the model's folder."""
    path = model.parent / name
    if not any(map(_real(path).is_relative_to, _homes(model))):
        raise RefnxError(_OUTSIDE)
    if not path.is_file():
        raise RefnxError("there is no such file beside the model")
    return mapped(path)


def mapped(path: Path) -> memoryview:
    with path.open("rb") as file:
        if not (start := file.read(32)):
            return memoryview(b"")
        refuse_lfs_pointer(start)
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def _homes(model: Path) -> list[Path]:
    """Where a link to external data may lead: to any folder that the model's own link leads to.

    In the Hugging Face cache, each file is a link into REPOSITORY/blobs. There a small file is
    itself, and a large one is a second link, into the `blobs` that all repositories share.
    """
    homes = [_real(model.parent)]
    while model.is_symlink() and len(homes) <= _MAX_LINKS:
        model = homes[-1] / model.readlink()
        homes.append(_real(model.parent))
    repositories = [home.parent for home in homes if home.match("*--*/blobs")]
    return homes + [_real(repository.parent / "blobs") for repository in repositories]


def _real(path: Path) -> Path:
    # Path.resolve raises on a loop of links.
    return Path(os.path.realpath(path))
