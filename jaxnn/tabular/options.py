"""An estimator's parameters, checked. `None` stands for "auto"."""

from collections.abc import Callable, Mapping
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

from jaxnn import losses
from jaxnn.checks.arguments import by_name, flag, is_several, number, positive_integer
from jaxnn.losses import Loss
from jaxnn.network import ActivationLike
from jaxnn.training.fitting import MAX_MODELS

MAX_EMBEDDING = 256
# scikit-learn's names, and ours
_ACTIVATIONS = {"auto": None, "identity": "linear", "logistic": "sigmoid"}
_LOSSES = {"squared_error": "mse", "absolute_error": "mae"} | {
    name: name for name in ("huber", "quantile", "poisson")
}


class Options(NamedTuple):
    solver: str
    loss: Loss | None  # None for a classifier, whose labels decide it
    class_weight: Mapping[object, float] | str | None
    hidden_sizes: tuple[int, ...] | None
    activation: ActivationLike | None
    dropout: float
    members: int | None
    embedding_size: int | None
    weight_decay: float | None
    batch_size: int | None
    learning_rate: float | None
    epochs: int | None
    early_stopping: bool
    validation_fraction: float | None
    patience: int | None
    shuffle: bool
    random_state: object
    verbose: bool


def as_options(given: Mapping[str, Any]) -> Options:
    """From what an estimator's `get_params` returns."""

    def unless_auto[T](name: str, check: Callable[[str, object], T]) -> T | None:
        value = given[name]
        return None if isinstance(value, str) and value == "auto" else check(name, value)

    options = Options(
        solver=by_name("solver", given.get("solver", "adam"), {"adam": "adam", "lm": "lm"}),
        loss=_loss(given) if "loss" in given else None,
        class_weight=given.get("class_weight"),
        hidden_sizes=unless_auto("hidden_layer_sizes", _sizes),
        activation=_ACTIVATIONS.get(str(given["activation"]), given["activation"]),
        dropout=given["dropout"],
        members=unless_auto("n_members", positive_integer),
        embedding_size=unless_auto("embedding_size", _embedding_size),
        weight_decay=unless_auto("weight_decay", partial(number, zero=True)),
        batch_size=unless_auto("batch_size", positive_integer),
        learning_rate=unless_auto("learning_rate_init", number),
        epochs=unless_auto("max_iter", positive_integer),
        early_stopping=flag("early_stopping", given["early_stopping"]),
        validation_fraction=unless_auto("validation_fraction", partial(number, below=1)),
        patience=unless_auto("n_iter_no_change", positive_integer),
        shuffle=flag("shuffle", given["shuffle"]),
        random_state=given["random_state"],
        verbose=bool(given["verbose"]),
    )
    if options.members and options.members > MAX_MODELS:
        raise ValueError(f"n_members is {options.members:,}, and the limit is {MAX_MODELS:,}.")
    if options.solver == "lm" and given["loss"] in ("absolute_error", "quantile"):
        raise ValueError(
            f"solver='lm' needs a smooth loss, not {given['loss']!r}. Use 'squared_error', "
            "'huber' or 'poisson', or solver='adam'."
        )
    if options.solver == "lm" and (options.batch_size or options.learning_rate):
        name = "batch_size" if options.batch_size else "learning_rate_init"
        raise ValueError(f"solver='lm' works out each step from all the rows: leave {name} out.")
    return options


def _loss(given: Mapping[str, Any]) -> Loss:
    name = by_name("loss", given["loss"], _LOSSES)
    if name == "quantile":
        return losses.quantile(number("quantile", given["quantile"], below=1))
    return losses.huber(given["delta"]) if name == "huber" else losses.get(name)


def _sizes(name: str, sizes: Any) -> tuple[int, ...]:
    return tuple(positive_integer(name, size) for size in (sizes if is_several(sizes) else [sizes]))


def _embedding_size(name: str, size: object) -> int:
    if isinstance(size, Integral) and 0 <= int(size) <= MAX_EMBEDDING:
        return int(size)
    raise ValueError(f'{name} must be "auto" or from 0 to {MAX_EMBEDDING}, not {size!r}.')
