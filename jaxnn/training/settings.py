"""The settings of one run, as the caller gave them. `None` asks for the default."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import optax

from jaxnn.checks.arguments import flag, float_dtype, number, positive_integer
from jaxnn.descent import check_optimizer
from jaxnn.network import MLP
from jaxnn.parameters import Params, check_network, check_params, dtype_of, named_leaves
from jaxnn.randomness import checked_key, key_numbers


@dataclass(frozen=True)
class Settings:
    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    weight_decay: float | None = None
    optimizer: Any = None
    params: Params | None = None
    key: Any = 0
    shuffle: bool = True
    patience: int | None = None
    dtype: Any = np.float32

    @property
    def key_numbers(self) -> tuple[int, ...]:
        return tuple(key_numbers(self.key).tolist())

    def checked(self, net: MLP, validation: Any) -> "Settings":
        """The same as plain numbers and a JAX key, or an error that names the bad one."""
        check_network(net)
        params = None if self.params is None else _checked_start(net, self.params, self.dtype)
        if self.dtype is not None:
            dtype = float_dtype(self.dtype)
        else:
            dtype = np.dtype(np.float32) if params is None else dtype_of(params)
        tidy = Settings(
            _if_given(positive_integer, "epochs", self.epochs),
            _if_given(positive_integer, "batch_size", self.batch_size),
            _if_given(number, "learning_rate", self.learning_rate),
            _if_given(number, "weight_decay", self.weight_decay, zero=True),
            self.optimizer,
            params,
            checked_key(self.key),
            flag("shuffle", self.shuffle),
            _if_given(positive_integer, "patience", self.patience),
            dtype,
        )
        if self.patience and validation is None:
            raise ValueError("patience watches the validation loss, so it needs validation=(x, y).")
        if self.optimizer is not None:
            check_optimizer(self.optimizer)
            if self.learning_rate is not None or self.weight_decay is not None:
                raise ValueError(
                    "learning_rate and weight_decay set the default recipe, and an optimizer is "
                    "used exactly as given. Give one or the other."
                )
        return tidy


def _if_given(check: Any, name: str, value: Any, **options: Any) -> Any:
    return None if value is None else check(name, value, **options)


def _checked_start(net: MLP, params: Params, dtype: Any) -> Params:
    check_params(net, params)
    for name, leaf in named_leaves(params).items():
        if not np.isfinite(np.asarray(leaf)).all():
            raise ValueError(f"params has NaN or infinity in {name}. Start from finite weights.")
    return params if dtype is None else optax.tree.cast(params, float_dtype(dtype))
