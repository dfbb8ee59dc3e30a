"""How the arguments of each named operator are drawn."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .limits import Picker
from .values import Values

# About how many elements an example's largest array may have.
ROOM = 20_000


@dataclass(frozen=True)
class Call:
    """A kernel's arguments: it is called as kernel(*args, **kwargs)."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any] = field(default_factory=dict)
    # The kind of its values, if they were drawn.
    kind: str = ""

    def __repr__(self) -> str:
        shown = [*map(brief, self.args), *(f"{name}={brief(x)}" for name, x in self.kwargs.items())]
        return f"<{self.kind or 'given'} values: {', '.join(shown)}>"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """Hypothesis would print every element."""
        printer.text(repr(self))


def brief(value: Any) -> str:
    return f"{value.dtype}{list(value.shape)}" if isinstance(value, np.ndarray) else repr(value)


def _image(pick: Picker, least: int, room: float) -> tuple[int, int, int]:
    """(batch, height, width)."""
    width = pick.size("width", room / max(least, 1), lambda n: n >= least)
    height = pick.size("height", room / width, lambda n: n >= least)
    return pick.size("batch", room / (width * height)), height, width


def conv2d(pick: Picker, values: Values) -> Call:
    extras = {name: pick.setting(name) for name in ("dilation", "groups") if name in pick}
    groups, kernel = extras.get("groups", 1), pick.setting("kernel_size")
    span = (kernel - 1) * extras.get("dilation", 1) + 1
    stride, padding = pick.setting("stride"), pick.setting("padding")
    batch, height, width = _image(pick, span - 2 * padding, ROOM / 24)
    places = batch * (height + 2 * padding) * (width + 2 * padding) / stride**2
    inputs = pick.size("in_channels", 8 * ROOM / (places * kernel**2), lambda n: n % groups == 0)
    room = min(ROOM / places, 4 * ROOM / (inputs * kernel**2))
    outputs = pick.size("out_channels", room, lambda n: n % groups == 0)
    x = values.data(batch, inputs, height, width)
    weight = values.weight(outputs, inputs // groups, kernel, kernel)
    bias = values.bias(outputs) if pick.setting("bias") else None
    return Call((x, weight, bias, stride, padding), extras)


def pool2d(pick: Picker, values: Values) -> Call:
    extras = {name: pick.setting(name) for name in ["count_include_pad"] if name in pick}
    kernel, stride = pick.setting("kernel_size"), pick.setting("stride")
    padding = pick.setting("padding", lambda n: 2 * n <= kernel)
    batch, height, width = _image(pick, kernel - 2 * padding, ROOM / 24)
    channels = pick.size("channels", 2 * ROOM / (batch * height * width * kernel**2))
    return Call((values.data(batch, channels, height, width), kernel, stride, padding), extras)


def _grouped_image(pick: Picker, room: float, most: int) -> tuple[int, tuple[int, ...]]:
    groups = pick.setting("groups")
    batch, height, width = _image(pick, 1, room / max(groups, 8))
    room = min(room / (batch * height * width), most)
    return groups, (batch, pick.size("channels", room, lambda n: n % groups == 0), height, width)


def group_norm(pick: Picker, values: Values) -> Call:
    groups, shape = _grouped_image(pick, ROOM / 2, 1000)
    gamma, beta = values.scale(shape[1]), values.bias(shape[1])
    return Call((values.data(*shape), groups, gamma, beta, pick.setting("eps")))


def resblock(pick: Picker, values: Values) -> Call:
    groups, shape = _grouped_image(pick, ROOM / 10, 36)
    arrays, channels = [values.data(*shape)], shape[1]
    for _ in range(2):
        arrays += [values.scale(channels), values.bias(channels)]
        arrays += [values.weight(channels, channels, 3, 3), values.bias(channels)]
    return Call(tuple(arrays), {"groups": groups, "eps": pick.setting("eps")})


def _rows(pick: Picker) -> tuple[int, int]:
    length = pick.size("length", ROOM)
    return pick.size("rows", ROOM / 3 / length), length


def layer_norm(pick: Picker, values: Values) -> Call:
    rows, length = _rows(pick)
    gamma, beta = values.scale(length), values.bias(length)
    return Call((values.data(rows, length), gamma, beta, pick.setting("eps")))


def elementwise(pick: Picker, values: Values) -> Call:
    return Call((values.data(*_rows(pick)),))


def softmax(pick: Picker, values: Values) -> Call:
    x = values.data(*_rows(pick))
    return Call((x + values.mask(*x.shape) if values.kind == "masked" else x,))


def matmul(pick: Picker, values: Values) -> Call:
    k = pick.size("k", ROOM)
    n = pick.size("n", 4 * ROOM / k)
    m = pick.size("m", min(4 * ROOM / k, ROOM / n))
    return Call((values.data(m, k), np.ascontiguousarray(values.weight(n, k).T)))


def attention(pick: Picker, values: Values) -> Call:
    size, keys = pick.size("head_size", 128), pick.size("keys", 600)
    queries = pick.size("queries", ROOM / 4 / keys)
    room = min(ROOM / 4 / (queries * keys), ROOM / (size * max(queries, keys)))
    heads = pick.size("heads", room)
    batch = pick.size("batch", room / heads)
    q = values.data(batch, heads, queries, size)
    k, v = (values.scale(batch, heads, keys, size) for _ in "kv")
    masked = "mask" in pick and pick.setting("mask")
    return Call((q, k, v), {"mask": values.mask(queries, keys)} if masked else {})
