"""Turning calls of ATen operators into nodes."""

from collections.abc import Callable, Iterator
from functools import cache
from math import nan
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from softfloat.protocol import Array

from ...errors import InternalError, RefnxError, internal_errors, printable
from .lowerings import LOWERINGS, Call, Lowering
from .memory import Geometry, Memory, storage_size, whole_storage
from .tensors import require_plain
from .writer import Ref, Writer

Operator = Any
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
RANDOM = "draws random numbers"


class Unsupported(RefnxError):
    """The message is the reason, and names no operator unless one inside another is at fault."""


class Recorder(TorchDispatchMode):  # type: ignore[misc]
    """As a mode, it runs operators on the meta device and writes their nodes.

    Args:
        outside: Gives the value of a tensor that no recorded operator made.
        peek: Gives a tensor's values.
    """

    def __init__(
        self,
        outside: Callable[[torch.Tensor], Ref],
        peek: Callable[[torch.Tensor], Array],
        *,
        live: bool,
    ) -> None:
        super().__init__()
        self.writer, self.peek, self.live = Writer(), peek, live
        self._outside = outside
        self._memories: WeakKeyDictionary[Any, Memory] = WeakKeyDictionary()
        # For each storage on a real device, the one on the meta device that stands for it.
        self._twins: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()
        self._pending: list[Operator] = []

    def __torch_dispatch__(
        self, operator: Operator, _: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        args, kwargs = self.on_meta((args, kwargs or {}))
        if "device" in kwargs or (not tensors_in((args, kwargs)) and takes(operator, "device")):
            kwargs |= {"device": torch.device("meta")}
        lowering = lowering_of(operator)
        if lowering and lowering.dynamic:
            with self:
                return lowering.function(Call(self), *args, **kwargs)
        if not lowering and is_composite(operator):
            with self:
                return operator.decompose(*args, **kwargs)
        if operator._schema.name.endswith("_") and torch.Tag.inplace_view not in operator.tags:
            # Its result is its first argument. PyTorch checks the rest in its functional form.
            return self._recorded(operator, args, kwargs, args[0])
        if lowering and lowering.result:
            result = lowering.result(_named(operator, args, kwargs))
            return self._recorded(operator, args, kwargs, result)
        try:
            result = operator(*args, **kwargs)
        except NotImplementedError:
            raise self._refusal(operator, "has no rule for its result's shape") from None
        return self._recorded(operator, args, kwargs, result)

    def _recorded(self, operator: Operator, args: Any, kwargs: Any, result: Any) -> Any:
        if not only_views(operator, args, result):
            for x, value in self.lowered(operator, args, kwargs, result):
                self.write(x, value)
        return result

    def lowered(
        self, operator: Operator, args: Any, kwargs: Any, result: Any
    ) -> list[tuple[torch.Tensor, Ref]]:
        """The tensors of `result` that have a value, each with it. The arguments are on meta."""
        lowering = lowering_of(operator) or self._decomposition(operator)
        # A decomposition may lead back to its own operator by way of a primitive.
        if self._pending.count(operator) > 2:
            raise self._refusal(operator, "is not supported")
        call = Call(self, result, _named(operator, args, kwargs))
        self._pending.append(operator)
        try:
            with internal_errors(name_of(operator)), self:
                values = lowering.function(call, *args, **kwargs)
        finally:
            self._pending.pop()
        pairs = zip(tree_leaves(result), tree_leaves(values), strict=False)
        return [
            (x, self._as(x, value, operator))
            for x, value in pairs
            if isinstance(x, torch.Tensor) and value is not None
        ]

    def _as(self, x: torch.Tensor, value: Ref | torch.Tensor, operator: Operator) -> Ref:
        require_plain(x)
        if isinstance(value, Ref):
            return value.to(x.dtype)
        if value.shape == x.shape:
            return self.read(value).to(x.dtype)
        if value.numel() != x.numel():
            shapes = f"{list(value.shape)} for {list(x.shape)}"
            raise self._refusal(operator, f"is not supported in this form, which gives {shapes}")
        return self.read(value).to(x.dtype).reshape(x.shape)

    def _decomposition(self, operator: Operator) -> Lowering:
        if torch.Tag.nondeterministic_seeded in operator.tags and not is_composite(operator):
            raise self._refusal(operator, RANDOM)
        function = (
            functional_form(operator)
            or decomposition_table.get(operator)
            or getattr(operator, "impl_aten", None)
            or (is_composite(operator) and operator.decompose)
        )
        if not function:
            raise self._refusal(operator, "is not supported")

        def decomposed(_: Call, *args: Any, **kwargs: Any) -> Any:
            try:
                if (values := function(*args, **kwargs)) is NotImplemented:
                    raise NotImplementedError("PyTorch does not decompose it")
            except (RefnxError, InternalError):
                raise
            except Exception as error:
                reason = printable(str(error).partition("\n")[0] or repr(error))
                raise Unsupported(f"is not supported in this form: {reason}") from error
            return values

        return Lowering(decomposed)

    def _refusal(self, operator: Operator, reason: str) -> Unsupported:
        outer = self._pending and name_of(self._pending[0]) != name_of(operator)
        return Unsupported(f"needs {name_of(operator)}, which {reason}" if outer else reason)

    def read(self, x: torch.Tensor) -> Ref:
        if not x.numel():
            return self.writer.scalar(0, x.dtype).expand(x.shape)
        if not (memory := self._memories.get(self._storage(x))):
            raise RefnxError("it reads a tensor that has no defined values")
        return memory.read(x)

    def write(self, x: torch.Tensor, value: Ref) -> None:
        storage, geometry, size = self._storage(x), Geometry.of(x), storage_size(x)
        if geometry.fills(size):
            self._memories[storage] = Memory(value, geometry)
        elif x.numel():
            if storage not in self._memories:
                blank = self.writer.scalar(nan if x.is_floating_point() else 0, x.dtype)
                self._memories[storage] = Memory(blank.expand([size]), Geometry.flat(size))
            self._memories[storage].write(x, value)

    def knows(self, x: torch.Tensor) -> bool:
        return self._storage(x) in self._memories

    def contents(self, x: torch.Tensor) -> Ref | None:
        """What fills the tensor's storage."""
        return memory.contents if (memory := self._memories.get(self._storage(x))) else None

    def forget(self, x: torch.Tensor) -> None:
        self._memories.pop(self._storage(x), None)

    def forget_views(self, x: torch.Tensor) -> None:
        """So that the next reader writes nodes of its own for them."""
        if memory := self._memories.get(self._storage(x)):
            memory.forget_views()

    def on_meta(self, values: Any) -> Any:
        """With a twin on the meta device for each real tensor. Call it outside the mode."""
        return tree_map_only(torch.Tensor, self._twin, values)

    def _twin(self, x: torch.Tensor) -> torch.Tensor:
        require_plain(x)
        if x.is_meta:
            return x
        if not self.knows(x) and x.numel():
            whole = whole_storage(x)
            self.write(whole, self._outside(whole))
        twin = torch.empty(0, dtype=x.dtype, device="meta")
        return twin.set_(self._storage(x), x.storage_offset(), x.shape, x.stride())

    def _storage(self, x: torch.Tensor) -> Any:
        storage = x.untyped_storage()
        if x.is_meta:
            return storage
        if storage not in self._twins or self._twins[storage].nbytes() != storage.nbytes():
            self._twins[storage] = torch.UntypedStorage(storage.nbytes(), device="meta")
        return self._twins[storage]


def _named(operator: Operator, args: Any, kwargs: Any) -> dict[str, Any]:
    names = (argument.name for argument in operator._schema.arguments)
    return {**dict(zip(names, args, strict=False)), **kwargs}


def name_of(operator: Operator) -> str:
    """As `aten.add`."""
    return printable(operator._schema.name.replace("::", "."))


def takes(operator: Operator, argument: str) -> bool:
    return any(each.name == argument for each in operator._schema.arguments)


@cache
def is_composite(operator: Operator) -> bool:
    return bool(torch._C._dispatch_has_kernel_for_dispatch_key(operator.name(), _COMPOSITE))


@cache
def lowering_of(operator: Operator) -> Lowering | None:
    schema = operator._schema
    if any(argument.is_out for argument in schema.arguments):
        return None
    name = name_of(operator).removeprefix("aten.")
    return LOWERINGS.get(f"{name}.{schema.overload_name or 'default'}") or LOWERINGS.get(name)


def tensors_in(values: Any) -> list[torch.Tensor]:
    return [x for x in tree_leaves(values) if isinstance(x, torch.Tensor)]


def only_views(operator: Operator, args: Any, result: Any) -> bool:
    """Whether the call changed no memory and made none."""
    if operator._schema.is_mutable:
        return torch.Tag.inplace_view in operator.tags
    # Sparse tensors have no storage.
    given = {id(x.untyped_storage()) for x in tensors_in(args) if torch._C._has_storage(x)}
    made = tensors_in(result)
    return all(torch._C._has_storage(x) and id(x.untyped_storage()) in given for x in made)


def written_by(operator: Operator, args: Any, kwargs: Any) -> Iterator[torch.Tensor]:
    """The arguments that its schema says that it changes."""
    for index, argument in enumerate(operator._schema.arguments):
        if argument.alias_info and argument.alias_info.is_write:
            yield from tensors_in(args[index] if index < len(args) else kwargs.get(argument.name))


@cache
def functional_form(operator: Operator) -> Callable[..., Any] | None:
    """For `add_` or `add.out`, a function of the same arguments that returns a new tensor."""
    schema = operator._schema
    name = schema.name.partition("::")[2]
    outs = [argument.name for argument in schema.arguments if argument.is_out]
    packet = getattr(getattr(torch.ops, operator.namespace), name.removesuffix("_"), None)
    if not schema.is_mutable or not (outs or name.endswith("_")) or packet is None:
        return None

    def signature(each: Any) -> list[tuple[str, str]]:
        return [(a.name, str(a.type)) for a in each.arguments if not a.is_out]

    for other in (getattr(packet, overload) for overload in packet.overloads()):
        if not other._schema.is_mutable and signature(other._schema) == signature(schema):
            return lambda *args, **kwargs: other(
                *args, **{key: x for key, x in kwargs.items() if key not in outs}
            )
    return None
