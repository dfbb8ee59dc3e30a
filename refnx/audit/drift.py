"""How far a run has moved from another that started from the same inputs."""

from collections.abc import Mapping

from softfloat.protocol import Array

from ..graph.values import FORMAT_OF
from ..judging.element_errors import ElementErrors
from ..judging.metrics import masked


def distance(expected: Array, actual: Array) -> float:
    """The relative L2 error, apart from the elements that both mask, with whatever value."""
    if (mask := masked(expected)).any():
        counted = ~(mask & masked(actual))
        expected, actual = expected[counted], actual[counted]
    return ElementErrors(expected, actual).relative


def drift(expected: Mapping[str, Array], actual: Mapping[str, Array]) -> float | None:
    """The largest distance among the floating-point tensors that both have alike."""
    pairs = ((expected[name], array) for name, array in actual.items() if name in expected)
    alike = (p for p in pairs if p[0].shape == p[1].shape and all(x.dtype in FORMAT_OF for x in p))
    return max((distance(*pair) for pair in alike), default=None)
