"""The tensors that split a region in two, if a run shows them."""

from collections import Counter
from collections.abc import Collection, Sequence
from itertools import accumulate

from ..execution.executor import Step
from ..operators.traits import Trait


class Cuts:
    """Cut `k` lies after `steps[k]`, and is the tensors that are made by then and read later.

    Steps that only make constants and shapes are left out, until no others remain to be split.
    """

    def __init__(
        self, steps: Sequence[Step], varying: Collection[str], tensors: Collection[str]
    ) -> None:
        working = [step for step in steps if any(name in varying for name in step.node.outputs)]
        self.steps = working if len(working) > 1 else [step for step in steps if any(step.inputs)]
        made = {name: k for k, step in enumerate(self.steps) for name in step.node.outputs}
        self._spans = {
            name: range(made[name], k)
            for k, step in enumerate(self.steps)
            for name in step.inputs
            if name in made and name in tensors
        }
        changes = Counter(span.start for span in self._spans.values())
        changes.subtract(span.stop for span in self._spans.values())
        self._widths = list(accumulate(changes[k] for k in range(len(self.steps) - 1)))
        # A cut that only sequences cross has nothing to show.
        self.places = [k for k, width in enumerate(self._widths) if width]

    def tensors(self, place: int) -> list[str]:
        return [name for name, span in self._spans.items() if place in span]

    def dividing(self, parts: int) -> list[int]:
        """Cuts that make about equal parts. Narrow ones go first, then those before a product,
        where a fused kernel is least likely to be split."""
        count, found = len(self.places), set()
        for part in range(1, parts) if count else ():
            middle, slack = count * part // parts, count // (4 * parts)
            near = sorted(range(middle - slack, middle + slack + 1), key=lambda i: abs(i - middle))
            found.add(min((self.places[i] for i in near), key=self._cost))
        return sorted(found)

    def _cost(self, place: int) -> tuple[int, bool]:
        return self._widths[place], Trait.PRODUCT not in self.steps[place + 1].traits
