"""Files: how they are replaced safely, how tensors lie in them, and the models that they hold."""

from jaxnn.storage.models import (
    damaged,
    describe,
    load,
    read_file,
    read_network,
    save,
    write_file,
    write_model,
)

__all__ = [
    "damaged",
    "describe",
    "load",
    "read_file",
    "read_network",
    "save",
    "write_file",
    "write_model",
]
