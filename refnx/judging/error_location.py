"""Where in a tensor the wrong elements lie."""

from dataclasses import dataclass

import numpy as np

from softfloat.protocol import Array

_TILES = (128, 64, 32, 16, 8, 6, 4, 2)
# A pattern counts if wrong elements placed at random would fit it this rarely. The first one
# is free, since the pattern was chosen to fit it.
_CHANCE = 0.01


@dataclass(frozen=True)
class Cluster:
    # "border", "tile-remainder", "channel", or None.
    cause: str | None
    text: str


def locate(wrong: Array) -> Cluster:
    """The smallest simple region that holds every wrong element. Images are [N, C, H, W]."""
    count = int(wrong.sum())
    regions = [*_borders(wrong), *(r for axis in range(wrong.ndim) for r in _slices(wrong, axis))]
    share, cluster = min(regions, key=lambda region: region[0], default=(1.0, None))
    if cluster and min(share, 1) ** (count - 1) >= _CHANCE:
        share, cluster = 1.0, None
    block_share, block = _block(wrong) if count else (1.0, "")
    if block and block_share < share / 2 + (not cluster):
        return Cluster(cluster.cause if cluster else None, block)
    if cluster:
        return cluster
    return Cluster(None, "everywhere" if count > wrong.size / 2 else "in no clear pattern")


def _block(wrong: Array) -> tuple[float, str]:
    """The box around the wrong elements, along the axes where chance does not explain it."""
    count, spans, share = int(wrong.sum()), {}, 1.0
    for axis, size in enumerate(wrong.shape):
        hit = np.flatnonzero(wrong.any(tuple(a for a in range(wrong.ndim) if a != axis)))
        start, stop = int(hit[0]), int(hit[-1]) + 1
        # Both ends were chosen to fit. A box that takes nearly a whole axis says nothing.
        if (part := (stop - start) / size) <= 0.9 and part ** max(count - 2, 0) < _CHANCE:
            spans[axis], share = (start, stop), share * part
    if len(spans) == 1:
        ((axis, (start, stop)),) = spans.items()
        things = {wrong.ndim - 2: "rows", wrong.ndim - 1: "columns"}.get(axis, "indices")
        if stop == wrong.shape[axis]:
            return share, f"in the last {stop - start} {things} (axis {axis}), from {start}"
        return share, f"in {things} {start} to {stop - 1} (axis {axis})"
    slices = [
        ":" if axis not in spans else "{}:{}".format(*spans[axis]) for axis in range(wrong.ndim)
    ]
    return share, f"in the block [{', '.join(slices)}]" if spans else ""


def _borders(wrong: Array) -> list[tuple[float, Cluster]]:
    if wrong.ndim != 4 or not wrong.any():
        return []
    height, width = wrong.shape[2:]
    rows, columns = np.nonzero(wrong.any((0, 1)))
    insets = {
        "top": rows,
        "bottom": height - 1 - rows,
        "left": columns,
        "right": width - 1 - columns,
    }
    found = []
    for depth in (1, 2, 3):
        near = {side: inset < depth for side, inset in insets.items()}
        sides = list(near)
        if not np.any(list(near.values()), axis=0).all():
            continue
        for side in sorted(near, key=lambda side: near[side].sum()):
            rest = [near[other] for other in sides if other != side]
            if rest and np.any(rest, axis=0).all():
                sides.remove(side)
        inner_rows = max(height - depth * len({"top", "bottom"} & set(sides)), 0)
        inner_columns = max(width - depth * len({"left", "right"} & set(sides)), 0)
        cluster = Cluster("border", f"on the border ({', '.join(sides)})")
        found.append((1 - inner_rows * inner_columns / (height * width), cluster))
    return found


def _slices(wrong: Array, axis: int) -> list[tuple[float, Cluster]]:
    size = wrong.shape[axis]
    hit = np.flatnonzero(wrong.any(tuple(a for a in range(wrong.ndim) if a != axis)))
    if not hit.size:
        return []
    # A hair over the share of a border, so that one row at the edge of an image is called that.
    share = (hit.size + 0.01) / size
    if hit[-1] == size - 1 and hit.size == size - hit[0]:
        for tile in _TILES:
            if hit[0] and hit[0] % tile == 0 and hit.size < tile:
                text = f"in the last tile of axis {axis}: from {hit[0]}, a multiple of {tile}"
                return [(share, Cluster("tile-remainder", text))]
    if hit.size > 3:
        return []
    channel = axis == (1 if wrong.ndim == 4 else wrong.ndim - 1)
    places = ", ".join(map(str, hit))
    text = f"in channel {places} (axis {axis})" if channel else f"at index {places} of axis {axis}"
    return [(share, Cluster("channel" if channel else None, text))]
