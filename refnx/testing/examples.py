"""How the arguments of each named operator are drawn."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .limits import SizePicker
from .values import ValueSource

# About how many elements an example's largest array may have.
MAX_ELEMENTS = 20_000


@dataclass(frozen=True)
class Call:
    """A kernel's arguments: it is called as kernel(*args, **kwargs).

    Args:
        args, kwargs: NumPy arrays and settings.
        kind: The kind of its values, if they were drawn.
    """

    args: tuple[Any, ...]
    kwargs: dict[str, Any] = field(default_factory=dict)
    kind: str = ""

    def __repr__(self) -> str:
        shown = [*map(brief, self.args), *(f"{name}={brief(x)}" for name, x in self.kwargs.items())]
        return f"<{self.kind or 'given'} values: {', '.join(shown)}>"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """Hypothesis would print every element."""
        printer.text(repr(self))


def brief(value: Any) -> str:
    return f"{value.dtype}{list(value.shape)}" if isinstance(value, np.ndarray) else repr(value)


def _image(pick: SizePicker, least: int, room: float) -> tuple[int, int, int]:
    """(batch, height, width)."""
    width = pick.size("width", room / max(least, 1), lambda n: n >= least)
    height = pick.size("height", room / width, lambda n: n >= least)
    return pick.size("batch", room / (width * height)), height, width


def conv2d(pick: SizePicker, values: ValueSource) -> Call:
    extras = {name: pick.setting(name) for name in ("dilation", "groups") if name in pick}
    groups, kernel = extras.get("groups", 1), pick.setting("kernel_size")
    span = (kernel - 1) * extras.get("dilation", 1) + 1
    stride, padding = pick.setting("stride"), pick.setting("padding")
    batch, height, width = _image(pick, span - 2 * padding, MAX_ELEMENTS / 24)
    places = batch * (height + 2 * padding) * (width + 2 * padding) / stride**2
    inputs = pick.size(
        "in_channels", 8 * MAX_ELEMENTS / (places * kernel**2), lambda n: n % groups == 0
    )
    room = min(MAX_ELEMENTS / places, 4 * MAX_ELEMENTS / (inputs * kernel**2))
    outputs = pick.size("out_channels", room, lambda n: n % groups == 0)
    x = values.data(batch, inputs, height, width)
    weight = values.weight(outputs, inputs // groups, kernel, kernel)
    bias = values.bias(outputs) if pick.setting("bias") else None
    return Call((x, weight, bias, stride, padding), extras)


def pool2d(pick: SizePicker, values: ValueSource) -> Call:
    extras = {name: pick.setting(name) for name in ["count_include_pad"] if name in pick}
    kernel, stride = pick.setting("kernel_size"), pick.setting("stride")
    padding = pick.setting("padding", lambda n: 2 * n <= kernel)
    batch, height, width = _image(pick, kernel - 2 * padding, MAX_ELEMENTS / 24)
    channels = pick.size("channels", 2 * MAX_ELEMENTS / (batch * height * width * kernel**2))
    return Call((values.data(batch, channels, height, width), kernel, stride, padding), extras)


def _grouped_image(pick: SizePicker, room: float, most: int) -> tuple[int, tuple[int, ...]]:
    groups = pick.setting("groups")
    batch, height, width = _image(pick, 1, room / max(groups, 8))
    room = min(room / (batch * height * width), most)
    return groups, (batch, pick.size("channels", room, lambda n: n % groups == 0), height, width)


def group_norm(pick: SizePicker, values: ValueSource) -> Call:
    groups, shape = _grouped_image(pick, MAX_ELEMENTS / 2, 1000)
    gamma, beta = values.scale(shape[1]), values.bias(shape[1])
    return Call((values.data(*shape), groups, gamma, beta, pick.setting("eps")))


def resblock(pick: SizePicker, values: ValueSource) -> Call:
    groups, shape = _grouped_image(pick, MAX_ELEMENTS / 10, 36)
    arrays, channels = [values.data(*shape)], shape[1]
    for _ in range(2):
        arrays += [values.scale(channels), values.bias(channels)]
        arrays += [values.weight(channels, channels, 3, 3), values.bias(channels)]
    return Call(tuple(arrays), {"groups": groups, "eps": pick.setting("eps")})


def _rows(pick: SizePicker) -> tuple[int, int]:
    length = pick.size("length", MAX_ELEMENTS)
    return pick.size("rows", MAX_ELEMENTS / 3 / length), length


def layer_norm(pick: SizePicker, values: ValueSource) -> Call:
    rows, length = _rows(pick)
    gamma, beta = values.scale(length), values.bias(length)
    return Call((values.data(rows, length), gamma, beta, pick.setting("eps")))


def elementwise(pick: SizePicker, values: ValueSource) -> Call:
    return Call((values.data(*_rows(pick)),))


def softmax(pick: SizePicker, values: ValueSource) -> Call:
    x = values.data(*_rows(pick))
    return Call((x + values.mask(*x.shape) if values.kind == "masked" else x,))


def matmul(pick: SizePicker, values: ValueSource) -> Call:
    k = pick.size("k", MAX_ELEMENTS)
    n = pick.size("n", 4 * MAX_ELEMENTS / k)
    m = pick.size("m", min(4 * MAX_ELEMENTS / k, MAX_ELEMENTS / n))
    return Call((values.data(m, k), np.ascontiguousarray(values.weight(n, k).T)))


def attention(pick: SizePicker, values: ValueSource) -> Call:
    size, keys = pick.size("head_size", 128), pick.size("keys", 600)
    queries = pick.size("queries", MAX_ELEMENTS / 4 / keys)
    room = min(MAX_ELEMENTS / 4 / (queries * keys), MAX_ELEMENTS / (size * max(queries, keys)))
    heads = pick.size("heads", room)
    batch = pick.size("batch", room / heads)
    q = values.data(batch, heads, queries, size)
    k, v = (values.scale(batch, heads, keys, size) for _ in "kv")
    masked = "mask" in pick and pick.setting("mask")
    return Call((q, k, v), {"mask": values.mask(queries, keys)} if masked else {})
