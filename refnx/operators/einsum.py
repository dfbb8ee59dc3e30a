"""Einsum, as a chain of matrix products."""

import re
from collections import Counter
from functools import partial
from math import prod

import numpy as np

from ..errors import RefnxError
from ..graph.limits import require_size
from ..graph.values import Value, move
from .elements import as_rows, with_shape
from .products import matmul
from .reductions import row_sum
from .registry import operator
from .traits import Trait

# An operand with a label for each axis. The axes of an ellipsis are "0", "1", ... from the right.
Term = tuple[Value, list[str]]

_TERM = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")


def _labels(text: str, rank: int | None, widest: int = 0) -> list[str]:
    if not (match := _TERM.fullmatch(text)):
        raise RefnxError(f"cannot read {text!r} in the equation")
    before, dots, after = match.groups()
    spare = widest * bool(dots) if rank is None else rank - len(before + after)
    if spare < 0 or (spare and not dots):
        raise RefnxError(f"{text!r} does not fit an input with {rank} axes")
    return [*before, *map(str, reversed(range(spare))), *after]


def _diagonals(x: Value, labels: list[str]) -> Term:
    """With the diagonal taken wherever a label repeats."""
    for second, label in enumerate(labels):
        if (first := labels.index(label)) < second:
            if x.shape[first] != x.shape[second]:
                raise RefnxError(f"{label!r} has sizes {x.shape[first]} and {x.shape[second]}")
            rest = [other for i, other in enumerate(labels) if i not in (first, second)]
            diagonal = move(partial(np.diagonal, axis1=first, axis2=second), x)
            return _diagonals(diagonal, [*rest, label])
    return x, labels


def _summed(x: Value, labels: list[str], needed: set[str]) -> Term:
    if summed_axes := [axis for axis, label in enumerate(labels) if label not in needed]:
        x = row_sum(as_rows(x, summed_axes))[..., 0]
    return x, [label for label in labels if label in needed]


def _grouped(term: Term, sizes: dict[str, int], *groups: list[str]) -> Value:
    """With one axis for each group of labels."""
    x, labels = term
    order = [labels.index(label) for group in groups for label in group]
    full = [sizes[label] for label in labels]
    shape = [prod(sizes[label] for label in group) for group in groups]
    require_size(full)
    return move(lambda data: np.broadcast_to(data, full).transpose(order).reshape(shape), x)


def _contracted(a: Term, b: Term, sizes: dict[str, int], needed: set[str]) -> Term:
    a, b = _summed(*a, needed | set(b[1])), _summed(*b, needed | set(a[1]))
    batch = [label for label in a[1] if label in b[1] and label in needed]
    depth = [label for label in a[1] if label not in needed]
    rows = [label for label in a[1] if label not in b[1]]
    columns = [label for label in b[1] if label not in a[1]]
    y = matmul(_grouped(a, sizes, batch, rows, depth), _grouped(b, sizes, batch, depth, columns))
    labels = [*batch, *rows, *columns]
    return with_shape(y, [sizes[label] for label in labels]), labels


@operator("Einsum", Trait.PRODUCT, since=12)
def einsum(first: Value, *others: Value, equation: str) -> Value:
    """Operands are joined from left to right. Labels that only one of the two has, and that nothing
    later needs, are summed first; then one dot runs over the shared ones that nothing later needs.
    Terms are in row-major order of the left operand."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    texts, operands = left.split(","), (first, *others)
    if len(texts) != len(operands):
        raise RefnxError(f"the equation has {len(texts)} terms for {len(operands)} inputs")
    named = [(x, _labels(text, x.ndim)) for x, text in zip(operands, texts, strict=True)]
    uses = Counter(label for _, labels in named for label in labels)
    if not arrow:
        right = "..." + "".join(sorted(c for c, n in uses.items() if n == 1 and c.isalpha()))
    output = _labels(right, None, sum(label.isdigit() for label in uses))
    if len(set(output)) < len(output) or set(output) - set(uses):
        raise RefnxError(f"the output {right!r} repeats a label, or has one that no input has")
    terms, sizes = [_diagonals(*term) for term in named], dict.fromkeys(uses, 1)
    for x, labels in terms:
        for label, size in zip(labels, x.shape, strict=True):
            if 1 not in (size, sizes[label]) and size != sizes[label]:
                raise RefnxError(f"{label!r} has sizes {sizes[label]} and {size}")
            sizes[label] = sizes[label] if size == 1 else size
    result = terms[0]
    for index in range(1, len(terms)):
        needed = {*output, *(label for _, labels in terms[index + 1 :] for label in labels)}
        result = _contracted(result, terms[index], sizes, needed)
    return _grouped(_summed(*result, set(output)), sizes, *([label] for label in output))
