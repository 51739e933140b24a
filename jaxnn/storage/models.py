"""Saving and loading a model: its arrays as tensors, and its network's description as JSON."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

import jax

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
from jaxnn.storage.files import PathLike
from jaxnn.storage.tensors import damaged, read_file, write_tensors

_LOSS_MAKERS: dict[str, Callable[..., Loss]] = {"huber": losses.huber, "quantile": losses.quantile}

Custom = Sequence[Activation | Loss | Callable[..., Any]]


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
    extra_tensors: Mapping[str, Any],
    extra_metadata: Mapping[str, str],
) -> None:
    check_network(net)
    check_params(net, params)
    write_file(path, net, {**named_leaves(params), **extra_tensors}, extra_metadata)


def write_file(
    path: PathLike, net: MLP, tensors: Mapping[str, Any], extra_metadata: Mapping[str, str]
) -> None:
    write_tensors(path, tensors, {"network": json.dumps(describe(net)), **extra_metadata})


def describe(net: MLP) -> dict[str, Any]:
    """The network's settings as JSON values."""
    own: dict[tuple[type, str], Any] = {}

    def plain(value: Any) -> Any:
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
