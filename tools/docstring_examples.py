"""Makes the docs' site show a docstring's `Example:` as code. mkdocs.yml loads it."""

import re
from typing import Any

import griffe


class ExampleSections(griffe.Extension):
    """Griffe reads `>>>` lines as code only in a section whose title is the plural."""

    def on_instance(self, *, obj: griffe.Object, **unused: Any) -> None:
        if obj.docstring:
            obj.docstring.value = re.sub(r"(?m)^Example:$", "Examples:", obj.docstring.value)
