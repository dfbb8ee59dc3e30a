"""A KernelModel as JSON, for the file that replays a failure."""

from dataclasses import fields, replace
from typing import Any

from softfloat.formats import STORED_FORMATS, TF32
from softfloat.rounding import Rounding
from softfloat.tensor_cores import TENSOR_CORES

from ..errors import RefnxError
from ..judging.kernel_model import KernelModel, Order
from ..judging.summation_tree import SummationTree

# For each field that `identify` sets, its values by name.
_FORMATS = {**STORED_FORMATS, TF32.name: TF32}
_CHOICES: dict[str, dict[str, Any]] = {
    **dict.fromkeys(("operands", "accumulator", "result"), _FORMATS),
    "operand_rounding": dict(Rounding.__members__),
    "order": {**Order.__members__, **TENSOR_CORES},
}


def encode(model: KernelModel) -> dict[str, Any]:
    """Only the fields that differ from their defaults."""
    encoded: dict[str, Any] = {}
    for field in fields(model):
        value = getattr(model, field.name)
        if isinstance(value, SummationTree):
            products = value.products and value.products.name
            encoded["tree"] = [value.additions, products, sorted(value.fused), value.from_zero]
        elif value != field.default:
            encoded[field.name] = getattr(value, "name", value)
    return encoded


def decode(encoded: Any) -> KernelModel:
    match encoded:
        case {"tree": [list(pairs), products, list(fused), bool(from_zero)], **named} if (
            _is_tree(pairs) and products in (None, *_FORMATS) and _are_indices(fused)
        ):
            additions = tuple((i, j) for i, j in pairs)
            tree = SummationTree(additions, _FORMATS.get(products), frozenset(fused), from_zero)
            return replace(KernelModel(**_chosen(named)), order=tree)
        case dict():
            return KernelModel(**_chosen(encoded))
    raise RefnxError("the kernel's model in it is damaged")


def _chosen(named: dict[Any, Any]) -> dict[str, Any]:
    for field, name in named.items():
        if name not in list(_CHOICES.get(field, ())):
            raise RefnxError(f"the kernel's model in it has an unknown or damaged {field!r}")
    return {field: _CHOICES[field][name] for field, name in named.items()}


def _are_indices(values: Any) -> bool:
    return isinstance(values, list) and all(type(value) is int for value in values)


def _is_tree(pairs: list[Any]) -> bool:
    """Whether each addition takes two sums that no earlier one has used up."""
    left = set(range(len(pairs) + 1))
    for pair in pairs:
        if not (_are_indices(pair) and len(pair) == 2 and pair[0] < pair[1] and left >= {*pair}):
            return False
        left.remove(pair[1])
    return True
