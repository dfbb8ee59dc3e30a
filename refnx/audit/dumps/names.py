"""Matching by name: the model's own, one that a tool has sanitised, or the user's mapping."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import TypeAlias

from ...arguments import FileName, checked_path, require_file
from ...errors import RefnxError, about, listed
from ...graph.ir import Model
from ...storage.tensor_files.json_files import read_json
from .dump import Dump, Match

# From a name in the dump to the model's tensor, or to None for one to leave out.
NameMap: TypeAlias = Mapping[str, str | None]


def read_name_map(model: Model, source: FileName | NameMap | None) -> NameMap:
    if source is None or isinstance(source, Mapping):
        with about("names"):
            return _checked(model, source or {})
    with about(path := checked_path(source, "names")):
        require_file(path)
        return _checked(model, read_json(path))


def _checked(model: Model, names: object) -> NameMap:
    if not isinstance(names, Mapping) or not all(isinstance(x, str | None) for x in names.values()):
        raise RefnxError('it must have the form {"name in the dump": "name in the model"}')
    defined, seen = model.graph.defined(), dict[str, str]()
    for held, name in names.items():
        if name is None:
            continue
        if name not in defined:
            swapped = "; the dump's name goes first" * (held in defined)
            raise RefnxError(f"{model} has no tensor {name!r}{swapped}")
        if seen.setdefault(name, held) != held:
            raise RefnxError(f"both {seen[name]!r} and {held!r} are given as {name!r}")
    return names


def match_names(model: Model, dump: Dump, given: NameMap) -> None:
    """What is left stays in `dump.unmatched`."""
    if lacking := [held for held in given if held not in dump.held]:
        with about(dump.held.path):
            raise RefnxError(f"it holds no {listed(lacking, 4)}, which the mapping of names has")
    for held, name in given.items():
        if name is None:
            dump.skip(held, "the mapping leaves it out")
        else:
            dump.match(name, Match(held, "mapping"))
    defined = model.graph.defined()
    for held in defined.intersection(dump.unmatched):
        if held in dump.matches:
            dump.skip(held, f"the mapping gives {dump.matches[held].source!r} in its place")
        else:
            dump.match(held, Match(held))
    for sanitised in (_underscored, _bare):
        ours, theirs = defaultdict(list), defaultdict(list)
        for name in defined - dump.matches.keys() if dump.unmatched else ():
            ours[sanitised(name)].append(name)
        for held in dump.unmatched:
            theirs[sanitised(held)].append(held)
        # Names that collide are left for the values to tell apart.
        for key, (held, *others) in theirs.items():
            if key and len(ours[key]) == 1 and not others:
                dump.match(ours[key][0], Match(held, "sanitised name"))


def _underscored(name: str) -> str:
    return re.sub(r"\W", "_", name)


def _bare(name: str) -> str:
    """Some tools drop a leading slash, or put _ before a digit, or make one _ of several."""
    return re.sub(r"[\W_]+", "_", name).strip("_")


def name_and_file(item: str, names: Collection[str]) -> tuple[str, str]:
    """Of NAME=FILE, where both may have = in them."""
    starts = (item[:index] for index, character in enumerate(item) if character == "=")
    name = max((start for start in starts if start in names), key=len, default=None)
    if name is None:
        raise RefnxError(f"{item!r} is no file, and the model has no tensor {item.split('=')[0]!r}")
    return name, item[len(name) + 1 :]
