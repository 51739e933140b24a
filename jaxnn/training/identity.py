"""What makes two calls of `fit` the same run: to resume one, or to share it among processes."""

import hashlib
import zlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxnn.network import MLP
from jaxnn.parameters import Params, blank_params, named_leaves
from jaxnn.storage import describe
from jaxnn.training.datasets import Dataset
from jaxnn.training.recipe import GivenOptimizer, Recipe
from jaxnn.training.runs import Run
from jaxnn.training.settings import Settings
from jaxnn.training.sources import Loader
from jaxnn.training.team import Team


def identify(run: Run, opt_state: Any) -> dict[str, Any]:
    """Everything that decides the run's result, besides the network, as JSON values."""
    recipe = run.recipe
    settings = {
        "the number of rows in the data": run.data.survey.rows,
        "dtype": run.layout.dtype.name,
        "key": list(run.schedule.key),
        "batch_size": run.layout.batch_size,
        "epochs": run.schedule.epochs,
        "shuffle": run.schedule.shuffle,
        "patience": run.settings.patience,
        "optimizer": "the default" if isinstance(recipe, Recipe) else "your own",
    }
    if isinstance(recipe, Recipe):
        settings["learning_rate"] = float(f"{recipe.learning_rate:.6g}")
        settings["weight_decay"] = float(f"{recipe.weight_decay:.6g}")
    state = {name: list(leaf.shape) for name, leaf in named_leaves(opt_state).items()}
    return {
        "settings": settings,
        "optimizer": {"state": state, "trial": _try_optimizer(run.net, run.settings)},
        "params": _hash_params(run.settings.params),
        "training": _fingerprint(run.data),
        "validation": run.validation and _fingerprint(run.validation.data),
    }


def check_agreement(team: Team, net: MLP, settings: Settings, given: dict[str, Any]) -> None:
    """Refuse processes whose calls differ in more than their rows. `given` has the options."""
    if team.size == 1:
        return
    facts = {f"the network's {name}": value for name, value in describe(net).items()}
    facts |= vars(settings) | {
        "key": settings.key_numbers,
        "params": _hash_params(settings.params),
        "optimizer": str(_try_optimizer(net, settings)),
    }
    facts |= {name: "left out" if value is None else "given" for name, value in given.items()}
    first, *others = team.share(facts)
    for process, other in enumerate(others, 1):
        for name in first:
            if first[name] != other[name]:
                shown = (
                    "" if name in ("params", "optimizer") else f": {first[name]} and {other[name]}"
                )
                raise ValueError(
                    f"Processes 0 and {process} differ in {name}{shown}. Make the same call in "
                    "every process, with only the rows differing."
                )


def differences(
    run: Run, ours: dict[str, Any], saved: dict[str, Any], network: dict[str, Any]
) -> list[str]:
    """How a saved identity and network differ from this run's, in words."""
    found = _unequal(network, describe(run.net), "the network's ")
    found += _unequal(saved["settings"], ours["settings"])
    if not found:  # the optimiser's state follows the network, so it would only repeat that
        found += _optimizer_differences(saved["optimizer"], ours["optimizer"])
    if saved["params"] != ours["params"]:
        found.append("the starting params differ")
    held_out = run.validation.data if run.validation else None
    for name, data in (("training", run.data), ("validation", held_out)):
        if parts := _data_differences(data, saved[name] or {}, ours[name] or {}):
            found.append(f"the {name} data differs ({', '.join(parts)})")
    return found


def _hash_params(params: Params | None) -> str | None:
    leaves = [np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(params)]
    return hashlib.sha256(b"".join(leaves)).hexdigest() if leaves else None


def _try_optimizer(net: MLP, settings: Settings) -> list[float]:
    if settings.optimizer is None:
        return []
    return np.asarray(_trial_steps(net, GivenOptimizer(settings.optimizer))).tolist()


@jax.jit
def _trial_steps(net: MLP, recipe: GivenOptimizer) -> jax.Array:
    """An optax optimiser hides its rate in a closure. How far it steps on a fixed bowl shows it."""
    optimizer = optax.with_extra_args_support(recipe.optimizer(net))

    def bowl(point: Params) -> jax.Array:
        return optax.tree.norm(point, squared=True) / 2  # its gradient is the point itself

    def step(state: tuple[Params, Any], _: None) -> tuple[tuple[Params, Any], jax.Array]:
        point, opt_state = state
        updates, opt_state = optimizer.update(
            point, opt_state, point, value=bowl(point), grad=point, value_fn=bowl
        )
        return (optax.apply_updates(point, updates), opt_state), optax.tree.norm(updates)

    ones = jax.tree.map(jnp.ones_like, blank_params(net))
    return jax.lax.scan(step, (ones, optimizer.init(ones)), length=4)[1]


def _unequal(saved: dict[str, Any], ours: dict[str, Any], prefix: str = "") -> list[str]:
    return [
        f"{prefix}{name} was {saved[name]} and is now {ours[name]}"
        for name in saved
        if name in ours and saved[name] != ours[name]
    ]


def _optimizer_differences(saved: dict[str, Any], ours: dict[str, Any]) -> list[str]:
    if saved["state"] != ours["state"]:
        return ["the optimizer has another structure"]
    # Loosely, since another device rounds differently.
    tolerance = 1e-5 * np.nanmax([0, *saved["trial"]])
    if not np.allclose(saved["trial"], ours["trial"], rtol=2e-3, atol=tolerance, equal_nan=True):
        return ["the optimizer takes other steps (another learning rate, schedule or decay)"]
    return []


def _fingerprint(data: Dataset) -> dict[str, str]:
    """Hashes of the values as the network reads them.

    "rows" is a sum over the rows, so neither a loader's shuffling nor the way that processes share
    them changes it. Where the rows do have one order, each array is hashed in that order too.
    """
    source, team = data.source, data.devices.team
    total = 0
    digests: dict[str, Any] = {}
    for batch in source.checked_batches():
        named = zip(("x", "y", "sample_weight"), batch, strict=True)
        arrays = {name: np.ascontiguousarray(a, source.dtype) for name, a in named if a is not None}
        total += sum(map(zlib.crc32, np.column_stack(list(arrays.values()))))
        if team.size == 1 and not isinstance(source, Loader):
            for name, array in arrays.items():
                digests.setdefault(name, hashlib.sha256()).update(array.data)
    in_order = {name: digest.hexdigest() for name, digest in digests.items()}
    return in_order | {"rows": str(sum(team.share(total)))}


def _data_differences(
    data: Dataset | None, saved: dict[str, str], ours: dict[str, str]
) -> list[str]:
    names = ["x", "y", "sample_weight"] if "x" in saved and "x" in ours else ["rows"]
    if data is None:
        return ["there is none now"] if saved else []
    parts = [name for name in names if saved.get(name) != ours.get(name)]
    # A loader that augments or drops rows at random differs even from itself.
    might_vary = isinstance(data.source, Loader) and saved.keys() == {"rows"}
    return [] if parts and might_vary and _fingerprint(data) != ours else parts
