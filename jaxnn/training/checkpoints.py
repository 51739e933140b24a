"""A checkpoint: a model file that also holds all that is needed to carry on training."""

import hashlib
import json
import os
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxnn import storage
from jaxnn.files import PathLike, check_writable, remove_drafts
from jaxnn.parameters import Params, named_leaves
from jaxnn.training.recipe import GivenOptimizer, Recipe
from jaxnn.training.results import Progress
from jaxnn.training.runs import Run
from jaxnn.training.sources import Source

_TRAINING_PER_WRITE = 10  # short epochs share a write, to keep writing near a tenth of the time


class Checkpoint:
    """One run's file."""

    def __init__(self, path: PathLike, run: Run) -> None:
        self.path, self.run = path, run
        self.saved_epoch, self.next_write = 0, 0.0

    def resume(self) -> Progress:
        """Return the saved progress, or the start if there is none. Refuse another run's file."""
        # An empty file, as from tempfile, holds nothing to lose.
        exists = os.path.isfile(self.path) and os.path.getsize(self.path) > 0
        if not exists:
            check_writable(self.path)
        progress = self.run.start()
        self.identity = _identify(self.run, progress)
        if exists:
            progress = self._read(progress)
            self.saved_epoch = progress.epoch
        if not self.run.is_finished(progress):
            check_writable(self.path)
            remove_drafts(self.path)
        return progress

    def save_if_due(self, progress: Progress) -> None:
        if time.monotonic() >= self.next_write:
            self.save(progress)

    def save(self, progress: Progress) -> None:
        if progress.epoch == self.saved_epoch:
            return
        began = time.monotonic()
        tensors = {name: _to_host(leaf) for name, leaf in named_leaves(_arrays(progress)).items()}
        counters = {name: getattr(progress, name) for name in ("epoch", "best_epoch", "first_loss")}
        metadata = {"checkpoint": json.dumps({"run": self.identity, "progress": counters})}
        for name, values in progress.finished_history().items():
            tensors[f"history.{name}"] = np.array(values, np.float64)
        model = self.run.result(progress).params
        storage.write_model(self.path, self.run.net, model, tensors, metadata)
        now = time.monotonic()
        self.saved_epoch, self.next_write = (
            progress.epoch,
            now + (now - began) * _TRAINING_PER_WRITE,
        )

    def _read(self, start: Progress) -> Progress:
        metadata, tensors = storage.read_file(self.path)
        if "checkpoint" not in metadata:
            raise self._refusal("is a saved model, not a checkpoint (to train on, pass params=)")
        try:
            saved = json.loads(metadata["checkpoint"])
            differences = self._differences(json.loads(metadata["network"]), saved["run"])
            if not differences:
                return _restore(start._replace(**saved["progress"]), tensors)
        except (KeyError, TypeError, json.JSONDecodeError) as error:
            raise storage.damaged(self.path, repr(error)) from error
        raise self._refusal(f"is the checkpoint of another run: {'; '.join(differences)}")

    def _refusal(self, reason: str) -> ValueError:
        return ValueError(
            f"{os.fspath(self.path)} {reason}. It is untouched. Choose another path, or delete it."
        )

    def _differences(self, network: dict[str, Any], saved: dict[str, Any]) -> list[str]:
        ours, run = self.identity, self.run
        found = _unequal(network, storage.describe(run.net), "the network's ")
        found += _unequal(saved["settings"], ours["settings"])
        if not found:  # these follow from the network, so they would only repeat its difference
            found += _optimizer_differences(saved["optimizer"], ours["optimizer"])
        if saved["params"] != ours["params"]:
            found.append("the starting params differ")
        sources = {"data": run.source, "validation": run.validation and run.validation.source}
        for name, source in sources.items():
            if not _same_data(source, saved[name]):
                there, here = saved[name] or {}, ours[name] or {}
                parts = ", ".join(
                    part for part in there | here if there.get(part) != here.get(part)
                )
                label = "training data" if name == "data" else "validation data"
                found.append(f"the {label} differs ({parts})")
        return found


def _identify(run: Run, start: Progress) -> dict[str, Any]:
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
    state = {name: list(leaf.shape) for name, leaf in named_leaves(start.opt_state).items()}
    trial = []
    if isinstance(recipe, GivenOptimizer):
        trial = np.asarray(_trial_steps(run.net, recipe, start.params)).tolist()
    given = None
    if run.given_params is not None:
        leaves = (np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(run.given_params))
        given = hashlib.sha256(b"".join(leaves)).hexdigest()
    return {
        "settings": settings,
        "optimizer": {"state": state, "trial": trial},
        "params": given,
        "data": run.source.fingerprint,
        "validation": run.validation and run.validation.source.fingerprint,
    }


@jax.jit
def _trial_steps(net: Any, recipe: GivenOptimizer, params: Params) -> jax.Array:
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

    ones = jax.tree.map(jnp.ones_like, params)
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


def _arrays(progress: Progress) -> dict[str, Any]:
    return {
        "params": progress.params,
        "optimizer": progress.opt_state,
        "best": progress.best_params,
    }


def _restore(progress: Progress, tensors: dict[str, np.ndarray]) -> Progress:
    """Fill a fresh start, whose counters are set, with the saved arrays."""
    fresh = _arrays(progress._replace(best_params=progress.params if progress.best_epoch else None))
    leaves = [_to_device(tensors[name], like) for name, like in named_leaves(fresh).items()]
    saved = jax.tree.unflatten(jax.tree.structure(fresh), leaves)
    return progress._replace(
        params=saved["params"],
        opt_state=saved["optimizer"],
        best_params=saved["best"],
        history={name: tensors[f"history.{name}"].tolist() for name in progress.history},
    )


def _is_key(leaf: jax.Array) -> bool:
    return jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _to_host(leaf: jax.Array) -> np.ndarray:
    """Some optimisers keep random keys or bfloat16, which NumPy's safetensors cannot hold."""
    array = np.asarray(jax.random.key_data(leaf) if _is_key(leaf) else leaf)
    return array if array.dtype.kind in "biuf" else array.astype(np.float32)


def _to_device(array: np.ndarray, like: jax.Array) -> jax.Array:
    if _is_key(like):
        return jax.random.wrap_key_data(jnp.asarray(array), impl=jax.random.key_impl(like))
    return jax.device_put(array.astype(like.dtype))
