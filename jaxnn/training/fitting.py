"""`fit` and `fit_many`: the public ways into the driver."""

from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from typing import Any

import optax
from jax import Array
from jax.sharding import Mesh
from jax.typing import DTypeLike

from jaxnn.checks.arguments import by_name, flag, one_or_several
from jaxnn.data.scaling import warn_of_outlier
from jaxnn.network import MLP
from jaxnn.parameters import Params
from jaxnn.runtime.devices import Devices
from jaxnn.runtime.signals import exiting_on_sigterm
from jaxnn.storage.files import PathLike
from jaxnn.training.checkpoints import Checkpoint
from jaxnn.training.driver import Callback, FitResult, train
from jaxnn.training.identity import check_agreement
from jaxnn.training.planning import plan
from jaxnn.training.settings import Settings, checked

MAX_MODELS = 4096


def fit(
    net: MLP,
    x: Any,
    y: Any = None,
    *,
    solver: str = "adam",
    epochs: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    weight_decay: float | None = None,
    optimizer: optax.GradientTransformation | None = None,
    params: Params | None = None,
    frozen: Sequence[int] = (),
    dtype: DTypeLike | None = None,
    key: Array | int = 0,
    shuffle: bool = True,
    sample_weight: Any = None,
    jacobian: Any = None,
    validation: Any = None,
    patience: int | None = None,
    callback: Callback | None = None,
    checkpoint: PathLike | None = None,
    mesh: Mesh | None = None,
    progress: bool | None = None,
) -> FitResult:
    """Train a network by minimising its loss.

    The default recipe is AdamW with a rate that rises and then falls to zero. It needs no scaled
    data: it scales inside, and the parameters that it returns read raw inputs.

    Any exception that ends training, `KeyboardInterrupt` included, gets an attribute `result`:
    the `FitResult` up to the last finished epoch.

    Args:
        net: The network.
        x: An array, memory-mapped array, list or data frame shaped (rows, inputs). Or, without
            `y`, any re-iterable source of `(x, y)` or `(x, y, sample_weight)` batches.
        y: Shaped (rows, outputs); or (rows,) for class labels, or for a single output.
            Your own loss may take any shape that begins with the rows.
        solver: `"adam"` is the default recipe, or the `optimizer` that you give. `"soap"` runs
            that recipe in each layer's eigenbases, and needs far fewer steps on smooth functions.
            `"lm"` is Levenberg-Marquardt, for precise fits of small networks. Its epoch is one
            iteration, it stops when it has converged or after 200, and it sets `weight_decay`
            from the data.
        epochs: How many times to use every row.
        batch_size: Rows a step, from 1 to `len(x)` for full-batch descent.
        learning_rate: The default recipe's peak rate.
        weight_decay: The default recipe's decay. It spares biases and gains.
        optimizer: An optax optimiser to use exactly as given, on the data as it is.
        params: Where to start, instead of random weights.
        frozen: Places in `params.layers`. Those layers come back bit for bit, and their batch
            normalisation keeps to the statistics that it has.
        dtype: float32, or float64 in JAX's x64 mode. By default that of `params`, or float32.
        key: A JAX random key or an integer seed, for the first weights, shuffling and dropout.
        shuffle: Whether each epoch takes the rows in a new order. A loader keeps its own order.
        sample_weight: Shaped (rows,). Only the ratios matter, taken over the whole data set.
        jacobian: For `solver="lm"`: known derivatives of `y` by `x`, to be fitted too. Shaped
            (rows, outputs, inputs), in the data's units, with NaN where one is unknown.
        validation: `(x, y)`, `(x, y, sample_weight)` or a loader, scored after each epoch.
            The epoch with the lowest validation loss is the one returned.
        patience: Stop after this many epochs without a lower validation loss.
        callback: Called with an `EpochReport` after each epoch. Return `True` to stop.
        checkpoint: A file to save progress in. The same call resumes from it.
        mesh: Split each batch over these devices. If they belong to several processes, each
            process makes the same call with its own rows, and `batch_size` counts all of them.
        progress: Whether to show a progress bar. By default it appears after a few seconds.

    Raises:
        ValueError: If an argument or the data is bad. The message names the cause.
        DivergenceError: If the loss or the weights blow up.

    Examples:
        >>> import jaxnn
        >>> x, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
        >>> net = jaxnn.MLP((2, 16, 2), loss="cross_entropy")
        >>> result = jaxnn.fit(net, x, y)
        >>> jaxnn.predict(net, result.params, x).argmax(1)
        array([0, 1, 1, 0])
    """
    devices = Devices(mesh)
    sigterm = exiting_on_sigterm(saves=checkpoint is not None, waits=devices.processes.size > 1)
    with sigterm, devices.in_use():
        if callback is not None and not callable(callback):
            raise TypeError(f"callback must be a function of one EpochReport, not {callback!r}.")
        show = None if progress is None else flag("progress", progress)
        common = epochs, batch_size, optimizer, params, frozen, dtype, shuffle, patience
        settings = Settings((key,), (learning_rate,), (weight_decay,), *common, solver, jacobian)
        settings = checked(settings, net, validation is not None)
        optional = {"validation": validation, "checkpoint": checkpoint, "jacobian": jacobian}
        check_agreement(devices.processes, net, settings, optional)
        run, state, settings = plan(net, settings, devices, (x, y, sample_weight), validation)
        warn_of_outlier(run.data, state.scaling)
        with nullcontext() if checkpoint is None else Checkpoint(checkpoint, run, settings) as file:
            return train(
                run,
                file.resume(state) if file else state,
                lambda state: run.results(state)[0],
                checkpoint=file,
                callback=callback,
                show=show,
            )


def fit_many(
    net: MLP,
    x: Any,
    y: Any = None,
    *,
    solver: str = "adam",
    key: Array | int | Iterable[Array | int] = 0,
    learning_rate: float | Sequence[float] | None = None,
    weight_decay: float | Sequence[float] | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    optimizer: optax.GradientTransformation | None = None,
    params: Params | None = None,
    frozen: Sequence[int] = (),
    dtype: DTypeLike | None = None,
    shuffle: bool = True,
    sample_weight: Any = None,
    validation: Any = None,
    patience: int | None = None,
    progress: bool | None = None,
) -> list[FitResult]:
    """Train several models at once. Each comes out as it would from its own call of `fit`.

    `key`, `learning_rate` and `weight_decay` each take one value for all the models, or one for
    each. The other arguments are those of `fit`, except `callback`, `checkpoint`, `mesh`,
    `jacobian` and `solver="lm"`, which it does not take.

    Returns:
        Each model's `FitResult`. An exception's `result` is such a list too.

    Examples:
        >>> import jaxnn
        >>> net = jaxnn.MLP((2, 16, 2), loss="cross_entropy")
        >>> x, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
        >>> slow, quick = jaxnn.fit_many(net, x, y, learning_rate=[1e-5, 1e-2])
        >>> slow.history["loss"][-1] > quick.history["loss"][-1]
        True
    """
    show = None if progress is None else flag("progress", progress)
    varied = {"key": key, "learning_rate": learning_rate, "weight_decay": weight_decay}
    keys, rates, decays = zip(*one_or_several(varied, most=MAX_MODELS), strict=True)
    common = epochs, batch_size, optimizer, params, frozen, dtype, shuffle, patience
    solver = by_name("solver", solver, {"adam": "adam", "soap": "soap"})
    settings = checked(Settings(keys, rates, decays, *common, solver), net, validation is not None)
    run, state, _ = plan(net, settings, Devices(None), (x, y, sample_weight), validation)
    warn_of_outlier(run.data, state.scaling)
    return train(run, state, run.results, show=show)
