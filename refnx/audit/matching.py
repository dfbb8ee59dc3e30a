"""Which replays explain a run's result, and how well."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from .deviation import Deviation, norm
from .hypotheses import HYPOTHESES, Hypothesis, Replay
from .regions import Region

# From the strongest evidence to the weakest, with how a report words it.
MATCHES = {
    "bit-exact": "matches it bit for bit",
    "close": "accounts for nearly all of the error",
    "bounded": "has bounds that hold it",
    "similar": "has errors of the same size and manner",
}
# Fewer errors have no manner to speak of, unless the tensor has few elements too.
ENOUGH = 16


@dataclass(frozen=True)
class Match:
    replay: Replay
    kind: str
    # Among matches of one kind, less is better.
    misfit: float = 0.0


def matches(
    region: Region, deviation: Deviation, hypotheses: Iterable[Hypothesis] = HYPOTHESES
) -> list[Match]:
    """The best first."""
    found = []
    for hypothesis in hypotheses:
        for replay in hypothesis(region):
            if match := _match(region, deviation, replay):
                # The result is let go, since a large node has many replays.
                found.append(replace(match, replay=replace(replay, result=np.empty(0))))
    return sorted(found, key=lambda match: (list(MATCHES).index(match.kind), match.misfit))


def _match(region: Region, deviation: Deviation, replay: Replay) -> Match | None:
    rest = Deviation(replay.result, region.actual)
    if not rest.count:
        return Match(replay, "bit-exact")
    if (left := _share_left(region, deviation, rest, replay)) < 1 / 8:
        return Match(replay, "close", left)
    if replay.check and (check := replay.check(deviation)) and check.passed:
        return Match(replay, "bounded", left)
    widespread = deviation.count >= min(ENOUGH, deviation.errors.size / 2)
    if replay.sizes and (widespread or replay.verdict == "ok"):
        theirs = Deviation(region.expected, replay.result)
        if theirs.count and deviation.resembles(theirs, *replay.sizes):
            return Match(replay, "similar", abs(np.log(deviation.manner.size / theirs.manner.size)))
    return None


def _share_left(region: Region, before: Deviation, after: Deviation, replay: Replay) -> float:
    """How much of the error a replay leaves, overall or at worst, beyond one last place."""
    assert region.format
    step = 2.0 ** -(replay.stored or region.format).fraction_bits * np.abs(after.values)
    old, new = (np.maximum(np.abs(side.errors) - step, 0) for side in (before, after))
    share = max(norm(new) / norm(old), new.max() / old.max())
    return float(share) if np.isfinite(share) and np.isfinite(old).all() else np.inf
