"""From an estimator's parameters to a plan: check them, and apply the rule for each "auto"."""

import math
from numbers import Integral
from typing import Any, NamedTuple

from jaxnn.checks.arguments import flag, is_several, number, positive_integer
from jaxnn.network import MLP
from jaxnn.sklearn.recipe import TableRecipe, table_recipe
from jaxnn.tables.encoding import Encoder
from jaxnn.training.fitting import MAX_MODELS

MOST_MEMBERS = 6
MOST_HELD_OUT = 5000  # rows for each member
MOST_WEIGHTS = 2**23  # by default, in all the members; training keeps about ten copies of each
MAX_EMBEDDING = 256
LARGE = 10_000  # rows
WORK = 5e12  # floating-point operations that a fit aims to stay under: a minute on two cores
_ACTIVATIONS = {"identity": "linear", "logistic": "sigmoid"}  # scikit-learn's names, and ours


class Plan(NamedTuple):
    net: MLP
    members: int
    held_out_rows: int  # by each member
    epochs: int
    batch_size: int
    shuffle: bool
    patience: int
    recipe: TableRecipe


def embedding_size(estimator: Any) -> int | None:
    size = estimator.embedding_size
    if _is_auto(size):
        return None
    if isinstance(size, Integral) and 0 <= int(size) <= MAX_EMBEDDING:
        return int(size)
    raise ValueError(f'embedding_size must be "auto" or from 0 to {MAX_EMBEDDING}, not {size!r}.')


def check_same_loss(net: MLP, loss: Any) -> None:
    """A Poisson network's last layer gives logarithms, so no other loss can take it over."""
    if (loss == "poisson") != (net.loss == "poisson"):
        raise ValueError(
            'A warm start or partial_fit cannot change the loss to or from "poisson". '
            "Clone the estimator to start afresh."
        )


def make_plan(
    estimator: Any, loss: Any, encoder: Encoder, rows: int, *, is_new: bool, is_partial: bool
) -> Plan:
    def given_or(name: str, by_rule: Any, check: Any = positive_integer) -> Any:
        value = getattr(estimator, name)
        return by_rule if _is_auto(value) else check(name, value)

    units = 128 if rows < LARGE else 256
    hidden = (min(units, max(16, MOST_WEIGHTS // 2 // len(encoder.mean))), units, units)
    hidden = given_or(
        "hidden_layer_sizes", hidden if is_new else estimator.net_.sizes[1:-1], _sizes
    )
    activation = estimator.activation
    net = MLP(
        (len(encoder.mean), *hidden, estimator.n_outputs_),
        activation=_ACTIVATIONS.get(str(activation), activation),
        loss=loss,
        dropout=estimator.dropout,
    )
    size = given_or("batch_size", min(1024, 2 ** round(math.log2(rows) / 2 + 1)))
    size = min(size, rows)
    affordable = WORK / (6 * net.weight_count * rows)  # epochs, for all the members together
    wanted = max(40 if rows < LARGE else 60, math.ceil(900 / math.ceil(rows / size)))
    epochs = given_or("max_iter", max(10, min(wanted, 300, int(affordable / 2))))
    # An even number shares two cores evenly.
    members = max(
        1, min(MOST_MEMBERS, 2 * round(affordable / epochs / 2), MOST_WEIGHTS // net.weight_count)
    )
    members = given_or("n_members", members if is_new else estimator.n_members_)
    _check_ensemble(estimator, net, members, is_new)

    rate = 0.012 * min(1, math.sqrt(128 / max(hidden, default=1))) / (3 if is_partial else 1)
    rate = given_or("learning_rate_init", rate, number)
    decay = number("weight_decay", estimator.weight_decay, zero=True)
    held_out = given_or(
        "validation_fraction",
        min(MOST_HELD_OUT, rows // 10),
        lambda name, share: math.ceil(rows * number(name, share, below=1)),
    )
    return Plan(
        net,
        members,
        held_out if flag("early_stopping", estimator.early_stopping) and not is_partial else 0,
        1 if is_partial else epochs,
        size,
        flag("shuffle", estimator.shuffle),
        given_or("n_iter_no_change", max(5, round(0.3 * epochs))),
        table_recipe(rate, decay, encoder.deviation, rows, size, None if is_partial else epochs),
    )


def _is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def _sizes(name: str, sizes: Any) -> tuple[int, ...]:
    return tuple(positive_integer(name, size) for size in (sizes if is_several(sizes) else [sizes]))


def _check_ensemble(estimator: Any, net: MLP, members: int, is_new: bool) -> None:
    if members > MAX_MODELS:
        raise ValueError(f"n_members is {members:,}, and the limit is {MAX_MODELS:,}.")
    if not is_new and (net.sizes, members) != (estimator.net_.sizes, estimator.n_members_):
        raise ValueError(
            f"The fitted ensemble has {estimator.n_members_} members with the hidden sizes "
            f"{estimator.net_.sizes[1:-1]}, and cannot change shape. Clone it to start afresh."
        )
