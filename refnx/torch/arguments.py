"""The tensors of a call by name: those among its arguments, and a module's own."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import torch
from torch.utils._pytree import keystr, tree_flatten_with_path, tree_map_with_path

from ..errors import RefnxError, printable


def title_of(function: Callable[..., Any]) -> str:
    function = getattr(function, "func", function)
    return printable(getattr(function, "__name__", type(function).__name__))


def computes_in_floats(x: torch.Tensor) -> bool:
    """Floats of 8 bits or fewer are only ever moved, converted or multiplied."""
    return bool(x.is_floating_point() and x.element_size() > 1)


def state_of(function: Callable[..., Any]) -> dict[str, torch.Tensor]:
    """A module's parameters and buffers, named as they were before any `torch.compile`."""
    if not isinstance(function, torch.nn.Module):
        return {}
    tensors = (*function.named_parameters(), *function.named_buffers())
    return {name.replace("_orig_mod.", ""): x for name, x in tensors}


class Arguments:
    def __init__(self, function: Callable[..., Any], args: Any, role: str = "spec") -> None:
        if not callable(function):
            raise RefnxError(f"the {role} must be a function or a module, not {function!r}")
        if not isinstance(args, tuple | list):
            advice = ": try (x,)" if isinstance(args, torch.Tensor) else ""
            raise RefnxError(f"args must be a tuple, not {type(args).__name__}{advice}")
        self.args, self.state = tuple(args), state_of(function)
        # One for each of `args`.
        self.names = [
            f"args[{index}]" if name in self.state else name
            for index, name in enumerate(_parameter_names(function, len(args)))
        ]
        self.tensors = {
            name + keystr(path): x
            for name, value in zip(self.names, args, strict=True)
            for path, x in tree_flatten_with_path(value)[0]
            if isinstance(x, torch.Tensor)
        }
        self.device = next((x.device for x in self.all.values()), torch.device("cpu"))

    @property
    def all(self) -> dict[str, torch.Tensor]:
        return self.tensors | self.state

    def with_tensors(self, tensors: Mapping[str, torch.Tensor]) -> list[Any]:
        def replaced(name: str, value: Any) -> Any:
            return tree_map_with_path(
                lambda path, x: tensors[name + keystr(path)] if isinstance(x, torch.Tensor) else x,
                value,
            )

        return list(map(replaced, self.names, self.args))

    def differentiable(self) -> list[str]:
        """The float arguments that require a gradient, or all if none does, and the parameters."""
        floats = [name for name, x in self.tensors.items() if computes_in_floats(x)]
        asked = [name for name in floats if self.tensors[name].requires_grad]
        return [*(asked or floats), *(name for name, x in self.state.items() if x.requires_grad)]


def _parameter_names(function: Callable[..., Any], count: int) -> list[str]:
    names: list[str] = []
    # Built-in functions have no signature.
    with suppress(ValueError, TypeError):
        parameters = inspect.signature(getattr(function, "forward", function)).parameters.values()
        names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    return [*names, *(f"args[{index}]" for index in range(len(names), count))][:count]


def result_leaves(returned: Any) -> dict[str, Any]:
    """As `result`, `result[1]` or `result['loss']`. Tuples, named or not, and lists are alike."""
    if isinstance(returned, tuple | list | Mapping):
        items = returned.items() if isinstance(returned, Mapping) else enumerate(returned)
        return {
            f"result[{key!r}]{name.removeprefix('result')}": leaf
            for key, item in items
            for name, leaf in result_leaves(item).items()
        }
    return {"result": returned}
