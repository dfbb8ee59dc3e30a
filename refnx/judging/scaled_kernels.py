"""Causes for the kernels that read and write fp8, MX and NVFP4."""

from collections.abc import Iterator
from dataclasses import replace

from softfloat.tensor_cores import TENSOR_CORES, UNCHECKED_BLACKWELL

from ..operators.scaled import fused_product
from ..operators.scaled_faults import is_small_float, misreadings, with_other_saturation
from ..operators.schemas import Rules
from ..operators.traits import Trait
from .causes import Hypothesis, cause
from .kernel_model import KernelModel
from .region import Region

# After how many terms kernels move a sum to f32. 0 is never.
PROMOTIONS = (0, 128, 64, 256, 32, 512)


def _has_small_floats(region: Region) -> bool:
    given = any(is_small_float(x.dtype) for x in (region.expected, *region.inputs.values()))
    return given or bool(region.count(Trait.SMALL_FLOATS))


def _as_one_product(region: Region) -> Region | None:
    """The region, if it ends in a scaled product or in nodes that a kernel fuses into one."""
    *earlier, last = region.steps
    if region.count(Trait.SMALL_FLOATS):
        return region
    if not _has_small_floats(region) or not (
        fused := fused_product([s.node for s in region.steps])
    ):
        return None
    node = replace(last.node, inputs=tuple(fused[0]))
    last = replace(last, node=node, inputs=node.inputs, operator=fused[1], rules=Rules())
    return replace(region, steps=[*(replace(step, last_uses=()) for step in earlier), last])


@cause
def fp8_tensor_cores(region: Region) -> Iterator[Hypothesis]:
    if not (variant := _as_one_product(region)):
        return
    for promotion in PROMOTIONS:
        moved = f"moved to f32 every {promotion} terms" if promotion else "never moved to f32"
        for name, title in (("h100", "H100"), ("ada", "Ada generation")):
            core = replace(TENSOR_CORES[name], promotion=promotion)
            how = f"the fp8 tensor cores of the {title}, whose sums are {moved},"
            model = KernelModel(order=core, fp8_sums=promotion)
            similar = name == "h100" and promotion in PROMOTIONS[:2]
            yield Hypothesis("fp8-accumulation", how, model, any_order=similar, variant=variant)
    for core, how in (
        (TENSOR_CORES["b200"], "the fp8 tensor cores of the B200"),
        (
            UNCHECKED_BLACKWELL,
            "Blackwell's newer fp8 instructions, as published and not checked on hardware,",
        ),
    ):
        yield Hypothesis(
            None, how, KernelModel(order=replace(core, promotion=0)), "ok", variant=variant
        )


@cause
def misread_small_floats(region: Region) -> Iterator[Hypothesis]:
    for index, step in enumerate(region.steps) if _has_small_floats(region) else ():
        changed = [
            (each.cause, each.how, replace(step, operator=each.of(step.operator)))
            for each in misreadings(step.node)
        ]
        if node := with_other_saturation(step.node):
            how = "the largest value" if node.attributes["saturate"] else "NaN or an infinity"
            changed.append(
                ("saturation", f"{how} for what is out of range", replace(step, node=node))
            )
        for name, how, other in changed:
            steps = [*region.steps[:index], other, *region.steps[index + 1 :]]
            yield Hypothesis(
                name, how, KernelModel(), "fault", variant=replace(region, steps=steps)
            )
