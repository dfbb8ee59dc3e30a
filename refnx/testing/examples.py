"""How the arguments of each named operator are drawn."""

from collections.abc import Callable
from dataclasses import dataclass, field
from math import inf, isqrt, prod
from typing import Any, NamedTuple

import numpy as np

from softfloat.protocol import Array

from .limits import SizePicker, Sizes
from .values import MASKS, ValueSource

# About how many elements the largest array of a random example may have.
MAX_ELEMENTS = 20_000
# The bound of a result costs about as much as reading this many factors of a product.
FACTORS_PER_RESULT = 8
# The cost past which a planned example is left out. It takes about 5 s and 1 GB.
MAX_COST = 2_500_000


@dataclass(frozen=True)
class Call:
    """A kernel's arguments: it is called as kernel(*args, **kwargs).

    Args:
        args, kwargs: NumPy arrays and settings.
        kind: The kind of its values, if they were drawn.
        sizes: Its sizes and settings, if they were drawn, by the names that limit them.
    """

    args: tuple[Any, ...]
    kwargs: dict[str, Any] = field(default_factory=dict)
    kind: str = ""
    sizes: Sizes = field(default_factory=dict)

    def __repr__(self) -> str:
        shown = [*map(brief, self.args), *(f"{name}={brief(x)}" for name, x in self.kwargs.items())]
        return f"<{self.kind or 'given'} values: {', '.join(shown)}>"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """Hypothesis would print every element."""
        printer.text(repr(self))


class Example(NamedTuple):
    """One whose sizes are chosen, and whose values are not yet."""

    # About how many results need a bound. It is a function, since a graph must run to know.
    cost: Callable[[], float]
    fill: Callable[[ValueSource], Call]


def brief(value: Any) -> str:
    return f"{value.dtype}{list(value.shape)}" if isinstance(value, np.ndarray) else repr(value)


def optional_settings(pick: SizePicker, *names: str) -> dict[str, Any]:
    """Those of the settings that the gate asks for."""
    return {name: pick.setting(name) for name in names if name in pick}


def _image(pick: SizePicker, least: int, room: float) -> tuple[int, int, int]:
    """(batch, height, width)."""
    width = pick.size("width", room / max(least, 1), lambda n: n >= least)
    height = pick.size("height", room / width, lambda n: n >= least)
    return pick.size("batch", room / (width * height)), height, width


def conv2d(pick: SizePicker, kind: str) -> Example:
    extras = optional_settings(pick, "dilation", "groups")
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
    biased = pick.setting("bias")

    def fill(values: ValueSource) -> Call:
        x = values.data(batch, inputs, height, width)
        weight = values.weight(outputs, inputs // groups, kernel, kernel)
        return Call((x, weight, values.bias(outputs) if biased else None, stride, padding), extras)

    factors = inputs * kernel**2 * (places + outputs / groups)
    return Example(lambda: places * outputs + factors / FACTORS_PER_RESULT, fill)


def pool2d(pick: SizePicker, kind: str) -> Example:
    extras = optional_settings(pick, "count_include_pad")
    kernel, stride = pick.setting("kernel_size"), pick.setting("stride")
    padding = pick.setting("padding", lambda n: 2 * n <= kernel)
    batch, height, width = _image(pick, kernel - 2 * padding, MAX_ELEMENTS / 24)
    channels = pick.size("channels", 2 * MAX_ELEMENTS / (batch * height * width * kernel**2))
    shape = (batch, channels, height, width)
    return Example(
        lambda: prod(shape) * (1 + (kernel / stride) ** 2 / FACTORS_PER_RESULT),
        lambda values: Call((values.data(*shape), kernel, stride, padding), extras),
    )


def _grouped_image(pick: SizePicker, room: float, most: int) -> tuple[int, tuple[int, ...]]:
    groups = pick.setting("groups")
    batch, height, width = _image(pick, 1, room / max(groups, 8))
    room = min(room / (batch * height * width), most)
    return groups, (batch, pick.size("channels", room, lambda n: n % groups == 0), height, width)


def group_norm(pick: SizePicker, kind: str) -> Example:
    (groups, shape), eps = _grouped_image(pick, MAX_ELEMENTS / 2, 1000), pick.setting("eps")

    def fill(values: ValueSource) -> Call:
        gamma, beta = values.scale(shape[1]), values.bias(shape[1])
        return Call((values.data(*shape), groups, gamma, beta, eps))

    return Example(lambda: prod(shape), fill)


def resblock(pick: SizePicker, kind: str) -> Example:
    (groups, shape), eps = _grouped_image(pick, MAX_ELEMENTS / 10, 36), pick.setting("eps")
    channels = shape[1]

    def fill(values: ValueSource) -> Call:
        arrays = [values.data(*shape)]
        for _ in range(2):
            arrays += [values.scale(channels), values.bias(channels)]
            arrays += [values.weight(channels, channels, 3, 3), values.bias(channels)]
        return Call(tuple(arrays), {"groups": groups, "eps": eps})

    return Example(lambda: 4 * prod(shape) + 18 * channels**2 / FACTORS_PER_RESULT, fill)


def _rows(pick: SizePicker) -> tuple[int, int]:
    length = pick.size("length", MAX_ELEMENTS)
    return pick.size("rows", MAX_ELEMENTS / 3 / length), length


def layer_norm(pick: SizePicker, kind: str) -> Example:
    (rows, length), eps = _rows(pick), pick.setting("eps")

    def fill(values: ValueSource) -> Call:
        gamma, beta = values.scale(length), values.bias(length)
        return Call((values.data(rows, length), gamma, beta, eps))

    return Example(lambda: rows * length, fill)


def rms_norm(pick: SizePicker, kind: str) -> Example:
    (rows, length), eps = _rows(pick), pick.setting("eps")
    return Example(
        lambda: 2 * rows * length,
        lambda values: Call((values.data(rows, length), values.scale(length), eps)),
    )


def swiglu(pick: SizePicker, kind: str) -> Example:
    shape = _rows(pick)
    return Example(
        lambda: 2 * prod(shape), lambda values: Call((values.data(*shape), values.scale(*shape)))
    )


def cross_entropy(pick: SizePicker, kind: str) -> Example:
    extras = optional_settings(pick, "ignore_index", "reduction")
    ignored, mean = extras.get("ignore_index"), extras.get("reduction") == "mean"
    # The mean of no losses is 0 / 0, so some label must count.
    classes = pick.size("classes", MAX_ELEMENTS, lambda n: not (mean and n == 1 and ignored == 0))
    rows = pick.size("rows", MAX_ELEMENTS / 3 / classes)

    def fill(values: ValueSource) -> Call:
        logits = values.data(rows, classes)
        if kind in MASKS:
            mask = values.mask(rows, classes)
            # Each row keeps a class that can be its label.
            others = np.flatnonzero(np.arange(classes) != ignored)
            mask[np.isinf(mask[:, others]).all(-1), others[-1] if others.size else 0] = 0
            logits = logits + mask
        return Call((logits, values.labels(logits, ignored, some_count=mean)), extras)

    return Example(lambda: rows * classes, fill)


def rope(pick: SizePicker, kind: str) -> Example:
    extras = optional_settings(pick, "interleaved")
    size = pick.size("head_size", 256, lambda n: n % 2 == 0)
    length = pick.size("length", MAX_ELEMENTS / 4 / size)
    heads = pick.size("heads", MAX_ELEMENTS / 2 / (length * size))
    shape = (pick.size("batch", MAX_ELEMENTS / 2 / (heads * length * size)), heads, length, size)
    return Example(
        lambda: prod(shape),
        lambda values: Call((values.data(*shape), *values.rotations(length, size // 2)), extras),
    )


def elementwise(pick: SizePicker, kind: str) -> Example:
    shape = _rows(pick)
    return Example(lambda: prod(shape), lambda values: Call((values.data(*shape),)))


def softmax(pick: SizePicker, kind: str) -> Example:
    shape = _rows(pick)

    def fill(values: ValueSource) -> Call:
        x = values.data(*shape)
        return Call((x + values.mask(*shape) if kind in MASKS else x,))

    return Example(lambda: prod(shape), fill)


def matmul(pick: SizePicker, kind: str) -> Example:
    k = pick.size("k", MAX_ELEMENTS)
    n = pick.size("n", 4 * MAX_ELEMENTS / k)
    m = pick.size("m", min(4 * MAX_ELEMENTS / k, MAX_ELEMENTS / n))
    return Example(
        lambda: m * n + (m + n) * k / FACTORS_PER_RESULT,
        lambda values: Call((values.data(m, k), np.ascontiguousarray(values.weight(n, k).T))),
    )


class _Band(NamedTuple):
    """The keys that `causal` and `window` leave to each query."""

    # How many positions before and after its own a query sees.
    before: float
    after: float
    bottom_right: bool

    @staticmethod
    def of(settings: Sizes) -> "_Band":
        reach = settings.get("window", inf) - 1
        bottom_right = settings.get("align") == "bottom-right"
        return _Band(reach, 0 if settings.get("causal") else reach, bottom_right)

    @property
    def spare_queries(self) -> float:
        """How many more queries than keys there can be before one of them sees no key."""
        return self.after if self.bottom_right else self.before

    def opened(self, mask: Array) -> Array:
        """The mask, with the nearest key shown to each query that would see none in the band."""
        queries, keys = mask.shape
        positions = np.arange(queries) + (keys - queries) * self.bottom_right
        ahead = np.arange(keys) - positions[:, None]
        seen = (mask == 0) & (-self.before <= ahead) & (ahead <= self.after)
        rows, mask = np.flatnonzero(~seen.any(-1)), mask.copy()
        mask[rows, positions[rows].clip(0, keys - 1)] = 0
        return mask


def _queries_and_keys(pick: SizePicker, scores: int, spare_queries: float) -> tuple[int, int]:
    if spare_queries == inf:
        keys = pick.size("keys", 600)
        return pick.size("queries", scores / keys), keys
    queries = pick.size("queries", isqrt(scores))
    room = min(scores / queries, 600)
    return queries, pick.size("keys", room, lambda n: queries - n <= spare_queries)


def attention(pick: SizePicker, kind: str) -> Example:
    extras = optional_settings(pick, "causal", "window", "align", "kv_heads")
    band, shared = _Band.of(extras), extras.get("kv_heads", 1)
    # A kernel may leave a query without keys undefined, so only this kind has any.
    empty = kind == "empty-rows"
    size, scores = pick.size("head_size", 128), max(MAX_ELEMENTS // 4 // shared, 1)
    queries, keys = _queries_and_keys(pick, scores, inf if empty else band.spare_queries)
    room = min(MAX_ELEMENTS / 4 / (queries * keys), MAX_ELEMENTS / (size * max(queries, keys)))
    # However large the rest, there is room for heads that share their keys.
    least_room = 2 * shared if "kv_heads" in extras else 0
    heads = pick.size("heads", max(room, least_room), lambda n: n % shared == 0)
    batch = pick.size("batch", room / heads)
    masked = "mask" in pick and pick.setting("mask", lambda on: on or kind not in MASKS)

    def fill(values: ValueSource) -> Call:
        q = values.data(batch, heads, queries, size)
        k, v = (values.scale(batch, extras.get("kv_heads", heads), keys, size) for _ in "kv")
        if not masked:
            return Call((q, k, v), extras)
        mask = values.mask(queries, keys)
        return Call((q, k, v), {"mask": mask if empty else band.opened(mask), **extras})

    each_head = queries * (keys + size) + 2 * keys * size / FACTORS_PER_RESULT
    return Example(lambda: batch * heads * each_head, fill)
