"""The settings of a `fit`, and their checks. `None` asks for the default."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import optax

from jaxnn.checks.arguments import by_name, flag, float_dtype, is_several, number, positive_integer
from jaxnn.checks.arrays import as_numbers
from jaxnn.descent import check_optimizer
from jaxnn.layers import Layer
from jaxnn.network import MLP
from jaxnn.parameters import (
    Params,
    check_measured,
    check_network,
    check_params,
    dtype_of,
    named_leaves,
)
from jaxnn.randomness import checked_key, key_numbers
from jaxnn.runtime.devices import local, within_reach


@dataclass(frozen=True)
class Settings:
    """The first three have one entry for each member."""

    keys: tuple[Any, ...]
    learning_rates: tuple[float | None, ...]
    weight_decays: tuple[float | None, ...]
    epochs: int | None
    batch_size: int | None
    optimizer: optax.GradientTransformation | None
    params: Params | None
    frozen: Any
    dtype: Any
    shuffle: bool
    patience: int | None
    solver: str = "adam"
    jacobian: np.ndarray | None = None

    @property
    def frozen_layers(self) -> dict[int, Layer]:
        return {i: self.params.layers[i] for i in self.frozen} if self.params else {}


def checked(settings: Settings, net: MLP, is_validated: bool) -> Settings:
    """The same as plain values, or an error that names the bad one."""
    check_network(net)
    rates, decays = settings.learning_rates, settings.weight_decays
    optimizer, params, dtype = settings.optimizer, settings.params, settings.dtype
    if settings.patience and not is_validated:
        raise ValueError("patience watches the validation loss, so it needs validation=(x, y).")
    if settings.jacobian is not None and settings.solver != "lm":
        raise ValueError('Only solver="lm" can fit known derivatives. Give that with jacobian=.')
    if optimizer is not None:
        check_optimizer(optimizer)
        if settings.solver == "soap":
            raise ValueError('solver="soap" is an optimiser itself. Leave it out, or optimizer=.')
        if any(value is not None for value in rates + decays):
            raise ValueError(
                "learning_rate and weight_decay set the default recipe, and an optimizer is "
                "used exactly as given. Give one or the other."
            )
    if params is not None:
        _check_start(net, params)
        params = jax.tree.map(within_reach, params)
        params = params if dtype is None else optax.tree.cast(params, float_dtype(dtype))
        dtype = dtype_of(params)
    return Settings(
        tuple(tuple(key_numbers(checked_key(key)).tolist()) for key in settings.keys),
        tuple(_if_given(number, "learning_rate", rate) for rate in rates),
        tuple(_if_given(number, "weight_decay", decay, zero=True) for decay in decays),
        _if_given(positive_integer, "epochs", settings.epochs),
        _if_given(positive_integer, "batch_size", settings.batch_size),
        optimizer,
        params,
        _frozen_layers(net, params, settings.frozen, is_validated),
        float_dtype(np.float32 if dtype is None else dtype),
        flag("shuffle", settings.shuffle),
        _if_given(positive_integer, "patience", settings.patience),
        by_name("solver", settings.solver, {"adam": "adam", "soap": "soap", "lm": "lm"}),
        None if settings.jacobian is None else as_numbers("jacobian", settings.jacobian),
    )


def _if_given[T](check: Callable[..., T], name: str, value: object, **options: bool) -> T | None:
    return None if value is None else check(name, value, **options)


def _frozen_layers(
    net: MLP, params: Params | None, frozen: Any, is_validated: bool
) -> tuple[int, ...]:
    given, count = list(frozen) if is_several(frozen) else [frozen], len(net.plan)
    if frozen is None or not given:
        return ()
    if not all(np.asarray(i).dtype.kind in "iu" and -count <= i < count for i in given):
        raise ValueError(
            f"frozen must list places in params.layers, from 0 to {count - 1}, not {frozen!r}."
        )
    numbers = tuple(sorted({int(i) % count for i in given}))
    if len(numbers) == count:
        raise ValueError("frozen lists every layer, so nothing could be learnt.")
    if params is None:
        raise ValueError("frozen keeps layers as they are in params=, so give params too.")
    if is_validated:  # which runs them at inference
        check_measured(params, numbers)
    return numbers


def _check_start(net: MLP, params: Params) -> None:
    check_params(net, params)
    for name, leaf in named_leaves(params).items():
        if not -np.inf < local(leaf).min() <= local(leaf).max() < np.inf:
            raise ValueError(f"params has NaN or infinity in {name}. Start from finite weights.")
