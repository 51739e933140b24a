"""Tensors and text in one safetensors file, with a format version and a checksum."""

import json
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors
import xxhash

from jaxnn.storage.files import PathLike, write_atomically

FORMAT_VERSION = 4
_FIRST_WITH_CHECKSUM = 3
_MAX_HEADER_BYTES = 100_000_000  # safetensors reads no more
_KINDS = {"f": "F", "i": "I", "u": "U"}  # NumPy's letters, and safetensors'


def write_tensors(path: PathLike, tensors: Mapping[str, Any], metadata: Mapping[str, str]) -> None:
    """Write straight from the arrays' memory. safetensors' own writers copy it, or pick a draft
    of their own, with other permissions.
    """
    arrays = {name: _as_stored(name, tensor) for name, tensor in tensors.items()}
    # The widest first, so that every tensor is aligned.
    arrays = dict(sorted(arrays.items(), key=lambda item: -item[1].itemsize))
    metadata = {"format": "jaxnn", "format_version": str(FORMAT_VERSION), **metadata}
    metadata["checksum"] = _checksum(metadata, {name: _digest(a) for name, a in arrays.items()})
    entries: dict[str, Any] = {"__metadata__": metadata}
    end = 0
    for name, array in arrays.items():
        kind = array.dtype.kind
        entries[name] = {
            "dtype": "BOOL" if kind == "b" else f"{_KINDS[kind]}{8 * array.itemsize}",
            "shape": array.shape,
            "data_offsets": [end, end := end + array.nbytes],
        }
    header = json.dumps(entries, separators=(",", ":")).encode()
    header += b" " * (-len(header) % 8)
    if len(header) > _MAX_HEADER_BYTES:
        raise ValueError(
            f"This model's names and categories take {len(header):,} bytes, and a file holds up "
            f"to {_MAX_HEADER_BYTES:,}. Shorten them, or pickle the model."
        )
    write_atomically(path, len(header).to_bytes(8, "little"), header, *arrays.values())


def read_file(path: PathLike, only: str = "") -> tuple[dict[str, str], dict[str, np.ndarray]]:
    """Check a whole file. Return its metadata, and the tensors whose names start with `only`."""
    with open(path, "rb") as raw:
        start = raw.read(64)
    tensors, digests = {}, {}
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            metadata = file.metadata() or {}
            version = _version(path, metadata)
            for name in file.keys():  # noqa: SIM118
                digests[name] = _digest(tensor := file.get_tensor(name))
                if name.startswith(only):
                    tensors[name] = tensor
    except safetensors.SafetensorError as error:
        # Ours begin with the header's length in 8 bytes, the last four zero, then the metadata.
        if b'"jaxnn"' in start or b'\0\0\0\0{"__metadata__"'.startswith(start[4:23]):
            raise ValueError(
                f"{os.fspath(path)} is truncated or damaged ({error}). Copy or save it again."
            ) from error
        raise ValueError(
            f"{os.fspath(path)} is not a jaxnn file, or its start is damaged: it is not in the "
            "safetensors format."
        ) from error
    saved = metadata.pop("checksum", None)  # checked in any version, since that may be the damage
    if (saved or version >= _FIRST_WITH_CHECKSUM) and saved != _checksum(metadata, digests):
        raise damaged(path, "its contents do not match its checksum. Copy or save it again.")
    return metadata, tensors


def damaged(path: PathLike, reason: str) -> ValueError:
    return ValueError(f"{os.fspath(path)} is damaged: {reason}")


def _as_stored(name: str, tensor: Any) -> np.ndarray:
    array = np.asarray(tensor)
    if array.dtype.kind not in "biuf" or array.itemsize > 8:
        raise ValueError(f"A file cannot hold {name} as {array.dtype}. Convert it to float32.")
    return np.asarray(array, array.dtype.newbyteorder("<"), order="C")


def _digest(array: np.ndarray) -> list[Any]:
    return [array.dtype.name, array.shape, xxhash.xxh3_128_hexdigest(array.data)]


def _checksum(metadata: Mapping[str, str], digests: Mapping[str, Any]) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps([metadata, digests], sort_keys=True).encode())


def _version(path: PathLike, metadata: dict[str, str]) -> int:
    if metadata.get("format") != "jaxnn" and not {"checksum", "network"} <= metadata.keys():
        raise ValueError(
            f"{os.fspath(path)} is not a jaxnn file: another program wrote these tensors. "
            "Read them with safetensors and pass them to jaxnn.from_weights."
        )
    version = metadata.get("format_version", "")
    if not version.isdecimal():
        raise damaged(path, f"its format version is {version!r}")
    if int(version) > FORMAT_VERSION:
        raise ValueError(
            f"{os.fspath(path)} is damaged, or was saved by a newer jaxnn: it has format version "
            f"{version}, and this release reads up to {FORMAT_VERSION}. Upgrade jaxnn."
        )
    return int(version)
