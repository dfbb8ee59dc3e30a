"""Building a graph on a checkpoint's weights, which are checked now and read later."""

import re
from collections.abc import Callable, Iterator
from math import prod

import numpy as np

from softfloat.formats import F16, F32, Format
from softfloat.protocol import Array, Tensor

from ...engines import make_engine
from ...errors import RefnxError, about, listed
from ...graph import limits
from ...graph.values import FORMAT_OF, to_array, to_value
from ..graph_builder import Builder
from .checkpoint import Checkpoint

Transform = Callable[[Tensor], Tensor]


class CheckpointBuilder(Builder):
    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__()
        self.checkpoint = checkpoint
        # The bytes of the weights used so far, or a little more.
        self.size = 0
        self._used: dict[str, tuple[Format, Transform | None]] = {}
        # NumPy's arithmetic would follow a rounding mode that another library has set.
        self._engine = make_engine("native", "exact", None)

    def shape(self, name: str, *expected: int | None) -> tuple[int, ...]:
        """That of a weight. A size given as None is the checkpoint's to choose."""
        if name not in self.checkpoint:
            alike = [other for other in self.checkpoint if other.endswith(name.partition(".")[2])]
            hint = f", but it has {listed(alike, 2)}" if alike else ""
            raise RefnxError(f"weight {name!r} is missing{hint}")
        shape = self.checkpoint[name].shape
        pairs = zip(shape, expected, strict=False)
        if len(shape) != len(expected) or any(not n or m not in (None, n) for n, m in pairs):
            wanted = ", ".join(str(size or "any") for size in expected)
            raise RefnxError(f"weight {name!r} has shape {list(shape)}, where [{wanted}] is needed")
        with about(f"weight {name!r}"):
            limits.require_size(shape)
        return shape

    def use(
        self, name: str, *shape: int, format: Format = F32, transform: Transform | None = None
    ) -> str:
        self.size += prod(self.shape(name, *shape)) * np.dtype(format.storage).itemsize
        self._used[name] = (format, transform)
        return name

    def count(self, prefix: str) -> int:
        """How many numbered layers there should be. One in a gap is then found to be missing."""
        pattern = re.compile(re.escape(prefix) + r"\.([0-9]{1,9})\.")
        found = filter(None, map(pattern.match, self.checkpoint))
        return 1 + max((int(match[1]) for match in found), default=0)

    def require_all_used(self, prefix: str) -> None:
        """A weight left over in a layer means that the layer computes something else."""
        rest = [n for n in self.checkpoint if n.startswith(prefix) and n not in self._used]
        if rest:
            raise RefnxError(f"this architecture has no place for {listed(rest, 4)}")

    def read(self) -> Iterator[tuple[str, Array]]:
        """Each weight that is used, as the graph needs it."""
        for name, (format, transform) in self._used.items():
            stored = self.checkpoint[name].read()
            with about(f"weight {name!r}"):
                if stored.dtype not in FORMAT_OF:
                    raise RefnxError(f"its type is {stored.dtype}, not a float")
                tensor = to_value(self._engine, stored)
                assert isinstance(tensor, Tensor)
                tensor = transform(tensor.to(format)) if transform else tensor.to(format)
                array = np.ascontiguousarray(to_array(tensor))
                if not np.isfinite(array).all():
                    raise RefnxError(_why_not_finite(stored, format))
            yield name, array


def _why_not_finite(stored: Array, format: Format) -> str:
    with np.errstate(invalid="ignore"):
        largest = float(np.abs(stored).max())
    if not np.isfinite(largest):
        return "it holds an infinity or a NaN"
    advice = "; build with precision f32" if format == F16 else ""
    return f"it holds {largest:.6g}, which is too large for {format.name}{advice}"
