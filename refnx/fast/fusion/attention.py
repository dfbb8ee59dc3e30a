"""Finding attention in a graph: the operator, or the nodes that exporters spell it with."""

from __future__ import annotations

from dataclasses import dataclass

from ...graph.ir import Node
from ..shape_inference import Survey
from .patterns import Chain, factor, other_input

# The values at which the operator's other attributes ask nothing of the kernel.
_IDLE = {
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


def find_attention(survey: Survey, node: Node, opset: int) -> Attention | None:
    """From an Attention node, or from the Softmax in the middle."""
    if survey.is_a(node, "Attention"):
        q, k, v, mask, *rest = (*node.inputs, "")
        options = {name: value for name, value in node.attributes.items() if name != "scale"}
        if any(rest) or any(_IDLE.get(name) != value for name, value in options.items()):
            return None
        scale = node.attributes.get("scale", survey.shape(q)[-1] ** -0.5)
        found: Attention | None = Attention((node,), q, k, v, mask, scale, False, True)
    else:
        found = _spelled(survey, node) if is_row_softmax(survey, node, opset) else None
    return found if found and _fits(survey, found) else None


def is_row_softmax(survey: Survey, node: Node, opset: int) -> bool:
    axis = node.attributes.get("axis", -1 if opset >= 13 else 1)
    return survey.is_a(node, "Softmax") and axis in (-1, len(survey.shape(node.inputs[0])) - 1)


def _fits(survey: Survey, found: Attention) -> bool:
    names = (found.q, found.k, found.v)
    if not all(map(survey.is_plain, filter(None, (*names, found.mask)))):
        return False
    shapes = [survey.shape(name) for name in (*names, found.output)]
    keys = shapes[2][-2:-1]
    if found.mask and (
        survey.shape(found.mask)[-1:] != keys or len(survey.shape(found.mask)) > len(shapes[0])
    ):
        return False
    ranks = (3, 4) if found.transposed else (4,)
    return len(shapes[0]) in ranks and len({shape[:-2] for shape in shapes}) == 1 and keys != ()


def _spelled(survey: Survey, softmax: Node) -> Attention | None:
    nodes, scale = [softmax], 1.0

    def maker(name: str, *ops: str) -> Node | None:
        """The node that makes a tensor for this chain alone."""
        made = survey.makers.get(name)
        return made if made and survey.is_a(made, *ops) and len(survey.readers(name)) == 1 else None

    def unscaled(name: str) -> str:
        nonlocal scale
        while made := maker(name, "Mul", "Div"):
            x = next(name for name in made.inputs if name not in survey.constants)
            by = factor(survey, made, x)
            if by is None:
                break
            nodes.append(made)
            name, scale = x, scale * by
        return name

    scores, mask = softmax.inputs[0], ""
    if added := maker(scores, "Add"):
        scores = next((n for n in added.inputs if maker(n, "MatMul", "Mul", "Div")), "")
        mask = other_input(added, scores)
        if not scores or mask == scores or survey.shape(scores) != survey.shape(added.outputs[0]):
            return None
        nodes.append(added)
        mask = "" if mask in survey.constants and not survey.constants[mask].any() else mask
    first = maker(unscaled(scores), "MatMul")
    weights, guard = softmax.outputs[0], _nan_guard(survey, softmax.outputs[0])
    weights = guard[-1].outputs[0] if guard else weights
    second = survey.sole_reader(weights, "MatMul")
    if not first or not second or second.inputs[0] != weights or second.inputs[1] == weights:
        return None
    q, k = (unscaled(name) if len(set(first.inputs)) == 2 else name for name in first.inputs)
    return Attention(
        (*nodes, first, *guard, second), q, k, second.inputs[1], mask, scale, True, bool(guard)
    )


def _nan_guard(survey: Survey, weights: str) -> list[Node]:
    """Where(IsNaN(weights), 0, weights), with which PyTorch clears a row that is all masked."""
    match survey.readers(weights):
        case [Node(op="IsNaN", domain="") as test, choice] if survey.is_a(choice, "Where"):
            fits = survey.readers(test.outputs[0]) == [choice] and choice.inputs[2] == weights
            return [test, choice] if fits and survey.scalar(choice.inputs[1]) == 0 else []
    return []
