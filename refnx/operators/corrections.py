"""Every change to an operator's bits. docs/reference/goldens.md says how to add one."""

from collections.abc import Iterator
from typing import NamedTuple

from ..graph.ir import Node


class Correction(NamedTuple):
    # The first numerics that has it: one more than that of the correction before.
    number: int
    # Every operator whose bits can change, such as "Softmax" or "com.microsoft.Attention".
    operators: tuple[str, ...]
    # One sentence, for the owner of a golden that no longer verifies.
    summary: str


# Oldest first. Goldens refer to these by number, so none is ever changed or removed.
CORRECTIONS = [
    Correction(
        2,
        ("Resize", "Upsample"),
        "A size by `scales` is now the floor of an f32 product, whatever the region of interest, "
        "as other runtimes have it.",
    ),
    Correction(3, ("Range",), "Its length is now worked out in binary64, as other runtimes do."),
]


def numerics() -> int:
    """The version of the recipes, which a golden records."""
    return CORRECTIONS[-1].number if CORRECTIONS else 1


def corrections_since(version: int, node: Node) -> Iterator[tuple[Correction, Node]]:
    """Each later correction of the node, or of one in its subgraphs, with the node corrected."""
    for inner in (node, *(n for graph in node.subgraphs() for n in graph.all_nodes())):
        name = f"{inner.domain}.{inner.op}" if inner.domain else inner.op
        yield from ((c, inner) for c in CORRECTIONS if c.number > version and name in c.operators)
