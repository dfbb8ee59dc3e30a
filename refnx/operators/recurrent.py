"""RNN, GRU and LSTM."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from softfloat.products import matmul
from softfloat.protocol import Array, Tensor
from softfloat.views import contiguous

from ..errors import RefnxError, one_of
from ..graph.limits import require_size
from .checks import checked_lengths, require_shape
from .elements import choose, clipped, filled, stacked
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
        found = {key: next(values[key], None) for key in _ACTIVATIONS[name]}
        chosen = {key: x for key, x in found.items() if x is not None}
        if name == "ScaledTanh" and len(chosen) < 2:
            raise RefnxError("ScaledTanh needs an alpha and a beta")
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
_CellStep = Callable[..., Sequence[Tensor]]


def recurrence(
    step: _CellStep,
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
    require_shape("X", x, "length", "batch", "features")
    require_shape("R", r, "directions", "gates", "hidden")
    x = x.transpose(1, 0, 2) if layout else x
    (length, batch, width), directions, hidden = x.shape, len(backward), hidden_size or r.shape[2]
    rows, swap = gates * hidden, (1, 0, 2) if layout else (0, 1, 2)
    require_shape("W", w, directions, rows, width)
    require_shape("R", r, directions, rows, hidden)
    require_shape("B", b, directions, 2 * rows)
    require_shape("P", peepholes, directions, 3 * hidden)
    require_size((length, batch, rows))
    shape = [(directions, batch, hidden)[axis] for axis in swap]
    for start in initial:
        require_shape("a state", start, *shape)
    b = b or filled(x, 0, (directions, 2 * rows))
    starts = [(start or filled(x, 0, shape)).transpose(*swap) for start in initial]
    ends = np.full(batch, length) if lengths is None else checked_lengths(lengths, batch, length)
    alpha, beta = iter(activation_alpha or ()), iter(activation_beta or ())
    functions = list(_activations(activations or defaults * directions, alpha=alpha, beta=beta))
    if len(functions) < directions * len(defaults):
        raise RefnxError(f"it needs {directions * len(defaults)} activations")

    tokens, outputs, finals = x.reshape(length * batch, width), [], []
    for index, reverse in enumerate(backward):
        own = functions[index * len(defaults) :]
        weights = r[index].transpose(1, 0)
        # Every step reads them, and a product reads contiguous columns faster.
        weights = weights.move(contiguous) if length > 16 else weights
        cell = _Cell(weights, b[index, rows:], peepholes and peepholes[index], own, clip)
        projected = matmul(tokens, w[index].transpose(1, 0), b[index, :rows])
        projected = projected.reshape(length, batch, rows)
        state: Sequence[Tensor] = [start[index] for start in starts]
        ys = []
        for time in range(length)[:: -1 if reverse else 1]:
            new, active = step(cell, projected[time], *state), (time < ends)[:, None]
            if active.all():
                state = new
                ys.append(new[0])
            else:
                state = [choose(active, *pair) for pair in zip(new, state, strict=True)]
                ys.append(choose(active, new[0], 0))
        outputs.append(stacked(ys[:: -1 if reverse else 1], 0) if ys else projected[..., :hidden])
        finals.append([choose(ends[:, None] > 0, value, 0) for value in state])
    y = stacked(outputs, 1)
    states = (stacked(values, 0).transpose(*swap) for values in zip(*finals, strict=True))
    return y.transpose(2, 0, 1, 3) if layout else y, *states


@operator("RNN", Trait.PRODUCT | Trait.RECURRENT, attributes_of=recurrence)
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

    def step(cell: _Cell, projected: Tensor, h: Tensor) -> list[Tensor]:
        return [cell.gate(0, projected + matmul(h, cell.weights, cell.bias))]

    return recurrence(step, 1, ["Tanh"], (x, w, r, b, lengths), [h], **shared)


@operator("GRU", Trait.PRODUCT | Trait.RECURRENT, attributes_of=recurrence)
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

    def step(cell: _Cell, projected: Tensor, h: Tensor) -> list[Tensor]:
        size = h.shape[1]

        def recurrent(state: Tensor, part: slice) -> Tensor:
            return matmul(state, cell.weights[:, part], cell.bias[part])

        gates, last = slice(2 * size), slice(2 * size, None)
        both = cell.gate(0, projected[:, gates] + recurrent(h, gates))
        update, reset = both[:, :size], both[:, size:]
        past = reset * recurrent(h, last) if linear_before_reset else recurrent(reset * h, last)
        return [(h.constant(1) - update) * cell.gate(1, projected[:, last] + past) + update * h]

    return recurrence(step, 3, ["Sigmoid", "Tanh"], (x, w, r, b, lengths), [h], **shared)


@operator("LSTM", Trait.PRODUCT | Trait.RECURRENT, attributes_of=recurrence)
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
    step = partial(lstm_step, input_forget=input_forget)
    defaults = ["Sigmoid", "Tanh", "Tanh"]
    return recurrence(step, 4, defaults, (x, w, r, b, lengths), [h, c], peepholes, **shared)


def lstm_step(
    cell: _Cell, projected: Tensor, h: Tensor, c: Tensor, *, input_forget: int
) -> list[Tensor]:
    size, total = h.shape[1], projected + matmul(h, cell.weights, cell.bias)
    # Without peepholes no gate waits for c, so one call serves all three.
    gates = total if cell.peepholes else cell.gate(0, total[:, : 3 * size])

    def gate(index: int, cell_state: Tensor) -> Tensor:
        part = slice(index * size, (index + 1) * size)
        if cell.peepholes is None:
            return gates[:, part]
        return cell.gate(0, total[:, part] + cell.peepholes[part] * cell_state)

    input_gate = gate(0, c)
    forget_gate = c.constant(1) - input_gate if input_forget else gate(2, c)
    c = forget_gate * c + input_gate * cell.gate(1, total[:, 3 * size :])
    return [gate(1, c) * cell.functions[2](c), c]
