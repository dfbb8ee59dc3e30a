"""A run's greedy tokens beside those of the reference, which keeps a cache of its own."""

from dataclasses import asdict, dataclass, replace

import numpy as np

from softfloat.protocol import Array

from ..errors import RefnxError, listed
from ..graph.values import to_array, to_value
from ..inputs.decoding import LOGITS, Decoding, greedy
from ..reports.content import Content, Section, Table
from .graph_audit import GraphAudit


@dataclass(frozen=True)
class _Step:
    """Of the first row of the batch whose token differs, or else of the first."""

    token: int
    reference_token: int
    # How much larger the reference's logit is for its own token than for the run's.
    margin: float
    # KL(reference ‖ run) in nats, for the row in which it is largest.
    kl_divergence: float


class TokenComparison:
    """The reference is fed the run's tokens, so steps compare after the first difference too."""

    def __init__(self, decoding: Decoding) -> None:
        self._decoding, self._steps = decoding, list[_Step]()
        self._caches: dict[str, Array] = {}

    def add(self, audit: GraphAudit) -> None:
        decoding, names = self._decoding, sorted(self._decoding.needed)
        if lacking := [name for name in names if name not in audit.dump.tensors]:
            raise RefnxError(f"to follow the tokens, the dump must hold {listed(lacking, 4)}")
        for name in names:
            decoding.see(name, audit.read(name))
        feeds = {n: to_value(audit.engine, x) for n, x in {**audit.feeds, **self._caches}.items()}
        own = dict(
            zip(names, map(to_array, audit.plan.run(audit.engine, feeds, names)), strict=True)
        )
        self._caches = {past: own[present] for past, present in decoding.caches.items()}
        expected, actual = own[LOGITS], audit.read(LOGITS)
        if expected.shape != actual.shape:
            shapes = f"{list(actual.shape)}, where the model gives {list(expected.shape)}"
            raise RefnxError(f"the run's {LOGITS!r} have shape {shapes}")
        theirs, ours = greedy(actual), greedy(expected)
        row = int((theirs != ours).argmax())
        p, q = (_log_softmax(x[:, -1]) for x in (expected, actual))
        divergence = np.where(np.isneginf(p), 0, np.exp(p) * (p - q)).sum(-1).max().clip(0)
        margin = p[row, ours[row]] - p[row, theirs[row]]
        self._steps.append(
            _Step(int(theirs[row]), int(ours[row]), float(margin), float(divergence))
        )

    def added_to(self, content: Content) -> Content:
        steps, spelled = self._steps, self._decoding.spelled
        first = next((i for i, s in enumerate(steps) if s.token != s.reference_token), None)
        worst = int(np.argmax([step.kl_divergence for step in steps]))
        effect = "Each token is the one that the reference chooses."
        if first is not None:
            step = steps[first]
            effect = (
                f"The tokens part at step {first}: the run chose {spelled(step.token)} and the "
                f"reference {spelled(step.reference_token)}, by {step.margin:.2g} in its logits."
            )
        lines = [f"KL divergence up to {steps[worst].kl_divergence:.2g} nats, at step {worst}"]
        rows = [
            (str(i), spelled(s.token), spelled(s.reference_token), s.kl_divergence)
            for i, s in enumerate(steps)
        ]
        table = Table("The token of each step", ["step", "run", "reference", "KL divergence"], rows)
        data = {"decoding": {"first_difference": first, "steps": list(map(asdict, steps))}}
        section = Section("tokens", lines, data, effect, table=table)
        # The caches' errors matter only through the logits of later steps.
        outputs = [x for x in content.outputs if x.name not in self._decoding.caches.values()]
        return replace(content, outputs=outputs, sections=[section, *content.sections])


def _log_softmax(logits: Array) -> Array:
    shifted = logits.astype(np.float64) - logits.astype(np.float64).max(-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(-1, keepdims=True)))
