"""Which of ONNX Runtime's providers ran each node.

Its record of assignments will not do alone: that of 1.24 omits the f16 nodes that fall back to the
CPU, and all of a plugin's. The profile of a run names the provider of every kernel that ran.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from .adapters import PROVIDERS
from .runtime_messages import runtime_errors

# 1.24 does not escape nodes' names, so its profile may not be JSON.
_EVENT = re.compile(r'"name" ?: ?"(.*)_kernel_time", ?"args" ?: ?(.*)', re.DOTALL)
_FIELD = re.compile(r'"(provider|op_name|node_index)" ?: ?"([^"]*)"')


class Placed(NamedTuple):
    provider: str
    op: str
    name: str


def recorded(session: Any) -> Counter[Placed]:
    with runtime_errors():
        parts: list[Any] = getattr(session, "get_provider_graph_assignment_info", list)()
        return Counter(
            Placed(part.ep_name, node.op_type, node.name)
            for part in parts
            for node in part.get_nodes()
        )


def profiled(profile: Path) -> Counter[Placed]:
    """Without the copies and casts that the runtime adds between providers."""
    kernels = dict.fromkeys(_kernels(profile.read_text("utf-8", "replace")))
    return Counter(
        node
        for node, _ in kernels
        if not (node.op.startswith("Memcpy") or node.name.startswith("InsertedPrecisionFreeCast"))
    )


def joined(record: Counter[Placed], profile: Counter[Placed]) -> list[Placed]:
    """The record counts the nodes of a device's fused kernels, and those of untaken branches."""
    devices = {node.provider for node in record} - {PROVIDERS["cpu"]}
    both = (record | profile).elements()
    return [node for node in both if node in record or node.provider not in devices]


def _kernels(text: str) -> Iterator[tuple[Placed, str]]:
    """Each with its node's index, as often as it ran."""
    for event in re.split(r'\n\{"cat" ?: ?', text):
        if event.startswith('"Node"') and (found := _EVENT.search(event)):
            fields = dict(_FIELD.findall(found[2]))
            op, index = fields.get("op_name", ""), fields.get("node_index", "")
            name = "" if found[1] == f"{op}_{index}" else found[1]
            with suppress(ValueError):
                name = json.loads(f'"{name}"')
            # A node that names no provider is not known to be on the device.
            yield Placed(fields.get("provider", PROVIDERS["cpu"]), op, name), index
