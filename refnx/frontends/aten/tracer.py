"""Running PyTorch code on the meta device, to get its graph."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from softfloat.protocol import Array

from ...errors import InternalError, RefnxError, printable
from ...graph.ir import Graph
from .attention import whole_attention
from .recorder import Operator, Recorder, Unsupported, name_of
from .source_lines import Origins, source_line
from .tensors import to_numpy, to_torch
from .writer import Ref

_FROM_DATA = (torch.tensor, torch.as_tensor, torch.asarray)
_INDEXING = (torch.Tensor.__getitem__, torch.Tensor.__setitem__)


class Tracer(Recorder):
    """`evaluate` gives the one output of a graph, for code that branches on values."""

    def __init__(self, evaluate: Callable[[Graph], Array]) -> None:
        super().__init__(self._constant, self._evaluated, live=False)
        self._evaluate, self._origins, self._depth = evaluate, Origins(), 0
        # The tensors whose values the code has seen. The graph holds for those values alone.
        self.peeked: list[str] = []
        # Whether the code did what depends on how its arguments lie in memory.
        self.uses_strides = False
        # How many elements the code's operators give in all.
        self.elements = 0

    def input(self, name: str, shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
        x = torch.empty(shape, dtype=dtype, device="meta")
        self.write(x, self.writer.input(name, x))
        return x

    @contextmanager
    def tracing(self) -> Iterator[None]:
        """Whatever the traced code raises becomes a RefnxError."""
        try:
            with torch.inference_mode(False), _PythonLevel(self), self:
                yield
        except (RefnxError, InternalError):
            raise
        except Exception as error:
            reason = printable(str(error).partition("\n")[0])
            raise RefnxError(f"it raised {type(error).__name__}: {reason}") from error

    def __torch_dispatch__(
        self, operator: Operator, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if self._depth:
            return super().__torch_dispatch__(operator, types, args, kwargs)
        _, line, backward = self._origins.current()
        place = f"{'in the backward pass of' if backward else 'at'} {line}"
        self.writer.origin, self._depth = f"{name_of(operator)} {place}", 1
        try:
            return super().__torch_dispatch__(operator, types, args, kwargs)
        except Unsupported as error:
            raise RefnxError(f"{self.writer.origin} {error}") from None
        except RefnxError as error:
            raise type(error)(f"{self.writer.origin}: {error}") from None
        finally:
            self._depth = 0

    def write(self, x: torch.Tensor, value: Ref) -> None:
        self.elements += x.numel()
        super().write(x, value)

    def _constant(self, x: torch.Tensor) -> Ref:
        return self.writer.constant(to_numpy(x).copy())

    def _evaluated(self, x: torch.Tensor) -> Array:
        self.peeked.append(name := self.read(x).name)
        return self._evaluate(self.writer.graph([name]))


class _PythonLevel(TorchFunctionMode):  # type: ignore[misc]
    """Mends the calls that lose data or structure on the meta device before they are dispatched."""

    def __init__(self, tracer: Tracer) -> None:
        super().__init__()
        self._tracer = tracer

    def __torch_function__(
        self, function: Any, _: Any, args: Any = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs, name = dict(kwargs or {}), getattr(function, "__name__", "")
        if any(map(torch.is_autocast_enabled, ("cpu", "cuda"))):
            raise RefnxError(f"autocast is on at {source_line()}; write a spec's casts out")
        if function is torch.Tensor.new_tensor:
            function, args, kwargs = torch.tensor, args[1:], {"dtype": args[0].dtype, **kwargs}
        if function in _FROM_DATA and args and not isinstance(args[0], torch.Tensor):
            return function(*args, **kwargs | {"device": "cpu"})
        if function is torch.Tensor.tolist:
            return self._values(args[0])
        if name in ("numpy", "__array__", "data_ptr"):
            raise RefnxError(f"{name}() at {source_line()} leaves PyTorch, so it cannot be traced")
        if function in (torch.Tensor.cpu, torch.Tensor.cuda):
            return args[0]
        self._tracer.uses_strides |= name.startswith("as_strided")
        if function in _INDEXING:
            args = (args[0], _with_tensors_for_lists(args[1]), *args[2:])
        if name != "__get__":
            args, kwargs = tree_map_only(torch.Tensor, self._moved, (args, kwargs))
        if function is torch.nn.functional.scaled_dot_product_attention:
            y = whole_attention(*args, **kwargs)
            return function(*args, **kwargs) if y is None else y
        if function is torch.nn.functional.interpolate:
            # Taken apart before autograd sees it, since its backward pass has no decomposition.
            with enable_python_dispatcher():
                return function(*args, **kwargs)
        return function(*args, **kwargs)

    def _moved(self, x: torch.Tensor) -> torch.Tensor:
        """A tensor that the code holds itself. Functions check devices before they dispatch."""
        return x if x.is_meta else x.detach()

    def _values(self, x: torch.Tensor) -> Any:
        x = self._moved(x)
        with torch.utils._python_dispatch._disable_current_modes():
            return to_torch(self._tracer.peek(x)).tolist()


def _with_tensors_for_lists(index: Any) -> Any:
    def converted(item: Any) -> Any:
        plain = isinstance(item, list | range) and all(isinstance(n, int) for n in item)
        return torch.tensor(list(item), dtype=None if item else torch.int64) if plain else item

    return tuple(map(converted, index)) if isinstance(index, tuple) else converted(index)
