"""Watching a real run: each operator's nodes go to a graph, and its results to a file."""

import gc
import math
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

from softfloat.protocol import Array

from ..errors import RefnxError
from ..frontends.aten.filling import EMPTY
from ..frontends.aten.memory import Geometry, storage_size, whole_storage
from ..frontends.aten.recorder import (
    Operator,
    Recorder,
    Unsupported,
    is_composite,
    name_of,
    only_views,
    takes,
    tensors_in,
    written_by,
)
from ..frontends.aten.source_lines import Origin, Origins, source_line
from ..frontends.aten.tensors import is_plain, to_numpy
from ..frontends.aten.writer import Ref
from ..storage.captures import Call, TensorWriter

_UNSEEN = "A kernel that PyTorch does not dispatch, such as Triton's or a compiled one, wrote it."
_AT_READER = " Its place is unknown, so it has that of the first operator that reads it."
_EMPTY = {f"aten.{name}" for name in EMPTY.split()}


class Watcher(TorchDispatchMode):  # type: ignore[misc]
    """`watches` says whether a module's operators are recorded, by its path."""

    supports_higher_order_operators = True

    def __init__(self, root: object, tensors: TensorWriter, watches: Callable[[str], bool]) -> None:
        super().__init__()
        self.calls: list[Call] = []
        self.recorder = Recorder(self._stored, self._peek, live=True)
        self.origins, self.watches, self._tensors = Origins(root), watches, tensors
        # The graph's tensors that must stay in it: results, and arguments for a script.
        self.kept: list[str] = []
        # A checksum of each storage as the graph has it, which shows a write that was not seen.
        self._checksums: WeakKeyDictionary[Any, int] = WeakKeyDictionary()
        # Where each storage was allocated that holds nothing yet.
        self._blank: WeakKeyDictionary[Any, Origin] = WeakKeyDictionary()
        # The storages whose contents need no explanation: older than the run, or unwatched.
        alive = (x for x in gc.get_objects() if issubclass(type(x), torch.Tensor) and is_plain(x))
        self._given: WeakSet[Any] = WeakSet(x.untyped_storage() for x in alive)
        self._real: dict[int, torch.Tensor] = {}
        # Closing it removes them.
        self.hooks = ExitStack()

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def __torch_dispatch__(
        self, operator: Operator, _: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, origin = kwargs or {}, self.origins.current()
        if not isinstance(operator, torch._ops.OpOverload):
            return operator(*args, **kwargs)
        name, inputs = name_of(operator), tensors_in((args, kwargs))
        changed = list(written_by(operator, args, kwargs))
        if name == "aten.lift_fresh" or not self.watches(origin.module):
            result = operator(*args, **kwargs)
            if name == "aten.lift_fresh" or not only_views(operator, args, result):
                self.take_as_given([*changed, *tensors_in(result)])
            return result
        if name in _EMPTY:
            result = operator(*args, **kwargs)
            if is_plain(result):
                self._blank[result.untyped_storage()] = origin
                self._checksums[result.untyped_storage()] = _checksum(result)
            return result
        if operator._schema.is_mutable and torch.Tag.inplace_view in operator.tags:
            return operator(*args, **kwargs)
        if name == "aten.copy_" and all(map(is_plain, inputs)) and _same_memory(*inputs):
            return operator(*args, **kwargs)
        # `reshape` and `to` are views by their schemas, and may copy.
        certain_view = operator.is_view and not is_composite(operator)
        twins = None if certain_view else self._before(inputs, (args, kwargs), origin)
        result = operator(*args, **kwargs)
        if not certain_view and (changed or not only_views(operator, args, result)):
            with self.aside():
                self._record(operator, origin, twins, inputs, result, changed)
        return result

    @contextmanager
    def aside(self) -> Iterator[None]:
        """For work on tensors that is no part of the run."""
        with _disable_current_modes(), torch._C._DisableAutocast(), torch.no_grad():
            yield

    def read(self, x: torch.Tensor, origin: Origin) -> Ref:
        """The graph's tensor for it, if no new node is needed for that. Call it aside."""
        self.notice_writes([x], origin)
        nodes, count = self.recorder.writer.nodes, len(self.recorder.writer.nodes)
        ref = self.recorder.read(self.recorder.on_meta(x))
        self.recorder.forget_views(x)
        if len(nodes) == count:
            return ref
        del nodes[count:]
        return self._stored(x)

    def add(self, call: Call, results: Sequence[tuple[Ref, torch.Tensor | Array]]) -> None:
        """The nodes that were written since `begin` are the call's."""
        for ref, value in results:
            self._tensors.add(
                ref.name, to_numpy(value) if isinstance(value, torch.Tensor) else value
            )
            call.results.append(ref.name)
        self.kept += call.results
        self.calls.append(call)

    def begin(self) -> None:
        self.recorder.writer.origin = str(len(self.calls))

    def compiled_returned(self, path: str, _module: Any, _args: Any, returned: Any) -> None:
        """A forward hook. Compiled code allocates out of sight, so nothing else would name it."""

        def notice(values: Any, *_: Any, backward: bool = True) -> None:
            with self.aside():
                self.notice_writes(tensors_in(values), Origin(path, line, backward), own=True)

        line = source_line()
        notice(returned, backward=False)
        for node in {x.grad_fn for x in tensors_in(returned)} - {None}:
            self.hooks.enter_context(node.register_hook(notice))

    def notice_writes(
        self, tensors: Sequence[torch.Tensor], origin: Origin, *, own: bool = False
    ) -> None:
        """Memory that changed out of sight becomes the result of an opaque kernel. The origin is
        its `own`, or else that of a reader."""
        for x in {
            id(x.untyped_storage()): x for x in tensors if is_plain(x) and x.numel()
        }.values():
            storage, checksum = x.untyped_storage(), _checksum(x)
            known, allocated = self._checksums.get(storage), self._blank.pop(storage, None)
            self._checksums[storage] = checksum
            if checksum == known or (known is None and storage in self._given):
                if (held := self.recorder.contents(x)) and held.dtype.itemsize != x.itemsize:
                    # The graph cannot view it as this type, so it becomes an input.
                    self.recorder.forget(x)
                continue
            whole, (module, line, backward) = whole_storage(x), allocated or origin
            ref = self.recorder.writer.input(self.recorder.writer.new_name(), whole)
            self.recorder.write(whole, ref)
            why = _UNSEEN + _AT_READER * (not allocated and not own)
            call = Call(
                op="opaque kernel", module=module, line=line, backward=backward, unjudged=why
            )
            self.add(call, [(ref, whole)])

    def _before(self, inputs: Sequence[torch.Tensor], arguments: Any, origin: Origin) -> Any:
        """The arguments on the meta device, or None if the graph cannot hold them."""
        if not all(map(is_plain, inputs)):
            return None
        with self.aside():
            self.notice_writes(inputs, origin)
            return self.recorder.on_meta(arguments)

    def _record(
        self,
        operator: Operator,
        origin: Origin,
        twins: Any,
        inputs: Sequence[torch.Tensor],
        result: Any,
        changed: Sequence[torch.Tensor],
    ) -> None:
        made = {id(x): x for x in (*tensors_in(result), *changed) if is_plain(x)}
        call = Call(op=name_of(operator), overload=str(operator), **origin._asdict())
        recorder, start, kept = self.recorder, len(self.recorder.writer.nodes), len(self.kept)
        self.begin()
        try:
            if twins is None or not all(map(is_plain, tensors_in(result))):
                raise Unsupported("has tensors of a type or layout that is not supported")
            values = self._lowered(call, operator, twins, inputs, result)
        except RefnxError as error:
            del recorder.writer.nodes[start:], self.kept[kept:]
            reason = f"It {error}" if isinstance(error, Unsupported) else f"It is refused: {error}"
            call.unjudged, call.args, call.kwargs, values = f"{reason}.", [], {}, []
            # A batch norm changes its statistics, though its schema does not say so.
            made |= {id(x): x for x in inputs if twins and takes(operator, "running_mean")}
        places = {id(x): place for place, x in enumerate(tree_leaves(result))}
        results = [(ref, x) for x, ref in values if x.numel()]
        call.places = [places.get(id(x), 0) for _, x in results]
        self.take_as_given([x for x in made.values() if all(x is not y for _, y in results)])
        for ref, x in results:
            recorder.write(x, ref)
            self._checksums[x.untyped_storage()] = _checksum(x)
        for x in (*inputs, *made.values()) if twins else ():
            recorder.forget_views(x)
        if call.unjudged:
            # Held under names of their own, so that a report can tell if the model's result is one.
            for x in (
                x for x in made.values() if x.numel() and Geometry.of(x).fills(storage_size(x))
            ):
                recorder.write(x, ref := self._stored(x))
                call.results.append(ref.name)
        if results or (call.unjudged and any(x.numel() for x in (*tensors_in(result), *changed))):
            self.add(call, results)
        else:
            del recorder.writer.nodes[start:], self.kept[kept:]

    def _lowered(
        self,
        call: Call,
        operator: Operator,
        twins: Any,
        inputs: Sequence[torch.Tensor],
        result: Any,
    ) -> list[tuple[torch.Tensor, Ref]]:
        """Each tensor that the call made or changed, with a new tensor of the graph for it."""
        recorder, (args, kwargs), stand_ins = self.recorder, twins, tensors_in(twins)
        start, before = len(recorder.writer.nodes), list(map(recorder.read, stand_ins))
        call.args = [self.encoded(x) for x in args]
        call.kwargs = {name: self.encoded(x) for name, x in kwargs.items()}
        self._real = {
            id(twin.untyped_storage()): x for twin, x in zip(stand_ins, inputs, strict=True)
        }
        try:
            values = recorder.lowered(operator, args, kwargs, result)
        finally:
            self._real = {}
        for x, twin, old in zip(inputs, stand_ins, before, strict=True):
            if (
                x.numel()
                and recorder.read(twin).name != old.name
                and all(x is not y for y, _ in values)
            ):
                values.append((x, recorder.read(twin)))
        fresh = {name for node in recorder.writer.nodes[start:] for name in node.outputs}
        fresh -= {ref.name for ref in before}
        unique = []
        for x, ref in values:
            unique.append((x, ref if ref.name in fresh else ref.copy()))
            fresh.discard(ref.name)
        return unique

    def encoded(self, value: Any) -> Any:
        """An argument as JSON."""
        if isinstance(value, torch.Tensor):
            self.kept.append(name := self.recorder.read(value).name)
            return {"tensor": name, "strides": list(value.stride())}
        if isinstance(value, list | tuple):
            return list(map(self.encoded, value))
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": str(value)}
        if isinstance(value, torch.dtype | torch.layout | torch.memory_format):
            return {"torch": str(value).removeprefix("torch.")}
        if isinstance(value, torch.device):
            return {"torch": "device"}
        return value if isinstance(value, bool | int | float | str) else None

    def take_as_given(self, tensors: Sequence[torch.Tensor]) -> None:
        for x in filter(is_plain, tensors):
            self.recorder.forget(x)
            self._checksums.pop(x.untyped_storage(), None)
            self._given.add(x.untyped_storage())

    def _stored(self, x: torch.Tensor) -> Ref:
        ref = self.recorder.writer.input(self.recorder.writer.new_name(), x)
        self._tensors.add(ref.name, to_numpy(x))
        return ref

    def _peek(self, twin: torch.Tensor) -> Array:
        if (x := self._real.get(id(twin.untyped_storage()))) is None:
            raise Unsupported("branches on values that the run does not show")
        with _disable_current_modes():
            return to_numpy(x.as_strided(twin.shape, twin.stride(), twin.storage_offset()))


def _same_memory(x: torch.Tensor, *others: torch.Tensor) -> bool:
    """Triton's interpreter copies each argument onto itself."""
    return any(x.untyped_storage() is y.untyped_storage() and x.is_set_to(y) for y in others)


def _checksum(x: torch.Tensor) -> int:
    memory = torch.empty(0, dtype=torch.uint8, device=x.device).set_(x.untyped_storage())
    return zlib.crc32(memory.numpy(force=True))
