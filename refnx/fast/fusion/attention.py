"""Finding attention in a graph: the operator, or the nodes that exporters decompose it into."""

from dataclasses import dataclass

from ...graph.ir import Node
from ..shape_inference import TypedGraph
from .patterns import Chain, is_a, other_input, scalar, scale_factor, sole_reader

# The kernel supports the operator's other attributes only at these values.
_DEFAULTS = {
    "is_causal": 0,
    "left_window_size": -1,
    "qk_matmul_output_mode": 0,
    "right_window_size": -1,
    "softcap": 0,
    "softmax_precision": 1,
}


@dataclass(frozen=True)
class Attention(Chain):
    q: str
    k: str
    v: str
    mask: str
    scale: float
    # Whether k is [.., size, keys].
    transposed: bool
    zero_if_masked: bool


def find_attention(graph: TypedGraph, node: Node, opset: int) -> Attention | None:
    """From an Attention node, or from the Softmax in the middle."""
    if is_a(graph, node, "Attention") and graph.kernels_accept(node.inputs[0]):
        q, k, v, mask, *rest = (*node.inputs, "")
        options = {name: value for name, value in node.attributes.items() if name != "scale"}
        if any(rest) or any(_DEFAULTS.get(name) != value for name, value in options.items()):
            return None
        scale = node.attributes.get("scale", graph.shape(q)[-1] ** -0.5)
        found: Attention | None = Attention((node,), q, k, v, mask, scale, False, True)
    else:
        found = _decomposed(graph, node) if is_row_softmax(graph, node, opset) else None
    return found if found and _kernel_accepts(graph, found) else None


def is_row_softmax(graph: TypedGraph, node: Node, opset: int) -> bool:
    axis = node.attributes.get("axis", -1 if opset >= 13 else 1)
    return is_a(graph, node, "Softmax") and axis in (-1, len(graph.shape(node.inputs[0])) - 1)


def _kernel_accepts(graph: TypedGraph, found: Attention) -> bool:
    names = (found.q, found.k, found.v)
    if not all(map(graph.kernels_accept, filter(None, (*names, found.mask)))):
        return False
    shapes = [graph.shape(name) for name in (*names, found.output)]
    keys = shapes[2][-2:-1]
    mask = graph.shape(found.mask) if found.mask else keys
    if mask[-1:] != keys or len(mask) > len(shapes[0]):
        return False
    ranks = (3, 4) if found.transposed else (4,)
    return len(shapes[0]) in ranks and len({shape[:-2] for shape in shapes}) == 1 and keys != ()


def _decomposed(graph: TypedGraph, softmax: Node) -> Attention | None:
    nodes, scale = [softmax], 1.0

    def producer(name: str, *ops: str) -> Node | None:
        """The node that produces a tensor, if nothing outside this chain reads it."""
        made = graph.producers.get(name)
        return made if made and is_a(graph, made, *ops) and len(graph.readers(name)) == 1 else None

    def unscaled(name: str) -> str:
        nonlocal scale
        while made := producer(name, "Mul", "Div"):
            x = made.inputs[1] if made.inputs[0] in graph.constants else made.inputs[0]
            by = scale_factor(graph, made, x)
            if by is None:
                break
            nodes.append(made)
            name, scale = x, scale * by
        return name

    scores, mask = softmax.inputs[0], ""
    if added := producer(scores, "Add"):
        scores = next((n for n in added.inputs if producer(n, "MatMul", "Mul", "Div")), "")
        mask = other_input(added, scores)
        if not scores or mask == scores or graph.shape(scores) != graph.shape(added.outputs[0]):
            return None
        nodes.append(added)
        mask = "" if mask in graph.constants and not graph.constants[mask].any() else mask
    first = producer(unscaled(scores), "MatMul")
    weights, guard = softmax.outputs[0], _nan_guard(graph, softmax.outputs[0])
    weights = guard[-1].outputs[0] if guard else weights
    second = sole_reader(graph, weights, "MatMul")
    if not first or not second or second.inputs[0] != weights or second.inputs[1] == weights:
        return None
    q, k = (unscaled(name) if len(set(first.inputs)) == 2 else name for name in first.inputs)
    chain = (*nodes, first, *guard, second)
    return Attention(chain, q, k, second.inputs[1], mask, scale, True, bool(guard))


def _nan_guard(graph: TypedGraph, weights: str) -> list[Node]:
    """Where(IsNaN(weights), 0, weights), with which PyTorch clears a row that is all masked."""
    match graph.readers(weights):
        case [Node(op="IsNaN", domain="") as test, choice] if is_a(graph, choice, "Where"):
            fits = graph.readers(test.outputs[0]) == [choice] and choice.inputs[2] == weights
            return [test, choice] if fits and scalar(graph, choice.inputs[1]) == 0 else []
    return []
