"""From an estimator's parameters to a plan: check them, and apply the rule for each "auto"."""

import math
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

from jaxnn.checks.arguments import flag, is_several, number, positive_integer
from jaxnn.network import MLP
from jaxnn.runtime.devices import Devices
from jaxnn.sklearn import portfolio
from jaxnn.sklearn.recipe import TableRecipe
from jaxnn.tables.encoding import Encoder
from jaxnn.training.fitting import MAX_MODELS

MOST_MEMBERS = 16
MOST_FOLDS = 4
MOST_HELD_OUT = 5000  # rows in each fold
MOST_WEIGHTS = 2**23  # by default, in all the members; training keeps about ten copies of each
MAX_EMBEDDING = 256
LARGE = 10_000  # rows
WIDE = 128  # numeric columns, past which a table gets more work and wider layers
WORK = 1e12  # floating-point operations that a fit on a CPU aims to stay under
ACCELERATED = 200  # times as many on any other device
_ACTIVATIONS = {"identity": "linear", "logistic": "sigmoid"}  # scikit-learn's names, and ours


class Plan(NamedTuple):
    """Each recipe trains one member for each fold. The members are in order of their recipes."""

    net: MLP
    recipes: list[TableRecipe]
    folds: int
    held_out_rows: int  # in each fold
    epochs: int
    batch_size: int
    shuffle: bool
    patience: int

    @property
    def members(self) -> int:
        return len(self.recipes) * self.folds


def embedding_size(estimator: Any) -> int | None:
    size = estimator.embedding_size
    if _is_auto(size):
        return 0 if estimator.solver == "lm" else None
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


def given(estimator: Any, name: str, by_rule: Any, check: Any = positive_integer) -> Any:
    value = getattr(estimator, name)
    return by_rule if _is_auto(value) else check(name, value)


def network(estimator: Any, loss: Any, encoder: Encoder, hidden: Any, is_new: bool) -> MLP:
    """`hidden` has the sizes to use if the estimator names none."""
    hidden = hidden if is_new else estimator.net_.sizes[1:-1]
    hidden, activation = (
        given(estimator, "hidden_layer_sizes", hidden, _sizes),
        estimator.activation,
    )
    return MLP(
        (len(encoder.mean), *hidden, estimator.n_outputs_),
        activation=_ACTIVATIONS.get(str(activation), activation),
        loss=loss,
        dropout=estimator.dropout,
    )


def make_plan(
    estimator: Any, loss: Any, encoder: Encoder, rows: int, is_new: bool, is_partial: bool
) -> Plan:
    net = network(estimator, loss, encoder, _hidden_sizes(rows, encoder), is_new)
    given_or, hidden = partial(given, estimator), net.sizes[1:-1]
    size = given_or("batch_size", min(1024, 2 ** round(math.log2(rows) / 2 + 1)))
    size = min(size, rows)
    affordable = _work(encoder) / (6 * net.weight_count * rows)  # epochs, for all the members
    wanted = max(30, math.ceil(1200 / math.ceil(rows / size)))
    epochs = given_or("max_iter", max(10, min(wanted, 300, int(affordable / 2))))
    most = min(MOST_MEMBERS, affordable / epochs, MOST_WEIGHTS / net.weight_count)
    members = 2 ** max(0, round(math.log2(most)))
    members = given_or("n_members", members if is_new else estimator.n_members_)
    check_ensemble(estimator, net, members, is_new)
    folds = max(k for k in range(1, MOST_FOLDS + 1) if members % k == 0 and k * k <= members)

    # A label says less than a value, so classes need a harder pull and more held-out rows.
    classifies = net.objective.targets in ("classes", "probabilities")

    def recipe(style: portfolio.Style) -> TableRecipe:
        rate = style.rate * min(1, math.sqrt(128 / max(hidden, default=1)))
        style = style._replace(
            pull=style.pull * (1.1 if classifies else 0.7),
            rate=given_or("learning_rate_init", rate / (3 if is_partial else 1), number),
            decay=given_or("weight_decay", style.decay, partial(number, zero=True)),
        )
        return portfolio.table_recipe(style, encoder, rows, size, None if is_partial else epochs)

    held_out = given_or(
        "validation_fraction",
        min(MOST_HELD_OUT, rows // 10 if classifies else max(rows // 16, min(rows // 10, 40))),
        lambda name, share: math.ceil(rows * number(name, share, below=1)),
    )
    return Plan(
        net,
        [recipe(style) for style in portfolio.styles(members // folds)],
        folds,
        held_out if flag("early_stopping", estimator.early_stopping) and not is_partial else 0,
        1 if is_partial else epochs,
        size,
        flag("shuffle", estimator.shuffle),
        given_or("n_iter_no_change", max(5, round(0.3 * epochs))),
    )


def _hidden_sizes(rows: int, encoder: Encoder) -> tuple[int, ...]:
    first, *others = (
        (64, 64) if rows < LARGE else (256 if len(encoder.numeric) > WIDE else 128,) * 3
    )
    return min(first, max(16, MOST_WEIGHTS // 2 // len(encoder.mean))), *others


def _work(encoder: Encoder) -> float:
    by_width = min(5, max(1, len(encoder.numeric) / WIDE))
    return WORK * by_width * (1 if Devices(None).hardware.platform == "cpu" else ACCELERATED)


def _is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def _sizes(name: str, sizes: Any) -> tuple[int, ...]:
    return tuple(positive_integer(name, size) for size in (sizes if is_several(sizes) else [sizes]))


def check_ensemble(estimator: Any, net: MLP, members: int, is_new: bool) -> None:
    if members > MAX_MODELS:
        raise ValueError(f"n_members is {members:,}, and the limit is {MAX_MODELS:,}.")
    if not is_new and (net.sizes, members) != (estimator.net_.sizes, estimator.n_members_):
        raise ValueError(
            f"The fitted ensemble has {estimator.n_members_} members with the hidden sizes "
            f"{estimator.net_.sizes[1:-1]}, and cannot change shape. Clone it to start afresh."
        )
