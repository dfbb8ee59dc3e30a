"""What a PyTorch pickle holds, read as data. Nothing that it names is imported or called."""

import pickletools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ...errors import RefnxError, about

_DAMAGED = "its data.pkl is damaged"
_LITERALS = ("INT", "LONG", "STRING", "UNICODE")
_DICTIONARIES = ("OrderedDict", "defaultdict", "dict")


# These compare by identity: a pickle can nest values so that walking them never ends.
@dataclass(frozen=True, eq=False, repr=False)
class Name:
    """A class or function."""

    text: str


@dataclass(frozen=True, eq=False, repr=False)
class PickledTensor:
    """The arguments that rebuild it: the storage's id, then offset, shape and strides."""

    arguments: tuple[Any, ...]


def read_pickle(data: bytes) -> Any:
    """Integers, strings, tuples, tensors and dictionaries with string keys. The rest is None."""
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[Any, Any] = {}
    for opcode, argument, _ in _opcodes(data):
        name, takes, marked = opcode.name, opcode.stack_before, []
        if pickletools.markobject in takes:
            _require(marks)
            start, takes = marks.pop(), takes[: takes.index(pickletools.markobject)]
            stack[start:], marked = [], stack[start:]
        _require(len(stack) >= len(takes))
        if name == "MARK":
            marks.append(len(stack))
        elif name.endswith("PUT") or name == "MEMOIZE":
            _require(stack)
            memo[len(memo) if argument is None else argument] = stack[-1]
        elif name.endswith("GET"):
            _require(argument in memo)
            stack.append(memo[argument])
        elif name != "STOP":
            operands = [stack.pop() for _ in takes][::-1] + marked
            stack += [_result(name, argument, operands)] * len(opcode.stack_after)
    return stack.pop()


def _opcodes(data: bytes) -> Iterator[Any]:
    with about(_DAMAGED, ValueError, OverflowError):
        yield from pickletools.genops(data)


def _require(condition: object) -> None:
    if not condition:
        raise RefnxError(_DAMAGED)


def _result(opcode: str, argument: Any, operands: list[Any]) -> Any:
    match opcode, operands:
        case "GLOBAL", _:
            return Name(argument.replace(" ", "."))
        case "STACK_GLOBAL", [str(module), str(name)]:
            return Name(f"{module}.{name}")
        case (("DUP" | "BINPERSID" | "BUILD"), [value, *_]):
            return value
        case (("EMPTY_DICT" | "DICT"), items):
            return _updated({}, items)
        case (("SETITEM" | "SETITEMS"), [target, *items]):
            # Only a mapping takes items, so an object of an unknown class is one.
            return _updated(target if isinstance(target, dict) else {}, items)
        case "REDUCE", [Name(function), tuple(arguments)]:
            return _called(function, arguments)
    if "TUPLE" in opcode:
        return tuple(operands)
    return argument if any(kind in opcode for kind in _LITERALS) else None


def _updated(target: dict[str, Any], items: list[Any]) -> dict[str, Any]:
    _require(len(items) % 2 == 0)
    pairs = zip(items[::2], items[1::2], strict=True)
    target.update((key, value) for key, value in pairs if isinstance(key, str))
    return target


def _called(function: str, arguments: tuple[Any, ...]) -> Any:
    if function == "torch._tensor._rebuild_from_type_v2":
        match arguments:
            case (Name(inner), _, tuple(inner_arguments), _):
                function, arguments = inner, inner_arguments
    if function.startswith("torch._utils._rebuild_tensor"):
        return PickledTensor(arguments)
    if function.startswith("torch._utils._rebuild_parameter") and arguments:
        return arguments[0]
    return {} if function.rpartition(".")[2] in _DICTIONARIES else None
