"""Each public function and class has a docstring that names its arguments, with a true example."""

import doctest
import inspect
import re
from enum import Enum
from importlib import import_module

import numpy as np
import pytest

import refnx
import softfloat

from .test_public_surface import MODULES, ONLY

# Their functions are alike, so a module's docstring may give their example and common arguments.
FAMILIES = ("softfloat", "refnx.backend", "refnx.testing.strategies")


def public_objects():
    """(name, function or class, the others whose docstrings also describe it)."""
    for module in map(import_module, MODULES):
        for short in module.__all__:
            name, value = f"{module.__name__}.{short}", getattr(module, short)
            if inspect.isroutine(value) or inspect.isclass(value):
                in_family = module.__name__ in FAMILIES
                yield name, value, [module, inspect.getmodule(value)] if in_family else []
            if inspect.isclass(value) and not issubclass(value, Exception):
                for member, method in inspect.getmembers(value, inspect.isfunction):
                    if member in ONLY.get(name, [member]) and not member.startswith("_"):
                        yield f"{name}.{member}", method, [value]


def docstring(value):
    text = inspect.getdoc(value) or ""
    # A dataclass with no docstring is given its signature as one.
    return "" if text.startswith(f"{value.__name__}(") else text


def examples(value):
    return doctest.DocTestParser().get_examples(docstring(value))


def listed_arguments(value):
    sections = re.findall(r"^(?:Args|Attributes):\n((?:    .*\n?)+)", docstring(value), re.M)
    entries = re.findall(r"^    ([\w*][\w*, ]*):", "".join(sections), re.M)
    return set(re.findall(r"\w+", " ".join(entries)))


def named_arguments(value):
    return listed_arguments(value) | set(re.findall(r"`\**(\w+)`", docstring(value)))


PUBLIC = list(public_objects())
WITH_EXAMPLES = {
    value: f"{getattr(value, '__module__', '')}.{value.__name__}".lstrip(".")
    for value in [
        *map(import_module, MODULES),
        *(each for _, value, others in PUBLIC for each in [value, *others]),
    ]
    if examples(value)
}


@pytest.mark.parametrize(("value", "others"), [pytest.param(*p[1:], id=p[0]) for p in PUBLIC])
def test_the_docstring_is_complete(value, others):
    assert docstring(value), "it has no docstring"
    # Users catch these or pick their members, and never call them.
    if inspect.isclass(value) and issubclass(value, Exception | Enum):
        return
    named = set().union(*map(named_arguments, [value, *others]))
    parameters = inspect.signature(value).parameters
    missing = parameters.keys() - named - {"self"}
    assert not missing, f"it does not name {sorted(missing)}"
    if inspect.isroutine(value):
        unknown = listed_arguments(value) - parameters.keys()
        takes_any = any(p.kind == p.VAR_KEYWORD for p in parameters.values())
        assert takes_any or not unknown, f"it has no argument {sorted(unknown)}"
    assert any(map(examples, [value, *others])), "it has no example"


@pytest.mark.parametrize("value", WITH_EXAMPLES, ids=WITH_EXAMPLES.get)
def test_the_examples_run(value, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"np": np, "refnx": refnx, "softfloat": softfloat}
    test = doctest.DocTestParser().get_doctest(docstring(value), names, value.__name__, None, 0)
    assert doctest.DocTestRunner(verbose=False).run(test).failed == 0
