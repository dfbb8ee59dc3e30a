"""Why a repair keeps each of its nodes in f32."""

from collections.abc import Collection

from ..graph.ir import Node
from ..reports.content import name_of
from .diagnosis import Diagnosis
from .profile import Profile
from .range_hazards import MARGIN
from .search import SearchResult


def reasons_kept(
    profile: Profile, diagnosis: Diagnosis, selection: SearchResult, names: Collection[str]
) -> dict[Node, str]:
    """A clause for each node that has one of the `names`. Nodes with one reason share its words."""
    target, largest, kept = profile.type_name, profile.limits.largest, set(names)
    hazards = (*diagnosis.close, *diagnosis.untried, *diagnosis.problems)
    causes = {hazard.node: hazard.cause for hazard in hazards}
    constants = set(profile.constant_nodes.values())
    # Values that are too small stay so through the nodes that only move them.
    small = {hazard.tensor for hazard in hazards if hazard.cause == "underflow"}
    for node in profile.graph.nodes:
        if node in profile.data_movers and small.intersection(node.inputs):
            small.update(node.outputs)

    def reason(node: Node) -> str:
        if node in constants:
            return "it is a constant that a node in f32 reads"
        if node not in profile.convertible:
            return f"its operator cannot take {target} here"
        if node not in selection.kept:
            return "it only passes values on to a node in f32, which saves a Cast"
        if node not in diagnosis.kept:
            return "its rounding is among the costliest, and the budget has no room for it"
        if causes.get(node) == "overflow":
            return f"its values overflow {target}"
        if profile.peak(node.inputs) > largest:
            return f"it reads values that {target} cannot hold"
        if profile.peak(node.outputs) > largest:
            return f"it makes values that {target} cannot hold"
        if small.intersection([*node.inputs, *node.outputs]):
            return f"it has values that are too small for {target}"
        if profile.peak([*node.inputs, *node.outputs]) > largest / MARGIN:
            return f"its values come within {MARGIN}× of overflow, which other inputs may cause"
        return "it leads to an integer or a comparison that rounding would flip"

    return {node: reason(node) for node in profile.model.graph.nodes if name_of(node) in kept}
