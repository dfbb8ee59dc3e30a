"""Reporting the progress of a run."""

from collections.abc import Callable

# Called with the number of nodes done and their total.
Progress = Callable[[int, int], None]


def share_of(progress: Progress | None, index: int, count: int) -> Progress | None:
    """The progress of one sample, as part of that of all."""
    return progress and (lambda done, total: progress(index * total + done, count * total))
