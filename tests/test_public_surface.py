"""A program written against a release keeps working: no line of public-surface.txt may go.

`python -m tests.test_public_surface` prints today's surface, to add what is new to that file.
"""

import inspect
import re
from argparse import _SubParsersAction
from enum import Enum
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from refnx.cli.arguments import parser

MODULES = [
    "refnx",
    "refnx.backend",
    "refnx.fast",
    "refnx.testing",
    "refnx.testing.strategies",
    # Where PyTorch is missing, its lines are left out of the test.
    *["refnx.torch"] * bool(find_spec("torch")),
    "refnx.vit",
    "softfloat",
]
# Of a format, only its definition is public.
ONLY = {"softfloat.Format": []}


def parameters(name, function):
    named = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for place, p in enumerate(named):
        where = {p.KEYWORD_ONLY: "", p.VAR_KEYWORD: "**", p.VAR_POSITIONAL: "*"}
        default = "" if p.default is p.empty else f"={p.default!r}"
        yield f"{name}({where.get(p.kind, f'{place}: ')}{p.name}{default})"


def described(name, value):
    yield name
    if inspect.isroutine(value):
        yield from parameters(name, value)
    elif inspect.isclass(value) and issubclass(value, Enum):
        yield from (f"{name}.{member.name}" for member in value)
    elif inspect.isclass(value) and not issubclass(value, Exception):
        yield from parameters(name, value)
        for member in ONLY.get(name, [m for m in dir(value) if not m.startswith("_")]):
            yield from described(f"{name}.{member}", getattr(value, member))


def flags(name, grammar):
    for action in grammar._actions:
        if isinstance(action, _SubParsersAction):
            for command, sub in action.choices.items():
                yield from flags(f"{name} {command}", sub)
        elif action.dest != "help":
            flag = f"{name} {'/'.join(action.option_strings) or action.metavar}"
            yield flag + (" (required)" if action.required else f" (default: {action.default})")
            yield from (f"{flag} {choice}" for choice in action.choices or ())


def surface():
    for module in map(import_module, MODULES):
        for name in module.__all__:
            yield from described(f"{module.__name__}.{name}", getattr(module, name))
    yield from flags("$ refnx", parser())


def as_required(line):
    """What the line of an optional argument or flag would be if it were required."""
    return re.sub(r"=.*\)$", ")", re.sub(r"\(default: .*\)$", "(required)", line))


def test_the_surface_is_the_recorded_one():
    recorded = Path(__file__).with_name("public-surface.txt").read_text().splitlines()
    recorded = {n for n in recorded if "refnx.torch" in MODULES or not n.startswith("refnx.torch")}
    today = set(surface())
    lost = recorded - today - set(map(as_required, today))
    assert lost == set(), "these would break users' programs"
    assert today - recorded == set(), "document these, and record them"


if __name__ == "__main__":
    print(*surface(), sep="\n")
