"""What makes two calls of `fit` the same run: to resume one, or to share it among processes."""

import hashlib

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxnn import activations, losses
from jaxnn.data import fingerprints
from jaxnn.descent import with_keywords
from jaxnn.network import MLP
from jaxnn.parameters import Params, blank_params, named_leaves
from jaxnn.runtime.processes import ProcessGroup
from jaxnn.storage import describe
from jaxnn.storage.models import Json
from jaxnn.training.driver import Run
from jaxnn.training.recipe import GivenOptimizer
from jaxnn.training.settings import Settings
from jaxnn.training.steps import Carry

_FIRST_STEPS, _LATER_STEPS = 4, 32  # of an optimiser's trial


def identify(run: Run, settings: Settings, opt_state: optax.OptState) -> Json:
    """Everything that decides the run's result, besides the network, as JSON values."""
    named = {
        "the number of rows in the data": run.data.statistics.rows,
        "solver": settings.solver,
        "dtype": settings.dtype.name,
        "key": list(settings.keys[0]),
        "batch_size": settings.batch_size,
        "epochs": settings.epochs,
        "shuffle": settings.shuffle,
        "patience": settings.patience,
        "frozen": list(settings.frozen),
        "optimizer": "the default" if settings.optimizer is None else "your own",
    }
    numbers = {"learning_rate": settings.learning_rates, "weight_decay": settings.weight_decays}
    for name, (value,) in numbers.items():
        if value is not None:
            named[name] = float(f"{settings.dtype.type(value):.6g}")
    state = {name: list(leaf.shape[1:]) for name, leaf in named_leaves(opt_state).items()}
    steps = run.epochs * run.solver.steps_an_epoch
    return {
        "settings": named,
        "optimizer": {"state": state, "trial": _try_optimizer(run.net, settings, steps)},
        "functions": _try_functions(run),
        "params": _hash(settings.params),
        "jacobian": _hash(settings.jacobian),
        "training": fingerprints.take(run.data),
        "validation": run.validation and fingerprints.take(run.validation.data),
    }


def check_agreement(
    processes: ProcessGroup, net: MLP, settings: Settings, given: dict[str, object]
) -> None:
    """Refuse processes whose calls differ in more than their rows. `given` has the options."""
    if processes.size == 1:
        return
    facts = {f"the network's {name}": value for name, value in describe(net).items()}
    facts |= {
        "key": settings.keys[0],
        "learning_rate": settings.learning_rates[0],
        "weight_decay": settings.weight_decays[0],
        "params": _hash(settings.params),
        "optimizer": str(_try_optimizer(net, settings, 0)),
    }
    facts |= {name: value for name, value in vars(settings).items() if name not in facts}
    facts |= {name: "left out" if value is None else "given" for name, value in given.items()}
    first, *others = processes.share(facts)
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


def differences(run: Run, ours: Json, saved: Json, network: Json) -> list[str]:
    """How a saved identity and network differ from this run's, in words."""
    found = _unequal(network, describe(run.net), "the network's ")
    found += _unequal({"frozen": []} | saved["settings"], ours["settings"])
    if not found:  # the optimiser's state follows the network, so it would only repeat that
        found += _optimizer_differences(saved["optimizer"], ours["optimizer"])
        found += [
            f"your {name} computes other values"
            for name, values in saved.get("functions", {}).items()  # from format 3 on
            if not _are_close(values, ours["functions"].get(name, []))
        ]
    if saved["params"] != ours["params"]:
        found.append("the starting params differ")
    if saved.get("jacobian") != ours["jacobian"]:
        found.append("the jacobian differs")
    held_out = run.validation.data if run.validation else None
    for name, data in (("training", run.data), ("validation", held_out)):
        if parts := fingerprints.differences(data, saved[name] or {}, ours[name] or {}):
            found.append(f"the {name} data differs ({', '.join(parts)})")
    return found


def _hash(arrays: Params | np.ndarray | None) -> str | None:
    leaves = [np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(arrays)]
    return hashlib.sha256(b"".join(leaves)).hexdigest() if leaves else None


def _try_functions(run: Run) -> dict[str, list[float]]:
    """A file holds only the names of the user's own functions. Their values tell them apart."""
    net, tried = run.net, {}
    z = np.linspace(-7.3, 7.7, 16, dtype=np.float32)[:, None]
    for layer in net.plan:
        if layer.activation not in activations.OUTPUT.values():
            inputs = z + np.linspace(0, 1, layer.outputs, dtype=np.float32)[None]
            values = layer.activation.function(jnp.asarray(inputs))
            tried[f"activation {layer.activation.name!r}"] = np.asarray(values)[:, -1].tolist()
    if isinstance(loss := net.loss, losses.Loss):
        outputs = np.tile(np.exp(z - 4), net.sizes[-1])
        shape = run.data.statistics.target_shape if loss.takes_any_shape else outputs.shape[1:]
        targets = np.multiply.outer(outputs[::-1, 0], np.ones(shape, np.float32))
        values = loss.function(jnp.asarray(outputs), jnp.asarray(targets), *loss.args)
        tried[f"loss {loss.name!r}"] = np.arcsinh(values).tolist()
    return tried


def _try_optimizer(net: MLP, settings: Settings, steps: int) -> list[float]:
    if settings.optimizer is None:
        return []
    counts = np.linspace(0, steps, _LATER_STEPS).astype(np.int32)
    return np.asarray(_trial_steps(net, GivenOptimizer(settings.optimizer), counts)).tolist()


@jax.jit
def _trial_steps(net: MLP, recipe: GivenOptimizer, counts: jax.Array) -> jax.Array:
    """An optax optimiser hides its rate in a closure. How far it steps on a fixed bowl shows it:
    a few times from the start, and then once from each of `counts`, which a schedule reads.
    """
    optimizer = with_keywords(recipe.given)
    ones = jax.tree.map(jnp.ones_like, blank_params(net))

    def bowl(point: Params) -> jax.Array:
        return optax.tree.norm(point, squared=True) / 2  # its gradient is the point itself

    def step(state: Carry, count: jax.Array) -> tuple[Carry, jax.Array]:
        def skip_ahead(path: jax.tree_util.KeyPath, leaf: jax.Array) -> jax.Array:
            is_count = getattr(path[-1], "name", None) == "count"
            return jnp.where(count < 0, leaf, count.astype(leaf.dtype)) if is_count else leaf

        point, opt_state = jax.tree.map_with_path(skip_ahead, state)
        point = optax.tree.where(count < 0, point, ones)
        updates, opt_state = optimizer.update(
            point, opt_state, point, value=bowl(point), grad=point, value_fn=bowl
        )
        return (optax.apply_updates(point, updates), opt_state), optax.tree.norm(updates)

    counts = jnp.pad(counts, (_FIRST_STEPS, 0), constant_values=-1)
    return jax.lax.scan(step, (ones, optimizer.init(ones)), counts)[1]


def _unequal(saved: Json, ours: Json, prefix: str = "") -> list[str]:
    return [
        f"{prefix}{name} was {saved[name]} and is now {ours[name]}"
        for name in saved
        if name in ours and saved[name] != ours[name]
    ]


def _optimizer_differences(saved: Json, ours: Json) -> list[str]:
    if saved["state"] != ours["state"]:
        return ["the optimizer has another structure"]
    if not _are_close(saved["trial"], ours["trial"][: len(saved["trial"])]):  # format 2 has fewer
        return ["the optimizer takes other steps (another learning rate, schedule or decay)"]
    return []


def _are_close(saved: list[float], ours: list[float]) -> bool:
    """Loosely, since another device rounds differently."""
    tolerance = 1e-5 * np.max(np.abs(saved), initial=0, where=np.isfinite(saved))
    return len(saved) == len(ours) and np.allclose(saved, ours, 2e-3, tolerance, equal_nan=True)
