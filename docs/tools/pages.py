"""What the pages' hidden blocks call."""

import importlib
import inspect


def source(module: str, *names: str) -> str:
    """The library's own source for these functions."""
    found = (getattr(importlib.import_module(module), name) for name in names)
    return "\n\n".join(inspect.getsource(item) for item in found)
