import pytest


def thorough(*values):
    """Parameters that repeat a test on more seeds, samples or models."""
    return [pytest.param(x, marks=[pytest.mark.slow, pytest.mark.thorough]) for x in values]
