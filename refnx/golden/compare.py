"""How far apart two sets of tensors are."""

from dataclasses import replace

from ..arguments import FileName, checked_path
from ..errors import RefnxError, about, listed
from ..judging.metrics import Difference, compare_arrays
from ..storage.golden_folders import open_samples
from ..storage.tensor_files.tensors import UNNAMED, Tensors


def diff(a: FileName, b: FileName) -> list[Difference]:
    """Compare two sets of tensors by name. An output that one side lacks counts as different.

    Args:
        a: A golden, a dump, or any file or folder of tensors that may be an input.
        b: The same. Errors are relative to `a`.

    Returns:
        A row for each tensor, with `name`, `sample`, `equal`, `size`, `differing`, `first_index`,
        `max_ulps`, `max_absolute`, `relative_l2`, `non_finite` and `note`. Errors cover the
        elements that are finite on both sides, and `non_finite` counts the others that differ.

    Example:
        >>> np.savez("a.npz", y=np.float32([1, 2]))
        >>> np.savez("b.npz", y=np.float32([1, 2.0000002]))
        >>> [(row.name, row.differing, row.max_ulps) for row in refnx.diff("a.npz", "b.npz")]
        [('y', 1, 1)]
    """
    left, right = open_samples(checked_path(a, "a")), open_samples(checked_path(b, "b"))
    if len(left) != len(right):
        raise RefnxError(f"one side holds {len(left)} samples and the other {len(right)}")
    return [
        replace(row, sample=index if len(left) > 1 else None)
        for index, pair in enumerate(zip(left, right, strict=True))
        for row in _diff_sample(*pair)
    ]


def _diff_sample(left: Tensors, right: Tensors) -> list[Difference]:
    if UNNAMED in left or UNNAMED in right:
        key_a, key_b = _only_output(left), _only_output(right)
        return [_compare(key_a or key_b or left.path.stem, left, key_a, right, key_b)]
    for role in ("input", "output"):
        # Only a model knows the order of several, so a position can stand for a lone tensor only.
        if len(ours := left.with_role(role)) == len(theirs := right.with_role(role)) == 1:
            right = right.matched(role, ours)
            left = left if ours[0] in right else left.matched(role, theirs)
    if not any(name in right for name in left):
        raise RefnxError(
            f"no tensor name is in both: one has {listed(left)}, the other {listed(right)}"
        )
    rows = [_compare(name, left, name, right, name) for name in left if name in right]
    for side, here, there in (("first", left, right), ("second", right, left)):
        lone = (name for name, role in here.roles.items() if role == "output" and name not in there)
        rows += [Difference(name, note=f"only in the {side}") for name in lone]
    return rows


def _only_output(tensors: Tensors) -> str:
    names = tensors.with_role("output") if len(tensors) > 1 else list(tensors)
    with about(tensors.path):
        if len(names) != 1:
            raise RefnxError(f"the other file has no name, to choose among {listed(names)}")
    return names[0]


def _compare(name: str, left: Tensors, key_a: str, right: Tensors, key_b: str) -> Difference:
    """Raw bytes take the other side's type and shape."""
    if left.stored[key_a].raw:
        b = right.read_as(key_b, None, None)
        return compare_arrays(name, left.read_as(key_a, b.dtype, b.shape), b)
    a = left[key_a]
    b = right.read_as(key_b, a.dtype, a.shape)
    if a.dtype != b.dtype:
        a = left.read_as(key_a, b.dtype, b.shape)
    return compare_arrays(name, a, b)
