"""The verdict on one region: that of the tightest model of a kernel which explains its result."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain

import numpy as np

from softfloat.formats import F32

from ..operators.traits import Trait
from .blind_spot import blind_spot
from .block_kernels import int8_activations
from .causes import CAUSES, SUBTLE_CAUSES, Cause, Hypothesis
from .domain_edges import explained_at_edges
from .element_errors import ElementErrors
from .evidence import CLOSE, Check, Evidence
from .finding import Finding
from .fits import FEWEST
from .habits import HABITS, Habit, fused_kernels, shows_tiles
from .integer_kernels import integer_kernels
from .integers import judge_integers
from .kernel_model import SHORT_NAMES, KernelModel
from .metrics import norm
from .quantisation import flipped_replays
from .region import Region
from .replay import ReplayEngine, replay
from .scaled_kernels import fp8_tensor_cores

# Where a gain this large would pass, a pass says too little.
LOOSEST_GAIN = 0.1
# How many times the error of a replay in one order a kernel may have in another. Lanes and trees
# err less than a plain loop by up to the square root of their number, and none errs much more.
_LEAST, _MOST = 1 / 32, 3
# How many times smaller than usual the replay's error in one element may be by chance.
_LUCK = 1e4
# A relative error this large points to no cause in particular.
_GROSS = 0.5


def judge(region: Region, wider: Callable[[], Iterable[Region]] = tuple) -> Finding:
    """`wider` gives the larger regions that a fused kernel may have computed in its place."""
    if not region.expected.size:
        return Finding("ok", error=0.0)
    if not region.format:
        return judge_integers(region, wider)
    evidence = Evidence(region)
    finding = next(_ladder(evidence, wider))
    limit = finding.limit or evidence.correct.limit
    return replace(finding, error=evidence.errors.relative, limit=limit, weak=evidence.weak)


def _ladder(evidence: Evidence, wider: Callable[[], Iterable[Region]]) -> Iterator[Finding]:
    """Every finding that fits, the tightest first."""
    region, correct = evidence.region, evidence.correct
    # A replay that gives the run's bits is tighter than any bound, unless so few could be chance.
    many = region.narrow and evidence.errors.count >= 4 and region.expected.size >= FEWEST
    tight = correct.passed and len(region.steps) == 1 and not evidence.weak
    first = SUBTLE_CAUSES if many and not tight else []
    # What the model itself allows is the likeliest, and spares a language model the other replays.
    first = first if correct.passed else [int8_activations, fp8_tensor_cores, *first]
    yield from _confirmed(evidence, first)
    if correct.passed:
        yield _ok(evidence, correct)
    if not evidence.weak:
        yield from _habits(evidence, (each for habit in HABITS for each in habit(evidence)))
        yield from _habits(evidence, integer_kernels(evidence, wider()))
    yield from _confirmed(evidence, (cause for cause in CAUSES if cause not in first))
    if not evidence.weak:
        yield from _habits(evidence, fused_kernels(evidence, wider()))
    yield from _flips(evidence)
    yield from _declared_storage(evidence, wider)
    yield from _unconfirmed(evidence)
    yield from _domain_edges(evidence)
    if correct.used <= 1 and not correct.fits:
        yield Finding("unjudged", "It differs where rounding alone could give any result.")
    yield _fault(evidence)


def _ok(evidence: Evidence, check: Check, detail: str = "") -> Finding:
    blind, match = blind_spot(evidence, check), "bounded" if detail else None
    # Nothing can hide in the very bits of the reference, where one formula gave them.
    steps = evidence.region.steps
    same = len(steps) == 1 and Trait.ELEMENTWISE in steps[0].traits and not evidence.errors.count
    loose = not same and blind.gain is not None and not blind.gain < LOOSEST_GAIN
    if loose and (blind.element or np.inf) < LOOSEST_GAIN * _typical_term(evidence.region):
        cancel = "Its terms cancel, so no gain would show, but an error in one term would."
        detail = f"{detail} {cancel}".strip()
    elif loose and blind.gain:
        gain = f"a gain of {blind.gain:.0%}" if blind.gain < 1 else "any gain"
        detail = f"Rounding can move this result so far that {gain} might pass unseen."
        return Finding("unjudged", detail, limit=check.limit, blind_spot=blind)
    return Finding("ok", detail, match=match, limit=check.limit, blind_spot=blind)


def _typical_term(region: Region) -> float:
    """The root mean square of what a lone sum adds, or 0 for any other region."""
    if len(region.steps) > 1 or not region.count(Trait.REDUCTION) or region.count(Trait.SCALES):
        return 0
    terms = region.inputs[region.steps[0].inputs[0]].astype(np.float64)
    return float(norm(terms) / np.sqrt(terms.size)) if terms.size > region.expected.size else 0


def _habits(evidence: Evidence, habits: Iterable[Habit]) -> Iterator[Finding]:
    for how, check in habits:
        if check.passed:
            yield _ok(evidence, check, f"It is within its error bound {how}.")


def _confirmed(evidence: Evidence, causes: Iterable[Cause]) -> Iterator[Finding]:
    """By a replay that gives the run's result, or nearly."""
    found: list[tuple[float, Hypothesis, bool]] = []
    for hypothesis in (each for cause in causes for each in cause(evidence.region)):
        engine = ReplayEngine(hypothesis.model, evidence.region.threads)
        result = engine.run(hypothesis.variant or evidence.region)
        if (left := evidence.share_left(result, hypothesis.model)) < CLOSE:
            found.append((left, hypothesis, engine.overflowed))
    if not found:
        return
    found.sort(key=lambda match: match[0])
    left, best, _ = found[0]
    match, fits = "close", "accounts for nearly all of the error"
    if left < 0:
        match, fits = "bit-exact", "matches it bit for bit"
    detail = f"{best.seen} A replay with {best.how} {fits}.".strip()
    if best.verdict == "ok":
        yield replace(_ok(evidence, evidence.correct, detail), match=match)
    names = (name for _, each, overflow in found for name in (each.cause, "overflow" * overflow))
    yield Finding(best.verdict, detail, tuple(dict.fromkeys(filter(None, names))), match)


def _flips(evidence: Evidence) -> Iterator[Finding]:
    """One rounding to integers that goes the other way sets off others in the layers after it."""
    flipped = flipped_replays(evidence.region) if evidence.weak else None
    if not flipped or not (check := evidence.like_replays(flipped.results)).passed:
        return
    detail = "Flips at quantisation steps can explain it: a replay in which the values next to a"
    detail += f" threshold round the other way, from {flipped.first} on, errs as much."
    finding = _ok(evidence, check)
    yield replace(finding, detail=f"{detail} {finding.detail}".strip(), match="similar")


def _declared_storage(
    evidence: Evidence, wider: Callable[[], Iterable[Region]]
) -> Iterator[Finding]:
    """A runtime that was told to work in a narrow type may show wider values than it passes on."""
    storage = evidence.region.storage
    if not storage or evidence.weak or not evidence.errors.relative < 1:
        return
    name = SHORT_NAMES[storage]
    detail = f"It is within the error bound of {name}, which the runtime was set to use."
    for region in chain([evidence.region], wider()):
        if evidence.within_bounds(KernelModel(storage=storage), region):
            yield Finding("precision", detail, (f"{name}-operands",), "bounded")


def _unconfirmed(evidence: Evidence) -> Iterator[Finding]:
    """By a model whose replay cannot match, since the kernel's order of operations is unknown."""
    region, errors = evidence.region, evidence.errors
    expected, actual = (np.sort(x.astype("f8"), None) for x in (region.expected, region.actual))
    if np.array_equal(expected, actual):
        # Rounding never puts the right values in the wrong places.
        return
    found: list[tuple[float, Hypothesis]] = []
    for hypothesis in (h for cause in CAUSES for h in cause(region) if h.any_order):
        model = hypothesis.model
        theirs = ElementErrors(
            region.expected, result := replay(model, hypothesis.variant or region)
        )
        ratio = np.nan_to_num(norm(errors.scaled) / norm(theirs.scaled), nan=1, posinf=np.inf)
        chance = 1 + 4 / np.sqrt(errors.errors.size)
        within = ratio <= _MOST * chance
        similar = within and ratio >= _LEAST / chance
        if model.winograd and shows_tiles(evidence, model, result) is False:
            continue
        if evidence.weak:
            explained = similar and not evidence.stands_out(result)
        else:
            # The size of a few sums' errors says little, and then the bounds decide alone.
            few = errors.errors.size < FEWEST and (theirs.count or model.accumulator != F32)
            # Those of several nodes are too loose for that.
            luck = _LUCK ** (1 / np.sqrt(errors.errors.size))
            few = few and (len(region.steps) == 1 or ratio <= _MOST * luck)
            if not (similar or hypothesis.any_size or few):
                continue
            check = evidence.check(model, predicted=result)
            if within or hypothesis.any_size:
                # Where such a kernel could give anything, nothing tells it from a bug.
                check = replace(check, unbounded=False)
            explained = check.passed
        if explained:
            found.append((abs(np.log(ratio)), hypothesis))
    if found:
        found.sort(key=lambda match: match[0])
        best, causes = found[0][1], tuple(dict.fromkeys(each.cause or "" for _, each in found))
        detail = f"A replay with {best.how} has errors of this kind, but not these very errors"
        detail += ", so the cause is not confirmed."
        causes = causes if errors.relative < _GROSS else ()
        yield Finding("precision", detail, causes, "bounded" if best.any_size else "similar")


def _domain_edges(evidence: Evidence) -> Iterator[Finding]:
    region = evidence.region
    if not (edges := explained_at_edges(region)).any():
        return
    rest = Evidence(replace(region, actual=np.where(edges, region.expected, region.actual)))
    if not (check := rest.check(KernelModel(storage=F32))).passed:
        return
    if np.isnan(region.actual[edges]).any():
        detail = "It is NaN where its input is shown on the edge of its domain. An input held wider"
        yield Finding("unjudged", f"{detail} may lie just outside, or else the kernel is wrong.")
    detail = "It is within its error bound if its inputs were held wider than the dump shows."
    yield _ok(rest, check, detail)


def _fault(evidence: Evidence) -> Finding:
    errors, check = evidence.errors, evidence.correct
    count, cluster = errors.where(check.place)
    size = f"Its error is {check.used:.3g} times what rounding allows"
    if not np.isfinite(errors.relative) and not np.isfinite(errors.errors).all():
        size = "It and the reference disagree on what is infinite or NaN"
    elif not np.isfinite(check.used):
        size = "It differs where no rounding can occur"
    elif check.used <= 1:
        size = "Its errors are systematic, where rounding's are not"
    detail, cause = f"{size}, and no replay explains that.", cluster.cause
    # A fit is worth telling if it is most of what is wrong.
    if fit := next((fit for fit in check.fits if fit.share > 0.5 or check.used <= 1), None):
        text = f"The {fit}" if fit.whole else str(fit).capitalize()
        detail, cause = f"{text}. {detail}", None if fit.whole else fit.cause or cause
    else:
        detail += f" The large errors: {count} of {errors.errors.size} elements, {cluster.text}."
    return Finding("fault", detail, (cause,) if cause else ())
