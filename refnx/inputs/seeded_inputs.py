"""Sizes and values that a model can take, for the inputs that come from a seed.

These are guesses from names and from the graph. A golden records what was chosen, so better
guesses never change how an old one verifies.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import dropwhile
from typing import Any

from ..errors import RefnxError, about, listed, log
from ..graph.ir import Graph, Model, Node, Port
from ..graph.limits import MAX_RANK
from ..graph.values import FORMAT_OF
from ..operators.registry import Operator, find, traits_of
from ..operators.traits import Trait
from ..operators.valid_integers import Use, valid_integers

_DEFAULT_SIZE = 32
# PyTorch names a derived size by its formula.
_FORMULA = re.compile(r"(?:([0-9]+)\*)?((?!past)[A-Za-z]\w*)(?: ([-+] [0-9]+))?")
_PARTS = ("past_sequence_length", "sequence_length")
# The operators whose result has the shape of their first input, and those where it has the values.
_SAME_SHAPE = Trait.ELEMENTWISE | Trait.QUANTISATION
_SAME_VALUES = Trait.MOVES_DATA | Trait.CAST


class Sizes:
    """The sizes of free dimensions: the caller's, else those of the inputs given, else guessed."""

    def __init__(self, model: Model, dims: Mapping[str, int]) -> None:
        names = dict.fromkeys(name for port in model.graph.inputs for name in _dim_names(port))
        for name, size in dims.items():
            if name not in names:
                known = listed(filter(None, names))
                raise RefnxError(f"the model has no free dimension {name!r}; it has {known}")
            if size < 0:
                raise RefnxError(f"dimension {name!r} cannot be {size}")
        self._model, self._sizes, self._named = model, dict(dims), set(names)

    def learn(self, port: Port, shape: tuple[int, ...]) -> None:
        if len(shape) == len(port.shape or ()):
            self._sizes = dict(zip(_dim_names(port), shape, strict=True)) | self._sizes

    def known_shape(self, port: Port) -> list[int | None] | None:
        """With None for what is still free. A first axis is 1, unless it is the only one left."""
        if port.shape is None:
            return None
        pairs = zip(port.shape, _dim_names(port), strict=True)
        shape = [size if isinstance(size, int) else self._sizes.get(name) for size, name in pairs]
        return [1, *shape[1:]] if shape.count(None) > 1 and shape[0] is None else shape

    def shape(self, port: Port) -> tuple[int, ...]:
        with about(f"input {port.name!r}"):
            if port.dtype is None or port.shape is None:
                raise RefnxError("the model does not give its type and rank, so it needs a file")
            if len(port.shape) > MAX_RANK:
                raise RefnxError(f"it has {len(port.shape)} axes, and NumPy allows {MAX_RANK}")
        pairs = enumerate(zip(port.shape, _dim_names(port), strict=True))
        return tuple(
            size if isinstance(size, int) else self._size(name, port, axis)
            for axis, (size, name) in pairs
        )

    def _size(self, name: str, port: Port, axis: int) -> int:
        if name not in self._sizes:
            self._sizes[name] = self._guess(name, port, axis)
        return self._sizes[name]

    def _guess(self, name: str, port: Port, axis: int) -> int:
        if name in self._model.default_dims:
            return self._model.default_dims[name]
        if formula := _FORMULA.fullmatch(name):
            factor, base, offset = formula.groups()
            if base != name:
                shift = int((offset or "0").replace(" ", ""))
                return max(int(factor or 1) * self._size(base, port, axis) + shift, 0)
        if size := _size_from_weights(self._model, port, axis) or _cache_size(
            self._model, port, axis
        ):
            return size
        if name == "total_sequence_length" and self._named.issuperset(_PARTS):
            return sum(self._size(part, port, axis) for part in _PARTS)
        if not axis:
            return 1
        # With an empty cache of keys and values, a decoder's other lengths are all equal.
        size = 0 if re.fullmatch(r"past_\w+", name) else _DEFAULT_SIZE
        if size:
            log.warning("dimension %r is taken as %d; --dim sets it", name, size)
        return size


def _dim_names(port: Port) -> list[str]:
    """Empty for a fixed size. A free dimension with no name is called INPUT:AXIS."""
    sizes = enumerate(port.shape or ())
    return ["" if isinstance(size, int) else size or f"{port.name}:{axis}" for axis, size in sizes]


def _size_from_weights(model: Model, port: Port, axis: int) -> int | None:
    """The channels or features that the first product takes."""
    shapes = _shapes(model, {})
    for node, operator, index in _readers(model, port.name, _SAME_SHAPE):
        if operator.input_sizes and not index and len(node.inputs) > 1:
            sizes = operator.input_sizes(node, shapes.get(node.inputs[1], ()))
            if size := sizes.get(axis) or sizes.get(axis - len(port.shape or ())):
                return size
    return None


def _cache_size(model: Model, port: Port, axis: int) -> int | None:
    """In a cache [batch, heads, tokens, width], the tokens if it is a window, and the width."""
    if not port.name.startswith("past") or len(port.shape or ()) != 4 or axis < 2:
        return None
    later = dropwhile(lambda node: port.name not in node.inputs, model.graph.nodes)
    for node in later:
        heads, settings = node.attributes.get("num_heads"), node.attributes
        if heads and _operator(model, node) and Trait.PRODUCT in traits_of(node, model.opsets):
            if axis == 2:
                return settings.get("sliding_window_cache") and settings.get("local_window_size")
            width = _size_from_weights(model, Port(node.outputs[0], shape=(None,)), 0)
            return width and width // heads
    return None


def rule_for(model: Model, port: Port, inputs: Mapping[str, tuple[int, ...]]) -> dict[str, Any]:
    """See `seeded.draw`. `inputs` has the shape of every input."""
    name, few = port.name.lower(), len(inputs[port.name]) <= 1
    if "mask" in name:
        return {"kind": "constant", "value": 1}
    if port.dtype in FORMAT_OF:
        # A negative or tiny factor makes no sense, and may ask for an enormous output.
        factor = few and re.search(r"(scales?|speed|temperature)$", name)
        return {"kind": "constant", "value": 1} if factor else {"kind": "floats"}
    if name == "use_cache_branch":
        return {"kind": "constant", "value": 0}
    is_length = few and re.search(r"(^|_)(len|length)s?$", name)
    if is_length and (length := _length(model.graph, inputs)):
        return {"kind": "constant", "value": length}
    assert port.dtype is not None
    ceiling = 1 << 8 * port.dtype.itemsize - (port.dtype.kind == "i")
    shapes, own = _shapes(model, inputs), inputs[port.name]
    limits, fixed = [], None
    for node, operator, index in _readers(model, port.name, _SAME_VALUES):
        if Trait.DIVIDES in traits_of(node, model.opsets) and index == 1:
            return {"kind": "constant", "value": 1}
        # What has been gathered or joined on the way no longer has these values in these places.
        if shapes.get(node.inputs[index]) == own:
            data, result = shapes.get(node.inputs[0], ()), _declared_shape(model.graph, node)
            valid = valid_integers(Use(node, own, data, result), index)
            if isinstance(valid, range):
                limits.append(max(len(valid), 1))
            elif valid is not None and few and port.dtype.kind == "i":
                fixed = fixed or _fixed_rule(valid, ceiling)
        if index in operator.lookups:
            shape = shapes.get(node.inputs[operator.lookups[index]], ())
            if (axis := node.attributes.get("axis", 0)) in range(-len(shape), len(shape)):
                limits.append(max(shape[axis], 1))
    if fixed and not limits:
        return fixed
    # The smallest table that it indexes, within what its type holds.
    return {"kind": "integers", "limit": min(ceiling, min(limits, default=2))}


def _fixed_rule(valid: int | list[int], ceiling: int) -> dict[str, Any] | None:
    if isinstance(valid, int):
        return {"kind": "constant", "value": valid}
    return {"kind": "list", "values": valid} if max(valid) < ceiling else None


def _declared_shape(graph: Graph, node: Node) -> tuple[int, ...]:
    """That of the node's result, if it is an output of the graph with fixed sizes."""
    shape = next((port.shape for port in graph.outputs if port.name in node.outputs[:1]), None)
    sizes = tuple(size for size in shape or () if isinstance(size, int))
    return sizes if sizes == shape else ()


def _length(graph: Graph, inputs: Mapping[str, tuple[int, ...]]) -> int | None:
    """That of the first sequence: its first free axis after the batch, else its second axis."""
    for port in graph.inputs:
        if len(shape := inputs.get(port.name, ())) > 1:
            axes = zip(shape[1:], _dim_names(port)[1:], strict=False)
            return next((size for size, name in axes if name), shape[1])
    return None


def _readers(model: Model, name: str, through: Trait) -> Iterator[tuple[Node, Operator, int]]:
    """Each node that reads the tensor, directly or `through` others, and as which input."""
    carried = {name}
    for node in model.graph.all_nodes():
        if carried.intersection(node.inputs) and (operator := _operator(model, node)):
            yield from ((node, operator, i) for i, n in enumerate(node.inputs) if n in carried)
            if node.inputs[0] in carried and _passes_on(model, node, through):
                carried.update(node.outputs[:1])


def _operator(model: Model, node: Node) -> Operator | None:
    """None unless the node fits it. A runner may take nodes that refnx does not."""
    with suppress(RefnxError):
        if operator := find(node, model.opsets):
            operator.check(node)
            return operator
    return None


def _passes_on(model: Model, node: Node, kinds: Trait) -> bool:
    traits = traits_of(node, model.opsets)
    # An elementwise node with a second input may broadcast the first, or choose by it.
    return bool(traits & kinds) and (Trait.ELEMENTWISE not in traits or len(node.inputs) == 1)


def _shapes(model: Model, inputs: Mapping[str, tuple[int, ...]]) -> dict[str, tuple[int, ...]]:
    """The shapes that are known without running the model."""
    shapes = {name: weight.shape for name, weight in model.graph.weights.items()} | dict(inputs)
    for node in (node for node in model.graph.all_nodes() if node.outputs):
        if Trait.CONSTANT in traits_of(node, model.opsets):
            shapes[node.outputs[0]] = getattr(node.attributes.get("value"), "shape", ())
        elif node.inputs and _passes_on(model, node, _SAME_SHAPE):
            shapes[node.outputs[0]] = shapes.get(node.inputs[0], ())
    return shapes
