"""What makes two calls of `fit` the same run, so that one may resume the other."""

import hashlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxnn.network import MLP
from jaxnn.parameters import Params, blank_params, named_leaves
from jaxnn.storage import describe
from jaxnn.training.recipe import GivenOptimizer, Recipe
from jaxnn.training.runs import Run
from jaxnn.training.sources import Source


def identify(run: Run, opt_state: Any) -> dict[str, Any]:
    """Everything that decides the run's result, besides the network, as JSON values."""
    recipe = run.recipe
    settings = {
        "the number of rows in the data": run.survey.rows,
        "dtype": run.layout.dtype.name,
        "key": list(run.schedule.key),
        "batch_size": run.layout.batch_size,
        "epochs": run.schedule.epochs,
        "shuffle": run.schedule.shuffle,
        "patience": run.patience,
        "optimizer": "the default" if isinstance(recipe, Recipe) else "your own",
    }
    if isinstance(recipe, Recipe):
        settings["learning_rate"] = float(f"{recipe.learning_rate:.6g}")
        settings["weight_decay"] = float(f"{recipe.weight_decay:.6g}")
    state = {name: list(leaf.shape) for name, leaf in named_leaves(opt_state).items()}
    trial = []
    if isinstance(recipe, GivenOptimizer):
        trial = np.asarray(_trial_steps(run.net, recipe)).tolist()
    given = None
    if run.given_params is not None:
        leaves = (np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(run.given_params))
        given = hashlib.sha256(b"".join(leaves)).hexdigest()
    return {
        "settings": settings,
        "optimizer": {"state": state, "trial": trial},
        "params": given,
        "training": run.source.fingerprint,
        "validation": run.validation and run.validation.source.fingerprint,
    }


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
    held_out = run.validation.source if run.validation else None
    for name, source in (("training", run.source), ("validation", held_out)):
        if not _same_data(source, saved[name]):
            there, here = saved[name] or {}, ours[name] or {}
            parts = [part for part in there | here if there.get(part) != here.get(part)]
            found.append(f"the {name} data differs ({', '.join(parts)})")
    return found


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


def _same_data(source: Source | None, fingerprint: dict[str, str] | None) -> bool:
    if source is None or fingerprint is None:
        return source is None and fingerprint is None
    return source.matches(fingerprint)
