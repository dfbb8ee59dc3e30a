"""`softfloat` never computes with a float.

The package is loaded again with every expression wrapped in a watcher, which fails on any float
that an operator, a call or a literal produces. Floats cannot be used without being made first.
"""

import ast
import builtins
import importlib.machinery
import importlib.util
import sys
from pathlib import Path

import numpy as np
import pytest

import softfloat
from tests.support.patterns import boundary_heavy

SOURCES = Path(softfloat.__file__).parent


class FloatSeen(BaseException):
    pass


def watch(value):
    floating = isinstance(value, np.ndarray | np.generic) and value.dtype.kind not in "iubO"
    if floating or isinstance(value, float | complex):
        raise FloatSeen(repr(value))
    return value


class Wrap(ast.NodeTransformer):
    def wrapped(self, node):
        call = ast.Call(ast.Name("_watch", ast.Load()), [self.generic_visit(node)], [])
        return ast.copy_location(call, node)

    visit_BinOp = visit_UnaryOp = visit_Call = wrapped

    def visit_AnnAssign(self, node):
        # Dataclasses read annotations as text.
        node.value = node.value and self.visit(node.value)
        return node

    def visit_Constant(self, node):
        return self.wrapped(node) if isinstance(node.value, float) else node

    def visit_Name(self, node):
        return self.wrapped(node) if isinstance(node.ctx, ast.Load) else node


@pytest.fixture
def load_watched(monkeypatch):
    monkeypatch.setattr(builtins, "_watch", watch, raising=False)

    def load(old="", new=""):
        class Loader(importlib.machinery.SourceFileLoader):
            def get_code(self, fullname):
                tree = Wrap().visit(ast.parse(Path(self.path).read_text().replace(old, new)))
                return compile(ast.fix_missing_locations(tree), self.path, "exec")

        class Finder:
            @staticmethod
            def find_spec(name, path, target=None):
                if name.partition(".")[0] != "watched":
                    return None
                file = str(SOURCES / f"{name.partition('.')[2] or '__init__'}.py")
                return importlib.util.spec_from_file_location(name, file, loader=Loader(name, file))

        monkeypatch.setattr(sys, "meta_path", [Finder, *sys.meta_path])
        return importlib.import_module("watched")

    yield load
    for name in [name for name in sys.modules if name.partition(".")[0] == "watched"]:
        del sys.modules[name]


def exercise(package):
    """Calls everything public that computes, and returns the names."""
    rng, called = np.random.default_rng(0), set()

    def call(name, *operands, **options):
        called.add(name)
        getattr(package, name)(*operands, **options)

    for format in (package.F32, package.F16):
        x = boundary_heavy(rng, 3 * 48, format).reshape(3, 48)
        for name, function in importlib.import_module("watched.engine").ELEMENTWISE.items():
            called.add(name)
            function(*x[: function.__code__.co_argcount], format=format)
        for name in ("equal", "less", "less_equal"):
            call(name, x[0], x[1], format=format)
        call("convert", x, to=package.BF16, format=format)
        for rounding in package.Rounding:
            importlib.import_module("watched.packed").to_scale(x, format, rounding, False)
            for small in package.formats.SMALL_FORMATS.values():
                codes = package.convert(x, to=small, format=format, rounding=rounding)
                call("convert", codes, to=format, format=small, saturate=True)
        call("to_integer", x, dtype=np.uint64, format=format)
        call("from_integer", rng.integers(0, 1 << 64, 9, np.uint64), format=format)
        for arithmetic in package.reductions.ARITHMETICS:
            options = {"format": format, "arithmetic": arithmetic}
            one = format.bias << format.fraction_bits
            image, weight = one + rng.integers(0, 99, (2, 2, 2, 3, 3))
            half = (image[0, 0, 0, :2], image[0, 0, 1, :2], weight, None)
            call("sum", x, **options)
            call("dot", x, x[0], **options)
            call("conv2d", x.reshape(1, 2, 8, 9), weight, padding=1, **options)
            call("group_norm", image, 2, *half[:2], **options)
            call("resblock", image, *half, *half, groups=1, **options)
    wide = boundary_heavy(rng, 2 * 9, package.F64).reshape(2, 9)
    for name in ("mul", "pow", "dot"):
        call(name, *wide, format=package.F64)
    return called


def test_no_float_is_ever_made(load_watched):
    package = load_watched()
    functions = {name for name in package.__all__ if name.islower()}
    assert exercise(package) >= functions - {"from_bits", "to_bits"}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("np.bitwise_count(smeared)", "np.ceil(np.log2(smeared + 1))"),
        ("half = bits // 2", "half = int(bits / 2)"),
        ("digits_a[:, span], digits_b[:, span])", "digits_a[:, span] * 1.0, digits_b[:, span])"),
    ],
)
def test_a_planted_float_is_noticed(load_watched, old, new):
    with pytest.raises(FloatSeen):
        exercise(load_watched(old, new))
