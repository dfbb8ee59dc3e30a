"""Choosing a convolution's algorithm from its shape alone, so that threads change no result."""

from __future__ import annotations

from collections.abc import Sequence

from ..bounds.assumptions import WINOGRAD_TILES

ALGORITHMS = ("auto", "direct", *WINOGRAD_TILES)

# Costs in multiply-adds: of reading a weight from main memory, and of transforming one element.
_WEIGHT_COST = 28
_TRANSFORM_COST = 40


def winograd_tile(
    algorithm: str, batch: int, outputs: Sequence[int], channels: int, filters: int
) -> int:
    """m of F(m, 3), or 0 for direct, for a convolution that Winograd could do."""
    if algorithm != "auto":
        return WINOGRAD_TILES.get(algorithm, 0)

    def cost(tile: int) -> float:
        side = tile or 1
        places = batch * -(-outputs[0] // side) * -(-outputs[1] // side)
        elements = (tile + 2) ** 2 if tile else 9
        transforms = _TRANSFORM_COST * places * (max(channels, 16) + max(filters, 16)) * bool(tile)
        # Weights are fetched while the multiply-adds go on.
        return elements * (channels * filters * max(places, _WEIGHT_COST) + transforms)

    return min((0, *WINOGRAD_TILES.values()), key=cost)
