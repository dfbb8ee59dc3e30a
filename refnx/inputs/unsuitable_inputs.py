"""Telling the user which seeded input to give, when a node refuses what came of it."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

from ..errors import OutOfMemory, RefnxError, listed
from ..graph.ir import Model, Node
from ..graph.values import FORMAT_OF
from ..operators.registry import traits_of
from ..operators.traits import Trait
from .samples import Sample


@contextmanager
def about_seeded(model: Model, sample: Sample) -> Iterator[None]:
    """Around a run of the sample, by refnx or by a runner."""
    try:
        yield
    except OutOfMemory:
        raise
    except RefnxError as error:
        text = str(error)
        failed = next((node for node in model.graph.nodes if _is_named(node, text)), None)
        if not failed or not (names := _reaching(model, sample, failed)):
            raise
        raise RefnxError(
            f"{text.rstrip('.')}. That node depends on input {listed(names)}, whose values were "
            "drawn from the seed; if they do not suit it, give others with --inputs"
        ) from None


def _is_named(node: Node, text: str) -> bool:
    """Another runtime's error has no more of the node than its name."""
    return str(node) in text or bool(node.name and repr(node.name) in text)


def _reaching(model: Model, sample: Sample, failed: Node) -> Collection[str]:
    """The seeded inputs whose values, and not just their shapes, reach the node.

    Floats count only if they are scalars or vectors, as a scale or a bound is.
    """
    needed = set(failed.reads())
    for node in reversed(model.graph.nodes):
        if needed.intersection(node.outputs) and Trait.READS_SHAPE not in traits_of(
            node, model.opsets
        ):
            needed.update(node.reads())
    drawn = {name: sample.feeds[name] for name in sample.rules if name in needed}
    return [name for name, x in drawn.items() if x.dtype not in FORMAT_OF or x.ndim < 2]
