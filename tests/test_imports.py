"""Imports run one way, those inside functions too."""

import ast
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

ROOT = Path(__file__).parents[1]

# From the top down. A part may import itself and the rows below it, and not the rest of its row.
# A module belongs to the part with the longest name that it starts with.
LAYERS = [
    "tools",
    "refnx.__main__",
    "refnx.cli refnx.pytest_plugin",
    "refnx.__init__",
    "refnx.forecast refnx.vit",
    "refnx.audit",
    "refnx.runners refnx.reports refnx.testing refnx.backend",
    "refnx.golden refnx.fast refnx.bounds",
    "refnx.interpreter refnx.inputs",
    # A golden's files, which may also serve as inputs.
    "refnx.golden.store",
    "refnx.golden.manifest refnx.golden.npy",
    "refnx.golden.staging",
    "refnx.loaded",
    "refnx.plan",
    "refnx.memo refnx.schemas",
    "refnx.operators refnx.coercion refnx.feeds refnx.plausible",
    # Finding a model by its name, above the readers of any one format.
    "refnx.model.convert",
    "refnx.model.sources",
    "refnx.model.builtin",
    "refnx.model.vit",
    "refnx.tensor_files",
    "refnx.model",
    "refnx.engines refnx.seeded",
    "refnx.values refnx.limits refnx.usage refnx.installed",
    "refnx.errors",
    "softfloat",
]
DEPTH = {part: depth for depth, row in enumerate(LAYERS) for part in row.split()}

EXCEPTIONS = {
    # For the package's folder alone.
    ("refnx.engines.library", "refnx.__init__"),
}

MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): path
    for package in ("refnx", "softfloat", "tools")
    for path in (ROOT / package).rglob("*.py")
}


def statements(node):
    """All that can run. What only a type checker reads is left out."""
    yield node
    typed_only = isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
    for child in node.orelse if typed_only else ast.iter_child_nodes(node):
        yield from statements(child)


def imported_by(module, source):
    for node in statements(ast.parse(source)):
        if isinstance(node, ast.Import):
            choices = [[alias.name] for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
            choices = [[f"{base}.{alias.name}", base] for alias in node.names]
        else:
            continue
        for names in choices:
            files = (file for name in names for file in (name, f"{name}.__init__"))
            yield from [file for file in files if file in MODULES][:1]


def part_of(module):
    parts = [part for part in DEPTH if f"{module}.".startswith(f"{part}.")]
    assert parts, f"give {module} a place in LAYERS"
    return max(parts, key=len)


def runs_downward(module, imported):
    upper, lower = part_of(module), part_of(imported)
    return upper == lower or DEPTH[upper] < DEPTH[lower]


IMPORTS = {
    (module, imported)
    for module, path in MODULES.items()
    for imported in imported_by(module, path.read_text(encoding="utf-8"))
}


def test_imports_run_downward():
    assert {pair for pair in IMPORTS if not runs_downward(*pair)} == EXCEPTIONS


def test_no_cycle_within_a_part():
    graph = TopologicalSorter()
    for module, imported in IMPORTS - EXCEPTIONS:
        graph.add(module, imported)
    # A cycle is an error that names its modules.
    assert {"refnx.plan", "softfloat.formats"} <= set(graph.static_order())


def test_an_upward_import_inside_a_function_is_seen():
    (imported,) = imported_by("refnx.model.graph", "def f():\n    from ..audit import run")
    assert imported == "refnx.audit.run"
    assert not runs_downward("refnx.model.graph", imported)
