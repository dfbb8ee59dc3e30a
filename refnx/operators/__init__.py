"""The operators, as recipes over an engine's primitives. Each module here registers its own."""

from importlib import import_module
from pkgutil import walk_packages

for _module in walk_packages(__path__, f"{__name__}."):
    import_module(_module.name)
