"""The examples that a gate plans: pairs of large axes, masks on them, and what the user named."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, combinations, islice, product, zip_longest
from math import prod
from random import Random
from typing import Any

from .limits import NoFit, Sizes
from .shapes import TOO_LARGE, Shapes
from .values import MASKS

TILE = 128
# A large axis has about this remainder, which is enough for a fault in it to show in bf16.
_REMAINDERS = range(33, 49)
# How many values of a named size are weighed for each example.
_MOST_CANDIDATES = 32

# Values of one or two names that an example must have together.
Wanted = tuple[tuple[str, Any], ...]


@dataclass(frozen=True)
class Gap:
    """Something that a gate did not run, and why. A user who listed it gets a warning."""

    text: str
    listed: bool = False


class CoveragePlan:
    """`examples` holds at most `room` pairs of sizes and a kind of values."""

    def __init__(self, shapes: Shapes, kinds: Sequence[str], room: int, random: Random) -> None:
        self._shapes, self._room, self._random = shapes, room, random
        self._choices, self._axes = shapes.limits.choices, shapes.operation.axes
        self._named = [name for name in shapes.limits.named if len(self._choices[name]) > 1]
        self._kind = "normal" if "normal" in kinds else kinds[0]
        self.examples: list[tuple[Sizes, str]] = []
        self._covered: set[Wanted] = set()
        self._large_gaps: list[Gap] = []
        # Why the named values that were tried could not be planned.
        self._reasons: dict[Wanted, str] = {}
        self._few = f"examples={2 * room} leaves room for {room} planned ones"

        for axes in combinations(self._axes, min(len(self._axes), 2)) if self._axes else ():
            self._add_large(axes, self._kind)
        for kind in kinds if shapes.operation.masked_axes else ():
            if kind in MASKS[1:4]:
                self._add_large(shapes.operation.masked_axes, kind)
        for settings in self._attention_settings():
            self._add_diagonals(settings)
        self._add_named()

    def gaps(self, run: Sequence[Sizes]) -> list[Gap]:
        """What is missing from the examples that were run, planned or not."""
        return [*self._large_gaps, *(g for n in self._groups() for g in self._missing(n, run))]

    def _add_large(self, axes: Sequence[str], kind: str) -> None:
        what = f"large {' with large '.join(axes)}" + f", {kind}" * (kind != self._kind)
        problems = []
        for tiles in (2, 1):
            try:
                sizes = self._shapes.completed({n: self._large(n, tiles) for n in axes}, kind)
            except NoFit as error:
                problems.append(str(error))
                continue
            if (sizes, kind) not in self.examples and not self._add(sizes, kind):
                problems = [self._few]
            elif problems:
                problems[0] += f", so {_shown(tuple((n, sizes[n]) for n in axes))} stood in"
            break
        self._large_gaps += [Gap(f"{what}: {problem}") for problem in problems[:1]]

    def _attention_settings(self) -> Iterator[Sizes]:
        """Those under which a kernel skips tiles of its scores, or shares keys between heads."""
        choices = self._choices
        if not self._shapes.operation.masked_axes:
            return
        varied = {name: values for name, values in choices.items() if name in ("causal", "align")}
        if "window" in choices:
            # One that fits within a tile, and one that spans a whole tile.
            widths = (_REMAINDERS[0] // 2, TILE + _REMAINDERS[0] // 2)
            varied["window"] = sorted({_nearest(choices["window"], width) for width in widths})
        # A wrong key-value head shows best if there are several, and each is shared.
        groups = product(choices.get("heads", ()), choices.get("kv_heads", ()))
        ranked = sorted((h == n, n == 1, h, n) for h, n in groups if h % n == 0)
        heads = dict(zip(("heads", "kv_heads"), ranked[0][2:], strict=True)) if ranked else {}
        for values in product(*varied.values()):
            settings = dict(zip(varied, values, strict=True)) | heads
            if settings.get("causal") or "window" in settings or heads:
                yield settings

    def _add_diagonals(self, settings: Sizes) -> None:
        """Large scores: square ones, and those with a tile more of keys, or of queries."""
        rows, columns = self._shapes.operation.masked_axes
        fixed = {name: [value] for name, value in settings.items()}
        problems = []
        for most in (2, 1):
            square = [n for n in self._large(rows, most) if n > most * TILE]
            if columns in self._shapes.limits.named:
                square = [n for n in self._large(columns, most) if n in square]
            shapes = [{rows: square[:1], columns: square[:1]}] + [
                {rows: self._large(rows, i), columns: self._large(columns, j)}
                for i, j in ((most - 1, most), (most, most - 1))
            ]
            found = []
            for shape in shapes:
                try:
                    found.append(self._shapes.completed(shape | fixed, self._kind))
                except NoFit as error:
                    problems.append(str(error))
            # That some shape does not suit the settings is no loss, if another does.
            problems = [why for why in problems if why == TOO_LARGE or not found]
            for sizes in found:
                if (sizes, self._kind) not in self.examples and not self._add(sizes, self._kind):
                    problems = [self._few]
            if found:
                break
        what = f"large {rows} with large {columns}, {_shown(tuple(settings.items()))}"
        self._large_gaps += [Gap(f"{what}: {problem}") for problem in problems[:1]]

    def _large(self, name: str, tiles: int) -> list[int]:
        """The sizes past so many tiles, best first. If the user's limit has none, its largest."""
        least = tiles * TILE
        if name not in self._shapes.limits.named:
            odd = self._random.sample([least + n for n in _REMAINDERS if n % 2], 8)
            return [*odd, *range(least + _REMAINDERS[0], least + TILE)]
        enough = least + _REMAINDERS[0]
        larger = [n for n in self._choices[name] if n > least]
        larger.sort(key=lambda n: (n % TILE == 0 or n >= 2 * enough, n < enough, abs(n - enough)))
        return larger + [n for n in reversed(self._choices[name]) if n <= least]

    def _add(self, sizes: Sizes, kind: str) -> bool:
        if len(self.examples) >= self._room:
            return False
        self.examples.append((sizes, kind))
        own = [(name, sizes[name]) for name in self._named]
        self._covered.update(combinations(own, 1), combinations(own, 2))
        return True

    def _groups(self) -> list[tuple[str, ...]]:
        return list(combinations(self._named, min(len(self._named), 2))) if self._named else []

    def _add_named(self) -> None:
        """Greedily: each example takes a pair that is missing, and as many more as it can."""
        turns = zip_longest(*map(self._combinations, self._groups()))
        missing = (w for w in chain.from_iterable(turns) if w and w not in self._covered)
        for wanted in islice(missing, 20 * self._room):
            chosen = dict(wanted)
            try:
                sizes = self._shapes.exactly(chosen, self._kind)
            except NoFit as error:
                self._reasons[wanted] = str(error)
                continue
            for name in (name for name in self._named if name not in dict(wanted)):
                for value in sorted(self._candidates(name), key=self._repeats(name, chosen))[:3]:
                    with suppress(NoFit):
                        sizes = self._shapes.exactly(chosen | {name: value}, self._kind)
                        chosen[name] = value
                        break
            if not self._add(sizes, self._kind):
                return

    def _combinations(self, names: tuple[str, ...]) -> Iterator[Wanted]:
        """All of them, by diagonals, so that every value comes early, and the ends first of all."""
        short, long = sorted((names[0], names[-1]), key=lambda name: len(self._choices[name]))
        values = {}
        for name in names:
            least, *between, most = self._choices[name]
            values[name] = [most, least, *self._random.sample(between, len(between))]
        for shift in range(len(values[short]) if short != long else 1):
            for index, value in enumerate(values[long]):
                pair = {short: values[short][(index + shift) % len(values[short])], long: value}
                yield tuple((name, pair[name]) for name in names)

    def _candidates(self, name: str) -> list[Any]:
        values = self._choices[name]
        return self._random.sample(values, min(len(values), _MOST_CANDIDATES))

    def _repeats(self, name: str, chosen: Sizes) -> Callable[[Any], int]:
        """How much of what a value would add to an example is covered already."""

        def count(value: Any) -> int:
            pairs = (self._in_order({name: value, n: x}) for n, x in chosen.items())
            return sum(wanted in self._covered for wanted in (((name, value),), *pairs))

        return count

    def _in_order(self, sizes: Sizes) -> Wanted:
        return tuple((name, sizes[name]) for name in self._named if name in sizes)

    def _missing(self, names: tuple[str, ...], run: Sequence[Sizes]) -> Iterator[Gap]:
        seen = {tuple((name, sizes[name]) for name in names) for sizes in run}
        total = prod(len(self._choices[name]) for name in names)
        known = {w: why for w, why in self._reasons.items() if w not in seen and _names(w) == names}
        counts = Counter(known.values())
        counts[self._few] = total - len(seen) - len(known)
        everything = product(*([(name, x) for x in self._choices[name]] for name in names))
        firsts = {why: wanted for wanted, why in reversed(known.items())}
        firsts[self._few] = next((w for w in everything if w not in seen and w not in known), ())
        # A range says what a kernel supports, and nobody expects all of its pairs.
        listed = not self._shapes.limits.ranges.intersection(names)
        for why, count in (+counts).items():
            what = _shown(firsts[why]) + f" and {count - 1:,} more of {total:,}" * (count > 1)
            # Pairs that the operator does not take are no loss, unless a value never runs.
            lost = why in (self._few, TOO_LARGE) or any(
                len({dict(w)[name] for w in seen}) < len(self._choices[name]) for name in names
            )
            yield Gap(f"{what}: {why}", listed and lost)


def _nearest(values: Sequence[int], wanted: int) -> int:
    return min(values, key=lambda value: abs(value - wanted))


def _names(wanted: Wanted) -> tuple[str, ...]:
    return tuple(name for name, _ in wanted)


def _shown(wanted: Wanted) -> str:
    return " with ".join(f"{name}={value!r}" for name, value in wanted)
