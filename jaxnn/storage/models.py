"""The file format: tensors and JSON in one safetensors file, with a version and a checksum."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

import jax
import numpy as np
import safetensors
import xxhash
from numpy.typing import ArrayLike

from jaxnn import losses
from jaxnn.activations import Activation
from jaxnn.autodiff import name_of
from jaxnn.checks.forks import check_not_forked
from jaxnn.losses import Loss
from jaxnn.network import MLP
from jaxnn.parameters import (
    Params,
    blank_params,
    check_network,
    check_params,
    dtype_of,
    named_leaves,
)
from jaxnn.storage.files import PathLike, write_atomically

_LOSS_MAKERS: dict[str, Callable[..., Loss]] = {"huber": losses.huber, "quantile": losses.quantile}

Custom = Sequence[Activation | Loss | Callable[..., jax.Array]]
Json = dict[str, Any]  # as a file holds it, or will

FORMAT_VERSION = 4
_FIRST_WITH_CHECKSUM = 3
_MAX_HEADER_BYTES = 100_000_000  # safetensors reads no more
_KINDS = {"f": "F", "i": "I", "u": "U"}  # NumPy's letters, and safetensors'


def save(path: PathLike, net: MLP, params: Params) -> None:
    """Write the network and its parameters to one file. If that fails, the old file is kept.

    Your own activations and losses are saved by name only; give them to `load` again.
    """
    write_model(path, net, params, {}, {})


def load(path: PathLike, *, custom: Custom = ()) -> tuple[MLP, Params]:
    """Read a saved model, or the model in a checkpoint. No code from the file is run.

    Args:
        path: The file.
        custom: Your own activations and losses that the network uses, matched by name.
            Give each as you gave it to `MLP`.

    Returns:
        The network, and its parameters on the default device.
    """
    metadata, tensors = read_file(path, only="layers.")
    if "estimator" in metadata:
        raise ValueError(
            f"{os.fspath(path)} holds an estimator. Open it with jaxnn.sklearn.MLPClassifier.load "
            "or MLPRegressor.load."
        )
    net = read_network(path, metadata, custom)
    try:
        structure = blank_params(net)
        params = jax.tree.unflatten(
            jax.tree.structure(structure), [tensors.pop(name) for name in named_leaves(structure)]
        )
    except KeyError as error:
        raise damaged(path, repr(error)) from error
    dtype_of(params)  # float64 outside x64 mode is no fault of the file's
    try:
        check_params(net, params)
    except ValueError as error:
        raise damaged(path, str(error)) from error
    if tensors:
        raise damaged(path, f"its network has no place for {', '.join(tensors)}")
    return net, jax.device_put(params)


def read_network(path: PathLike, metadata: Mapping[str, str], custom: Custom) -> MLP:
    check_not_forked()  # the arrays will go to the device
    if not isinstance(custom, Sequence) or not all(
        isinstance(item, Activation | Loss) or callable(item) for item in custom
    ):
        raise TypeError(
            "custom must be a list of functions, or of jaxnn.Activation and jaxnn.Loss."
        )
    try:
        description = json.loads(metadata["network"])
        return MLP(**{name: _revive(value, custom) for name, value in description.items()})
    except _NotSupplied:
        raise
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise damaged(path, repr(error)) from error


def write_model(
    path: PathLike,
    net: MLP,
    params: Params,
    extra_tensors: Mapping[str, ArrayLike],
    extra_metadata: Mapping[str, str],
) -> None:
    check_network(net)
    check_params(net, params)
    write_file(path, net, {**named_leaves(params), **extra_tensors}, extra_metadata)


def write_file(
    path: PathLike, net: MLP, tensors: Mapping[str, ArrayLike], extra_metadata: Mapping[str, str]
) -> None:
    write_tensors(path, tensors, {"network": json.dumps(describe(net)), **extra_metadata})


def describe(net: MLP) -> Json:
    """The network's settings as JSON values."""
    own: dict[tuple[type, str], Activation | Loss] = {}

    def plain(value: object) -> object:
        if isinstance(value, tuple):
            return [plain(item) for item in value]
        if not isinstance(value, Activation | Loss):
            return value
        maker = _LOSS_MAKERS.get(value.name)
        if isinstance(value, Loss) and maker and value == replace(maker(), args=value.args):
            return {"loss": value.name, "args": list(value.args)}
        if own.setdefault((type(value), value.name), value) != value:
            raise ValueError(
                f"Two different activations are named {value.name!r}. "
                "Name each with jaxnn.Activation(name, function)."
            )
        return {"custom": _kind(value), "name": value.name}

    return {field.name: plain(getattr(net, field.name)) for field in fields(net)}


class _NotSupplied(ValueError):
    """The file names a user's own function, and the caller did not give it."""


def _kind(value: Activation | Loss) -> str:
    return "Loss" if isinstance(value, Loss) else "Activation"


def _revive(value: Any, custom: Custom) -> Any:
    if isinstance(value, list):
        return [_revive(item, custom) for item in value]
    if not isinstance(value, dict):
        return value
    if "loss" in value:
        return _LOSS_MAKERS[value["loss"]](*value["args"])
    kind, name = value["custom"], value["name"]
    for item in custom:
        if callable(item):
            item = (Loss if kind == "Loss" else Activation)(name_of(item), item)
        if (_kind(item), item.name) == (kind, name):
            return item
    raise _NotSupplied(
        f"This network uses a custom {kind.lower()} named {name!r}, and files hold no code. "
        f"Supply it: jaxnn.load(path, custom=[jaxnn.{kind}({name!r}, function)])."
    )


def write_tensors(
    path: PathLike, tensors: Mapping[str, ArrayLike], metadata: Mapping[str, str]
) -> None:
    """Write straight from the arrays' memory. safetensors' own writers copy it, or pick a draft
    of their own, with other permissions.
    """
    arrays = {name: _as_stored(name, tensor) for name, tensor in tensors.items()}
    # The widest first, so that every tensor is aligned.
    arrays = dict(sorted(arrays.items(), key=lambda item: -item[1].itemsize))
    metadata = {"format": "jaxnn", "format_version": str(FORMAT_VERSION), **metadata}
    metadata["checksum"] = _checksum(metadata, {name: _digest(a) for name, a in arrays.items()})
    entries: Json = {"__metadata__": metadata}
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
    write_atomically(
        path, len(header).to_bytes(8, "little"), header, *(a.data for a in arrays.values())
    )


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


def _as_stored(name: str, tensor: ArrayLike) -> np.ndarray:
    array = np.asarray(tensor)
    if array.dtype.kind not in "biuf" or array.itemsize > 8:
        raise ValueError(f"A file cannot hold {name} as {array.dtype}. Convert it to float32.")
    return np.asarray(array, array.dtype.newbyteorder("<"), order="C")


def _digest(array: np.ndarray) -> list[object]:
    return [array.dtype.name, array.shape, xxhash.xxh3_128_hexdigest(array.data)]


def _checksum(metadata: Mapping[str, str], digests: Mapping[str, object]) -> str:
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
