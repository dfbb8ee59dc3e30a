import pytest


def thorough(*values):
    """Parameters that only repeat a test on more seeds or samples."""
    return [pytest.param(x, marks=[pytest.mark.slow, pytest.mark.thorough]) for x in values]
