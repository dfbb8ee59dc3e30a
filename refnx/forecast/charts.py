"""A forecast's charts."""

from collections import defaultdict
from collections.abc import Mapping
from itertools import chain

import numpy as np

from ..judging.metrics import masked
from ..reports.content import Chart
from .profile import Profile


def charts_of(
    profile: Profile, beside_masks: Mapping[int, float | None], budget: float
) -> list[Chart]:
    largest = profile.limits.largest
    return [
        Chart(
            "The largest value of each node in f32, masks apart",
            {"peak": "largest value"},
            limit=(largest, f"{profile.type_name} ends at {largest:.5g}"),
            instead=beside_masks,
        ),
        Chart(
            "The error of each node, once overflows are repaired",
            {"error": "relative L2"},
            limit=(budget, f"the outputs' budget of {budget:g}"),
            instead=dict.fromkeys(beside_masks),
        ),
    ]


def peaks_beside_masks(profile: Profile) -> dict[int, float | None]:
    """For each node that makes or carries a mask, by its index, the largest of its other values."""
    found = defaultdict(list)
    constants = {name: profile.graph.weights[name] for name in profile.constant_nodes}
    for sample in range(len(profile.samples)):
        results = (executed.arrays() for executed in profile.run(profile.plan, sample))
        for arrays in chain([constants], results):
            for name in profile.in_f32(list(arrays)):
                mask, sizes = masked(arrays[name]), np.abs(arrays[name])
                peak = sizes.max(initial=0, where=~mask & np.isfinite(sizes))
                found[name].append((float(peak), bool(mask.any())))
    seen = ([x for name in node.outputs for x in found[name]] for node in profile.model.graph.nodes)
    return {i: max(x)[0] or None for i, x in enumerate(seen) if any(mask for _, mask in x)}
