"""Running many trials in few sessions, and finding the one that a failure belongs to."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from softfloat.protocol import Array

from ..errors import RefnxError
from .cases import Trial, joined
from .device import Device

# Nodes in a session. More would make a failure dearer, since its batch is compiled again.
_BATCH = 32
# How runtimes say that they lack an operator, a type or an opset.
_NO_KERNEL = re.compile(
    "has no kernel|takes none of its nodes|this ONNX Runtime loads up to|No Op registered"
    "|is not a registered function|Type Error: Type 'tensor|Failed to find kernel"
    "|fallback to CPU EP has been explicitly disabled|data type is not supported"
    "|does not support the following ONNX operations|No conversion rule found"
    "|Provider type for .* is not set|is not supported for data type|Unsupported (input|operation)"
)


@dataclass(frozen=True)
class Outcome:
    trial: Trial
    # The outputs for each kind of values. If there are none, `failure` says why.
    outputs: dict[str, dict[str, Array]] = field(default_factory=dict)
    record: dict[str, Any] = field(default_factory=dict)
    widened: bool = False
    failure: str = ""
    # Whether the failure is only that the device has no kernel.
    unsupported: bool = False


def outcomes(device: Device, trials: Iterable[Trial]) -> Iterator[Outcome]:
    """One for each trial, in any order."""
    groups = defaultdict(list)
    for trial in trials:
        if trial.opset:
            groups[trial.type, trial.opset].append(trial)
        else:
            yield Outcome(trial, failure="ONNX does not define it in this type", unsupported=True)
    for group in groups.values():
        for start in range(0, len(group), _BATCH):
            yield from _batch(device, group[start : start + _BATCH])


def _batch(device: Device, trials: Sequence[Trial]) -> Iterator[Outcome]:
    if not trials:
        return
    # A trial with fewer samples than the others repeats its last.
    samples = [list(trial.samples.values()) for trial in trials]
    runs = [
        {name: x for own in samples for name, x in own[min(run, len(own) - 1)].items()}
        for run in range(max(map(len, samples)))
    ]
    try:
        answer = device.run(joined(trials), runs)
    except RefnxError as error:
        yield from _failed(device, trials, str(error))
        return
    elsewhere, widened = (_named(trials, texts) for texts in answer.detours)
    # A runtime may split a node into nameless ones. Only a smaller batch shows whose they are.
    unsure = any(not _named(trials, [text]) for texts in answer.detours for text in texts)
    for trial in elsewhere:
        place = "the reference" if device.spec.name == "fast" else "the CPU"
        yield Outcome(trial, failure=f"it is left to {place}", unsupported=True)
    rest = [trial for trial in trials if trial not in elsewhere]
    if unsure:
        yield from _halves(device, rest)
        return
    for trial in rest:
        names = [port.name for port in trial.model.graph.outputs]
        outputs = {
            kind: {name: run[name] for name in names if name in run}
            for kind, run in zip(trial.samples, answer.outputs, strict=False)
        }
        yield Outcome(trial, outputs, answer.record, trial in widened)


def _failed(device: Device, trials: Sequence[Trial], message: str) -> Iterator[Outcome]:
    """A trial is blamed only for a failure that it causes alone, on a device that works."""
    message = re.sub(r"^\S+ cannot run the model: ", "", message)
    lacks_kernel = bool(_NO_KERNEL.search(message))
    if "takes none of its nodes" in message:
        yield from (Outcome(t, failure="it is left to the CPU", unsupported=True) for t in trials)
        return
    spoilt = not lacks_kernel and device.recover()
    named = _named(trials, [message])
    if len(trials) == 1 or (lacks_kernel and len(named) == 1):
        (trial,) = named
        yield Outcome(trial, failure=message.replace(trial.tag, ""), unsupported=lacks_kernel)
        yield from _batch(device, [other for other in trials if other is not trial])
    elif len(named) == 1 and not spoilt:
        yield from _batch(device, named)
        yield from _batch(device, [other for other in trials if other not in named])
    else:
        yield from _halves(device, trials)


def _halves(device: Device, trials: Sequence[Trial]) -> Iterator[Outcome]:
    middle = len(trials) // 2
    yield from _batch(device, trials[:middle])
    yield from _batch(device, trials[middle:])


def _named(trials: Sequence[Trial], texts: Sequence[str]) -> list[Trial]:
    """Whatever is said of a batch of one is said of that one."""
    return [t for t in trials if any(t.tag in text or len(trials) == 1 for text in texts)]
