"""RNN, GRU and LSTM."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from softfloat.products import matmul
from softfloat.protocol import Array, Tensor

from ..errors import RefnxError
from ..graph.limits import require_size
from .axes import one_of
from .elements import choose, clipped, stacked
from .indexing import checked_lengths
from .registry import OPERATORS, operator
from .traits import Trait

Activation = Callable[[Tensor], Tensor]

# Each with the names of the parameters that it takes from activation_alpha and activation_beta.
_ACTIVATIONS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("Relu", "Tanh", "Sigmoid", "Softsign", "Softplus"), ()),
    **dict.fromkeys(("LeakyRelu", "ThresholdedRelu", "Elu"), ("alpha",)),
    **dict.fromkeys(("HardSigmoid", "Affine", "ScaledTanh"), ("alpha", "beta")),
}


def _affine(x: Tensor, *, alpha: float = 1.0, beta: float = 0.0) -> Tensor:
    return x * alpha + beta


def _scaled_tanh(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return (x * beta).apply("tanh") * alpha


# These two are no longer operators of their own.
_RETIRED: dict[str, Callable[..., Tensor]] = {"Affine": _affine, "ScaledTanh": _scaled_tanh}


def _activations(names: Sequence[str], **values: Iterator[float]) -> Iterator[Activation]:
    spelled = {name.lower(): name for name in _ACTIVATIONS}
    for given in names:
        one_of("an activation", name := spelled.get(given.lower(), given), *_ACTIVATIONS)
        chosen = {
            key: x for key in _ACTIVATIONS[name] if (x := next(values[key], None)) is not None
        }
        yield partial(_RETIRED.get(name) or OPERATORS["", name][0].function, **chosen)


@dataclass(frozen=True)
class _Cell:
    """One direction's recurrent weights [hidden, gates * hidden], and what else its step needs."""

    weights: Tensor
    bias: Tensor
    peepholes: Tensor | None
    functions: Sequence[Activation]
    clip: float | None

    def gate(self, which: int, x: Tensor) -> Tensor:
        if self.clip is not None:
            x = clipped(x, -self.clip, self.clip)
        return self.functions[which](x)


# From a cell, this step's dot(x, W) + Wb and the state, to the next state. The first is h.
Step = Callable[..., Sequence[Tensor]]


def _unrolled(
    step: Step,
    gates: int,
    defaults: list[str],
    inputs: tuple[Tensor, Tensor, Tensor, Tensor | None, Array | None],
    initial: Sequence[Tensor | None],
    peepholes: Tensor | None = None,
    *,
    activation_alpha: list[float] | None = None,
    activation_beta: list[float] | None = None,
    activations: list[str] | None = None,
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
) -> tuple[Tensor, ...]:
    one_of("direction", direction, "forward", "reverse", "bidirectional")
    backward = [False, True] if direction == "bidirectional" else [direction == "reverse"]
    x, w, r, b, lengths = inputs
    if x.ndim != 3 or r.ndim != 3:
        raise RefnxError(f"X and R need 3 axes, got {list(x.shape)} and {list(r.shape)}")
    x = x.transpose(1, 0, 2) if layout else x
    (length, batch, width), ways, hidden = x.shape, len(backward), hidden_size or r.shape[2]
    rows, zero = gates * hidden, x.constant(0)
    require_size((length, batch, rows))

    def checked(name: str, value: Tensor | None, *shape: int) -> Tensor:
        if value is not None and value.shape != shape:
            raise RefnxError(f"{name} must have shape {list(shape)}, not {list(value.shape)}")
        return zero.broadcast_to(shape) if value is None else value

    w, r = checked("W", w, ways, rows, width), checked("R", r, ways, rows, hidden)
    b = checked("B", b, ways, 2 * rows)
    peepholes = peepholes and checked("P", peepholes, ways, 3 * hidden)
    swap = (1, 0, 2) if layout else (0, 1, 2)
    shape = [(ways, batch, hidden)[axis] for axis in swap]
    starts = [checked("a state", state, *shape).transpose(*swap) for state in initial]
    ends = np.full(batch, length) if lengths is None else checked_lengths(lengths, batch, length)
    alpha, beta = iter(activation_alpha or ()), iter(activation_beta or ())
    functions = list(_activations(activations or defaults * ways, alpha=alpha, beta=beta))
    if len(functions) < ways * len(defaults):
        raise RefnxError(f"it needs {ways * len(defaults)} activations")

    outputs, finals = [], []
    for way, reverse in enumerate(backward):
        own = functions[way * len(defaults) :]
        weights = r[way].transpose(1, 0)
        # Every step reads them, and a product reads contiguous columns faster.
        weights = weights.move(np.ascontiguousarray) if length > 16 else weights
        cell = _Cell(weights, b[way, rows:], peepholes and peepholes[way], own, clip)
        driven = matmul(x.reshape(length * batch, width), w[way].transpose(1, 0), b[way, :rows])
        driven = driven.reshape(length, batch, rows)
        state: Sequence[Tensor] = [start[way] for start in starts]
        ys = []
        for time in range(length)[:: -1 if reverse else 1]:
            new, active = step(cell, driven[time], *state), (time < ends)[:, None]
            if active.all():
                state = new
                ys.append(new[0])
            else:
                state = [choose(active, *pair) for pair in zip(new, state, strict=True)]
                ys.append(choose(active, new[0], 0))
        outputs.append(stacked(ys[:: -1 if reverse else 1], 0) if ys else driven[..., :hidden])
        finals.append([choose(ends[:, None] > 0, value, 0) for value in state])
    y = stacked(outputs, 1)
    states = (stacked(values, 0).transpose(*swap) for values in zip(*finals, strict=True))
    return y.transpose(2, 0, 1, 3) if layout else y, *states


@operator("RNN", Trait.PRODUCT | Trait.RECURRENT, attributes_of=_unrolled)
def rnn(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Array | None = None,
    h: Tensor | None = None,
    **shared: Any,
) -> tuple[Tensor, ...]:
    """h = f(X + H), where X is dot(x, W) with the bias Wb, and H is dot(h, R) with the bias Rb.
    `clip` bounds each gate's argument. Activations use their operators' recipes. Y is +0 beyond a
    sample's length, and so is the last state of a sample of length 0."""

    def step(cell: _Cell, driven: Tensor, h: Tensor) -> list[Tensor]:
        return [cell.gate(0, driven + matmul(h, cell.weights, cell.bias))]

    return _unrolled(step, 1, ["Tanh"], (x, w, r, b, lengths), [h], **shared)


@operator("GRU", Trait.PRODUCT | Trait.RECURRENT, attributes_of=_unrolled)
def gru(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Array | None = None,
    h: Tensor | None = None,
    *,
    linear_before_reset: int = 0,
    **shared: Any,
) -> tuple[Tensor, ...]:
    """With X and H as in RNN: z and r are f(X + H). n = g(X + r * H) with `linear_before_reset`,
    and otherwise g(X + H) with H taken of r * h. h = (1 - z) * n + z * h."""

    def step(cell: _Cell, driven: Tensor, h: Tensor) -> list[Tensor]:
        size = h.shape[1]

        def recurrent(state: Tensor, part: slice) -> Tensor:
            return matmul(state, cell.weights[:, part], cell.bias[part])

        gates, last = slice(2 * size), slice(2 * size, None)
        both = cell.gate(0, driven[:, gates] + recurrent(h, gates))
        update, reset = both[:, :size], both[:, size:]
        past = reset * recurrent(h, last) if linear_before_reset else recurrent(reset * h, last)
        return [(h.constant(1) - update) * cell.gate(1, driven[:, last] + past) + update * h]

    return _unrolled(step, 3, ["Sigmoid", "Tanh"], (x, w, r, b, lengths), [h], **shared)


@operator("LSTM", Trait.PRODUCT | Trait.RECURRENT, attributes_of=_unrolled)
def lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Array | None = None,
    h: Tensor | None = None,
    c: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    input_forget: int = 0,
    **shared: Any,
) -> tuple[Tensor, ...]:
    """With X and H as in RNN: each gate is f(X + H + P * c), without the last term if there is no
    P. c = forget * c + input * g(X + H), and the result is output * h(c). With `input_forget`,
    forget is 1 - input. `clip` leaves the argument of h alone."""

    def step(cell: _Cell, driven: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
        size, total = h.shape[1], driven + matmul(h, cell.weights, cell.bias)
        # Without peepholes no gate waits for c, so one call serves all three.
        gates = total if cell.peepholes else cell.gate(0, total[:, : 3 * size])

        def gate(index: int, seen: Tensor) -> Tensor:
            part = slice(index * size, (index + 1) * size)
            if cell.peepholes is None:
                return gates[:, part]
            return cell.gate(0, total[:, part] + cell.peepholes[part] * seen)

        entering = gate(0, c)
        staying = c.constant(1) - entering if input_forget else gate(2, c)
        c = staying * c + entering * cell.gate(1, total[:, 3 * size :])
        return [gate(1, c) * cell.functions[2](c), c]

    defaults = ["Sigmoid", "Tanh", "Tanh"]
    return _unrolled(step, 4, defaults, (x, w, r, b, lengths), [h, c], peepholes, **shared)
