"""The error for operands that an operation cannot take."""


class OperandError(ValueError):
    """Their shapes, types or settings do not fit. Any other exception from a recipe is a bug."""
