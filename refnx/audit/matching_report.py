"""What a report says of a dump: what was matched and how, guessed, or skipped."""

from collections import Counter
from dataclasses import replace

from softfloat.formats import F32

from ..errors import listed
from ..graph.values import FORMAT_OF
from ..reports.content import FINDINGS, Content, Section, Table
from .dumps import Dump, Match
from .graph_audit import GraphAudit, NodeResult

_MOST_SKIPPED = 2


def with_matching(content: Content, audit: GraphAudit) -> Content:
    nodes = [
        replace(node, detail=" ".join([node.detail, *_caveats(result, audit.dump)]))
        if node.verdict in FINDINGS
        else node
        for node, result in zip(content.nodes, audit.results.values(), strict=True)
    ]
    return replace(content, nodes=nodes, sections=[*content.sections, _section(audit.dump)])


def _section(dump: Dump) -> Section:
    """It leaves out the tensors that are just as the model has them."""
    adapted = {n: match for n, match in dump.matches.items() if match.by != "name" or _form(match)}
    matched = [
        {"name": name, "source": m.source, "by": m.by, "layout": _form(m), "guessed": m.guessed}
        for name, m in adapted.items()
    ]
    skipped = [{"source": source, "reason": reason} for source, reason in dump.skipped.items()]
    data = {"matching": {"tensors": len(dump.held), "matched": matched, "skipped": skipped}}
    if not matched and not skipped:
        return Section(data=data)
    ways = Counter(match.by for match in dump.matches.values())
    counts = ", ".join(f"{count} by {way}" for way, count in ways.items())
    lines = [f"{len(dump.matches)} of {len(dump.held)} tensors matched: {counts}"]
    if notable := [n for n, match in adapted.items() if match.guessed or _form(match)]:
        more = f", and {len(notable) - 1} more" * (len(notable) > 1)
        lines.append(_reading(notable[0], adapted[notable[0]]) + more)
    lines += [f"skipped {s!r}: {why}" for s, why in list(dump.skipped.items())[:_MOST_SKIPPED]]
    if len(skipped) > _MOST_SKIPPED:
        lines.append(f"and {len(skipped) - _MOST_SKIPPED} more skipped; --json and --html list all")
    rows = [[m.source, name, ", ".join([f"by {m.by}", *_form(m)])] for name, m in adapted.items()]
    rows += [[source, "", f"skipped: {reason}"] for source, reason in dump.skipped.items()]
    table = Table("How the dump was matched", ["in the dump", "in the model", "how"], rows)
    return Section("dump", lines, data, table=table)


def _form(match: Match) -> list[str]:
    return match.layout.words() if match.layout else []


def _reading(name: str, match: Match) -> str:
    how = [f"by its {match.by}"] * (match.by in ("shape", "values")) + _form(match)
    subject = f"{match.source!r} is read" + f" as {name!r}" * (match.source != name)
    return f"{subject if match.source else f'{name!r} is read'} ({', '.join(how)})"


def _caveats(result: NodeResult, dump: Dump) -> list[str]:
    """About the dump's tensors on which a finding rests."""
    read = (name for step in result.steps for name in step.inputs)
    edge = {n: dump.matches[n] for n in (result.target, *read) if n in dump.matches}
    found = []
    if guesses := [_reading(name, match) for name, match in edge.items() if match.guessed]:
        found.append(f"This rests on a guessed match: {'; '.join(guesses[:3])}.")
    found += [
        f"The values of {match.source!r} are much nearer to {match.nearer!r}; --names settles it."
        for match in edge.values()
        if match.nearer
    ]
    if narrowed := [name for name, match in edge.items() if _is_narrowed(match)]:
        found.append(
            f"The dump holds {listed(narrowed, 2)} in a narrower type than the model's, so some "
            "of the rounding may be the dump's own."
        )
    return found


def _is_narrowed(match: Match) -> bool:
    if not match.layout or match.layout.model.dtype not in FORMAT_OF:
        return False
    held, ours = (FORMAT_OF.get(t, F32) for t in (match.layout.element, match.layout.model.dtype))
    return held.precision < ours.precision
