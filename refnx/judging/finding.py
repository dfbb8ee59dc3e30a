"""What the ladder says of one region."""

from dataclasses import dataclass, field

from .blind_spot import BlindSpot


@dataclass(frozen=True)
class Finding:
    verdict: str
    detail: str = ""
    causes: tuple[str, ...] = ()
    # How well a model explains the error: "bit-exact", "close", "bounded" or "similar".
    match: str | None = None
    # The relative L2 error that the region adds, and what rounding may add.
    error: float | None = None
    limit: float | None = None
    # Whether a correct replay stood in for bounds.
    weak: bool = False
    blind_spot: BlindSpot = field(default_factory=BlindSpot)
