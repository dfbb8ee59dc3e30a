"""Choosing a convolution's algorithm from its shape alone, so that threads change no result."""

from collections.abc import Sequence

# The kernels that the C library has, each with its m of F(m, 3).
_TILES = {"direct": 0, "winograd2": 2, "winograd4": 4, "winograd6": 6}
ALGORITHMS = ("auto", *_TILES)

# Costs in multiply-adds: of reading a weight from main memory, and of transforming one element.
_WEIGHT_COST = 20
_TRANSFORM_COST = 40
# F(6, 3) is passed over where its weights exceed this and would dominate the layer's memory.
_MOST_FLOATS = 8 << 20


def winograd_tile(
    algorithm: str, batch: int, outputs: Sequence[int], channels: int, filters: int
) -> int:
    """m of F(m, 3), or 0 for direct, for a convolution that Winograd could do."""
    if algorithm != "auto":
        return _TILES[algorithm]

    def cost(tile: int) -> float:
        side = tile or 1
        places = batch * -(-outputs[0] // side) * -(-outputs[1] // side)
        elements = (tile + 2) ** 2 if tile else 9
        transforms = _TRANSFORM_COST * places * (max(channels, 16) + max(filters, 16)) * bool(tile)
        # Weights are fetched while the multiply-adds go on.
        return elements * (channels * filters * max(places, _WEIGHT_COST) + transforms)

    # F(6, 3) gains a sixth over F(4, 3), for nearly twice the weights.
    images = batch * outputs[0] * outputs[1] * (channels + filters)
    heavy = 64 * channels * filters > max(_MOST_FLOATS, 2 * images)
    return min((0, 2, 4) if heavy else (0, 2, 4, 6), key=cost)
