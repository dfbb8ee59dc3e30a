"""Known bugs of rotary embeddings and of attention with shared heads, for an audit to replay."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from softfloat.protocol import Array

from ..graph.ir import Node
from .deviations import Deviation
from .registry import Context

_GROUPED = "GroupQueryAttention"
# Among its arguments, with the context first.
_POSITIONS = 10


def _rotates(node: Node) -> bool:
    return node.op.endswith("RotaryEmbedding")


def _rotates_inside(node: Node) -> bool:
    return node.op == _GROUPED and bool(node.attributes.get("do_rotary"))


def _flipped(name: str, function: Any, *inputs: Any, **attributes: Any) -> Any:
    return function(*inputs, **attributes | {name: int(not attributes.get(name))})


def _from_zero(function: Any, *inputs: Any, **attributes: Any) -> Any:
    """The positions are the one input that holds integers."""

    def restarted(ids: Array) -> Array:
        return np.asarray(ids - ids[..., :1] if ids.ndim else 0 * ids)

    return function(
        *(restarted(x) if isinstance(x, np.ndarray) else x for x in inputs), **attributes
    )


def _from_zero_inside(function: Any, *inputs: Any, **attributes: Any) -> Any:
    given: list[Any] = [*inputs, *[None] * (_POSITIONS + 1 - len(inputs))]
    batch, tokens = given[1].shape[:2]
    given[_POSITIONS] = np.broadcast_to(np.arange(tokens), (batch, tokens))
    return function(*given, **attributes)


def _with_heads(
    rule: Callable[[int, int], Array], function: Any, context: Context, *x: Any, **a: Any
) -> Any:
    return function(Context(context.engine, context.node, context.scope, key_heads=rule), *x, **a)


def _with_window(change: int, function: Any, *inputs: Any, **attributes: Any) -> Any:
    size = attributes["local_window_size"] + change if change else -1
    return function(*inputs, **attributes | {"local_window_size": size})


def _uncapped(function: Any, *inputs: Any, **attributes: Any) -> Any:
    return function(*inputs, **attributes | {"softcap": 0.0})


def _fault(cause: str, how: str, applies: Callable[[Node], bool], compute: Any) -> Deviation:
    return Deviation(cause, how, "", "fault", applies, compute)


_HEAD_RULES: dict[str, Callable[[int, int], Array]] = {
    "key head h % kv_heads for query head h": lambda n, shared: np.arange(n) % shared,
    "the first key head for every query head": lambda n, shared: np.zeros(n, int),
    "the next key head": lambda n, shared: (np.arange(n) * shared // n + 1) % shared,
}
_LAYOUT = "halves and interleaved pairs mistaken for each other"
_RESTART = "positions that begin at 0"

ATTENTION_FAULTS = [
    _fault("rotary-layout", _LAYOUT, _rotates, partial(_flipped, "interleaved")),
    _fault("rotary-layout", _LAYOUT, _rotates_inside, partial(_flipped, "rotary_interleaved")),
    _fault(
        "softcap-ignored",
        "no cap on the scores",
        lambda node: bool(node.attributes.get("softcap")),
        _uncapped,
    ),
    _fault("position-offset", _RESTART, _rotates, _from_zero),
    _fault("position-offset", _RESTART, _rotates_inside, _from_zero_inside),
    *(
        _fault(
            "wrong-kv-head",
            how,
            lambda node: node.op == _GROUPED or node.operator == ("", "Attention"),
            partial(_with_heads, rule),
        )
        for how, rule in _HEAD_RULES.items()
    ),
    *(
        _fault(
            "window-size",
            how,
            lambda node: node.op == _GROUPED and node.attributes.get("local_window_size", 0) > 0,
            partial(_with_window, change),
        )
        for how, change in (("a window that is one token longer", 1), ("no window", 0))
    ),
]
