from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from functools import partial

from . import (
    audit,
    fast,
    forecast,
    gates,
    language,
    operands,
    pytorch,
    real,
    reference,
    scaled,
    small,
    vit,
)

SUITES: dict[str, Callable[[Namespace], None]] = {
    "reference": reference.models,
    "operands": operands.hard_products,
    "soft": reference.soft,
    "golden": reference.golden,
    "fast": fast.peers,
    "fast-batch": partial(fast.peers, batch=8),
    "fast-alone": fast.alone,
    "fast-memory": fast.memory,
    "fast-algorithms": fast.algorithms,
    "forecast": forecast.times,
    "forecast-int8": forecast.quantised,
    "forecast-webgpu": forecast.against_webgpu,
    "gates": gates.default_gates,
    "audit": audit.every_node,
    "pytorch": pytorch.times,
    "real": real.models,
    "small": small.times,
    "language": language.times,
    "scaled": scaled.times,
    "scaling": real.scaling,
    "memory": real.memory,
    "vit-build": vit.build,
    "vit": vit.speed,
}

parser = ArgumentParser(prog="python -m tools.benchmark", description="Time refnx and its peers.")
parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"{', '.join(SUITES)}; default: all")
parser.add_argument("--models", nargs="+", metavar="NAME", help="in place of a suite's own")
parser.add_argument("--threads", type=int, default=2)
parser.add_argument("--rounds", type=int, default=7)
options = parser.parse_args()
if unknown := set(options.suites) - set(SUITES):
    parser.error(f"unknown suite: {', '.join(sorted(unknown))}")
for suite in options.suites or SUITES:
    SUITES[suite](options)
    print()
