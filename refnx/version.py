"""Which refnx this is."""

from importlib import metadata


def installed_version() -> str | None:
    """None in a source tree that is not installed."""
    return next((found.version for found in metadata.distributions(name="refnx-onnx")), None)
