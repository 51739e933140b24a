"""A checkpoint: a model file that also holds all that is needed to carry on training."""

import json
import os
import time
from contextlib import ExitStack
from types import EllipsisType

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from jaxnn import storage
from jaxnn.checks.arrays import NumArray
from jaxnn.parameters import named_leaves
from jaxnn.randomness import is_typed_key
from jaxnn.storage.files import PathLike, check_writable, locked, remove_drafts
from jaxnn.storage.models import Json
from jaxnn.training.driver import Run
from jaxnn.training.identity import differences, identify
from jaxnn.training.settings import Settings
from jaxnn.training.state import TrainState

_TRAINING_PER_WRITE = 10  # short epochs share a write, to keep writing near a tenth of the time
_COUNTERS = "best_epoch", "lowest_epoch", "first_loss", "converged"


class Checkpoint(ExitStack):
    """One run's file, locked from `resume` to the end of the `with` block.

    Of several processes, only the first reads and writes it.
    """

    def __init__(self, path: PathLike, run: Run, settings: Settings) -> None:
        super().__init__()
        self.path, self.run, self.settings = path, run, settings
        self.processes = run.data.devices.processes
        self.saved_epoch, self.next_write = 0, 0.0

    def resume(self, state: TrainState) -> TrainState:
        """Return the saved state, or this first one if there is none. Refuse another run's file."""
        leads = self.processes.leads
        lock_error = self._lock() if leads else None
        self.identity = identify(self.run, self.settings, state.opt_state)
        # An empty file, as from tempfile, holds nothing to lose.
        exists = leads and os.path.isfile(self.path) and os.path.getsize(self.path) > 0
        if saved := self.processes.from_leader(storage.read_file(self.path) if exists else None):
            state = self._read(state, *saved)
            self.saved_epoch = state.epoch
        if leads and self.run.active(state).any():
            if lock_error:
                raise lock_error
            check_writable(self.path)
            remove_drafts(self.path)
        return state

    def _lock(self) -> OSError | None:
        """Return any error: a finished run can be read without the lock, from a read-only disk."""
        try:
            return self.enter_context(locked(self.path))
        except OSError as error:
            return error

    def save(self, state: TrainState, *, only_if_due: bool = False) -> None:
        began = time.monotonic()
        is_due = state.epoch > self.saved_epoch and not (only_if_due and began < self.next_write)
        if not (is_due and self.processes.leads):
            return
        tensors = {name: _to_host(leaf)[0] for name, leaf in named_leaves(_stacked(state)).items()}
        tensors |= named_leaves({"scaling": state.scaling})
        tensors |= {f"history.{name}": curve[0] for name, curve in state.curves().items()}
        counters = {"epoch": state.epoch, **{n: getattr(state, n).item() for n in _COUNTERS}}
        metadata = {"checkpoint": json.dumps({"run": self.identity, "progress": counters})}
        (model,) = self.run.for_raw_inputs(state, self.run.best(state))
        storage.write_model(self.path, self.run.net, model, tensors, metadata)
        self.saved_epoch, now = state.epoch, time.monotonic()
        self.next_write = now + (now - began) * _TRAINING_PER_WRITE

    def _read(
        self, start: TrainState, metadata: dict[str, str], tensors: dict[str, np.ndarray]
    ) -> TrainState:
        if "checkpoint" not in metadata:
            raise self._refusal("is a saved model, not a checkpoint (to train on, pass params=)")
        try:
            saved, network = json.loads(metadata["checkpoint"]), json.loads(metadata["network"])
            _rename(saved["run"]["optimizer"]["state"], "")
            _rename(tensors, "optimizer.")
            if found := differences(self.run, self.identity, saved["run"], network):
                raise self._refusal(f"is the checkpoint of another run: {'; '.join(found)}")
            if int(metadata["format_version"]) < 3:
                _upgrade(saved, tensors, start)
            return _restore(start, saved["progress"], tensors)
        except (KeyError, TypeError, json.JSONDecodeError) as error:
            raise storage.damaged(self.path, repr(error)) from error

    def _refusal(self, reason: str) -> ValueError:
        return ValueError(
            f"{os.fspath(self.path)} {reason}. It is untouched. Choose another path, or delete it."
        )


def _stacked(state: TrainState) -> dict[str, PyTree]:
    """The arrays that have an axis of members, under their names in the file."""
    return {
        "params": state.params,
        "best": state.best_params if state.best_epoch.any() else None,
        "optimizer": state.opt_state,
        "recipe": state.recipe,
    }


def _rename[T](arrays: dict[str, T], prefix: str) -> None:
    """Format 3 had other names for two parts of Levenberg-Marquardt's state."""
    for old, new in ("emphasis", "output_weights"), ("misfits", "residual_norms"):
        if prefix + old in arrays:
            arrays[prefix + new] = arrays.pop(prefix + old)


def _upgrade(saved: Json, tensors: dict[str, np.ndarray], start: TrainState) -> None:
    """Add what formats 1 and 2 did not store."""
    saved["progress"] |= {"converged": False, "lowest_epoch": saved["progress"]["best_epoch"]}
    known = saved["run"]["settings"] | {"warm_up": 0.25}
    for name, fresh in named_leaves(start.recipe).items():
        tensors[f"recipe.{name}"] = np.array(known.get(name, fresh[0]))


def _restore(start: TrainState, counters: Json, tensors: dict[str, np.ndarray]) -> TrainState:
    """Fill a first state with what was saved."""

    def saved[T](like: T, axis: EllipsisType | None) -> T:
        leaves = [_as_saved(tensors[name][axis], leaf) for name, leaf in named_leaves(like).items()]
        return jax.tree.unflatten(jax.tree.structure(like), leaves)

    counted: dict[str, PyTree] = {name: np.array([counters[name]]) for name in _COUNTERS}
    state = start._replace(**counted)
    arrays = saved(_stacked(state._replace(best_params=state.params)), np.newaxis)
    # The scaling is saved because a loader that augments its rows measures another each time.
    if scaling := state.scaling:
        if "scaling.step_sizes.layers.0.w" not in tensors:  # formats 1 to 3
            scaling = scaling._replace(step_sizes=None)
        scaling = saved({"scaling": scaling}, ...)["scaling"]
    names = [name.removeprefix("history.") for name in tensors if name.startswith("history.")]
    history = {name: list(tensors[f"history.{name}"][:, None]) for name in names}
    lowest = counters["lowest_epoch"]
    return state._replace(
        params=arrays["params"],
        opt_state=arrays["optimizer"],
        recipe=arrays["recipe"],
        scaling=scaling,
        history=history,
        epochs=np.array([counters["epoch"]]),
        best_params=arrays["best"],
        lowest_loss=history["val_loss"][lowest - 1] if lowest else state.lowest_loss,
    )


def _to_host(leaf: jax.Array) -> np.ndarray:
    """Some optimisers keep random keys or bfloat16, which NumPy's safetensors cannot hold."""
    array = np.asarray(
        jax.random.key_data(leaf.addressable_data(0)) if is_typed_key(leaf) else leaf
    )
    return array if array.dtype.kind in "biuf" else array.astype(np.float32)


def _as_saved(array: np.ndarray, like: NumArray) -> NumArray:
    if is_typed_key(like):
        return jax.random.wrap_key_data(jnp.asarray(array), impl=jax.random.key_impl(like))
    array = array.astype(like.dtype)
    return jax.device_put(array) if isinstance(like, jax.Array) else array
