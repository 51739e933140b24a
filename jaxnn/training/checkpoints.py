"""A checkpoint: a model file that also holds all that is needed to carry on training."""

import json
import os
import time
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxnn import storage
from jaxnn.parameters import named_leaves
from jaxnn.storage.files import PathLike, check_writable, locked, remove_drafts
from jaxnn.training.identity import differences, identify
from jaxnn.training.recipe import Recipe
from jaxnn.training.results import Progress
from jaxnn.training.runs import Run

_TRAINING_PER_WRITE = 10  # short epochs share a write, to keep writing near a tenth of the time
_COUNTERS = ("epoch", "best_epoch", "first_loss")


class Checkpoint(ExitStack):
    """One run's file, locked from `resume` to the end of the `with` block.

    Of several processes, only the first reads and writes it.
    """

    def __init__(self, path: PathLike, run: Run) -> None:
        super().__init__()
        self.path, self.run, self.team = path, run, run.data.devices.team
        self.saved_epoch, self.next_write = 0, 0.0

    def resume(self) -> tuple[Run, Progress]:
        """Return the saved run, or the start if there is none. Refuse another run's file."""
        lock_error = self._lock() if self.team.leads else None
        progress = self.run.start()
        self.identity = identify(self.run, progress.opt_state)
        # An empty file, as from tempfile, holds nothing to lose.
        exists = self.team.leads and os.path.isfile(self.path) and os.path.getsize(self.path) > 0
        if saved := self.team.from_leader(storage.read_file(self.path) if exists else None):
            self.run, progress = self._read(progress, *saved)
            self.saved_epoch = progress.epoch
        if self.team.leads and not self.run.is_finished(progress):
            if lock_error:
                raise lock_error
            check_writable(self.path)
            remove_drafts(self.path)
        return self.run, progress

    def _lock(self) -> OSError | None:
        """Return any error: a finished run can be read without the lock, from a read-only disk."""
        try:
            return self.enter_context(locked(self.path))
        except OSError as error:
            return error

    def save_if_due(self, progress: Progress) -> None:
        if time.monotonic() >= self.next_write:
            self.save(progress)

    def save(self, progress: Progress) -> None:
        if progress.epoch == self.saved_epoch or not self.team.leads:
            return
        began = time.monotonic()
        leaves = named_leaves(_arrays(self.run, progress))
        tensors = {name: _to_host(leaf) for name, leaf in leaves.items()}
        for name, values in progress.finished_history().items():
            tensors[f"history.{name}"] = np.array(values, np.float64)
        counters = {name: getattr(progress, name) for name in _COUNTERS}
        metadata = {"checkpoint": json.dumps({"run": self.identity, "progress": counters})}
        model = self.run.result(progress).params
        storage.write_model(self.path, self.run.net, model, tensors, metadata)
        self.saved_epoch, now = progress.epoch, time.monotonic()
        self.next_write = now + (now - began) * _TRAINING_PER_WRITE

    def _read(
        self, start: Progress, metadata: dict[str, str], tensors: dict[str, np.ndarray]
    ) -> tuple[Run, Progress]:
        if "checkpoint" not in metadata:
            raise self._refusal("is a saved model, not a checkpoint (to train on, pass params=)")
        try:
            saved, network = json.loads(metadata["checkpoint"]), json.loads(metadata["network"])
            if found := differences(self.run, self.identity, saved["run"], network):
                raise self._refusal(f"is the checkpoint of another run: {'; '.join(found)}")
            counters = {name: saved["progress"][name] for name in _COUNTERS}
            return _restore(self.run, start._replace(**counters), tensors)
        except (KeyError, TypeError, json.JSONDecodeError) as error:
            raise storage.damaged(self.path, repr(error)) from error

    def _refusal(self, reason: str) -> ValueError:
        return ValueError(
            f"{os.fspath(self.path)} {reason}. It is untouched. Choose another path, or delete it."
        )


def _arrays(run: Run, progress: Progress) -> dict[str, Any]:
    return {
        "params": progress.params,
        "best": progress.best_params,
        "optimizer": progress.opt_state,
        # Saved, because a loader that augments its rows would measure another scaling each time.
        "scaling": run.scaling,
    }


def _restore(run: Run, start: Progress, tensors: dict[str, np.ndarray]) -> tuple[Run, Progress]:
    """Fill a fresh start, whose counters are set, with the saved arrays."""
    fresh = _arrays(run, start._replace(best_params=start.params if start.best_epoch else None))
    leaves = [_as_saved(tensors[name], like) for name, like in named_leaves(fresh).items()]
    saved = jax.tree.unflatten(jax.tree.structure(fresh), leaves)
    if isinstance(run.recipe, Recipe):
        recipe = run.recipe._replace(output_scale=saved["scaling"].output_scale)
        run = replace(run, recipe=recipe, scaling=saved["scaling"])
    return run, start._replace(
        params=saved["params"],
        best_params=saved["best"],
        opt_state=saved["optimizer"],
        history={name: tensors[f"history.{name}"].tolist() for name in start.history},
    )


def _is_key(leaf: jax.Array) -> bool:
    return jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _to_host(leaf: jax.Array) -> np.ndarray:
    """Some optimisers keep random keys or bfloat16, which NumPy's safetensors cannot hold."""
    array = np.asarray(jax.random.key_data(leaf.addressable_data(0)) if _is_key(leaf) else leaf)
    return array if array.dtype.kind in "biuf" else array.astype(np.float32)


def _as_saved(array: np.ndarray, like: Any) -> Any:
    if _is_key(like):
        return jax.random.wrap_key_data(jnp.asarray(array), impl=jax.random.key_impl(like))
    array = array.astype(like.dtype)
    return jax.device_put(array) if isinstance(like, jax.Array) else array
