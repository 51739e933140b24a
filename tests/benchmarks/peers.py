"""The same training in other libraries: a ReLU network, cross-entropy, Adam at 1e-3.

Each function sets up once and returns a call that shuffles and trains for the workload's epochs.
"""

import itertools
import os
import warnings
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
from harness import product


def scan_parts(work):
    """Two functions: from a key to the first state, and a step for each row of `order`."""
    optimizer = optax.adam(1e-3)

    def loss(params, x, y):
        for w, b in params[:-1]:
            x = jax.nn.relu(product(x, w, work.precision) + b)
        logits = product(x, params[-1][0], work.precision) + params[-1][1]
        return optax.softmax_cross_entropy_with_integer_labels(logits, y).mean()

    def start(key):
        shapes = list(itertools.pairwise(work.sizes))
        keys, draw = jax.random.split(key, len(shapes)), jax.nn.initializers.he_uniform()
        params = [(draw(k, s), jnp.zeros(s[1])) for k, s in zip(keys, shapes, strict=True)]
        return params, optimizer.init(params)

    def epoch(state, x, y, order):
        def step(state, rows):
            params, opt_state = state
            value, grads = jax.value_and_grad(loss)(params, x[rows], y[rows])
            updates, opt_state = optimizer.update(grads, opt_state)
            return (optax.apply_updates(params, updates), opt_state), value

        state, values = jax.lax.scan(step, state, order)
        return state, values.mean()

    return start, epoch


def vmap_of_scans(work, x, y, models):
    """Many models, each with its own first weights and order, in one compiled call."""
    start, steps = scan_parts(work)

    @jax.jit
    def all_models(keys, x, y, orders):
        return jax.vmap(lambda key, order: steps(start(key), x, y, order))(keys, orders)

    def train():
        orders = np.tile(np.arange(len(x), dtype=np.int32), (models, work.epochs, 1))
        orders = np.random.default_rng(0).permuted(orders, axis=2).reshape(models, work.steps, -1)
        jax.block_until_ready(all_models(jax.random.split(jax.random.key(0), models), x, y, orders))

    return train


def scan_loop(work, x, y):
    """What a JAX expert writes: `lax.scan` over `jax.grad`, with no checks and no waiting."""
    start, epoch = scan_parts(work)
    start, epoch = jax.jit(start), jax.jit(epoch, donate_argnums=0)

    def train():
        rng, state, data = (
            np.random.default_rng(0),
            start(jax.random.key(0)),
            jax.device_put((x, y)),
        )
        for _ in range(work.epochs):
            order = rng.permutation(len(x)).astype(np.int32).reshape(-1, work.batch_size)
            state, _ = epoch(state, *data, order)
        jax.block_until_ready(state)

    return train


def scikit_learn(work, x, y):
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.neural_network import MLPClassifier

    warnings.simplefilter("ignore", ConvergenceWarning)
    model = MLPClassifier(
        work.sizes[1:-1],
        alpha=0,
        batch_size=work.batch_size,
        max_iter=work.epochs,
        n_iter_no_change=work.epochs,
    )
    return lambda: model.fit(x, y)


def torch_model(sizes):
    import torch

    layers = []
    for shape in itertools.pairwise(sizes):
        layers += [torch.nn.Linear(*shape), torch.nn.ReLU(inplace=True)]
    return torch.nn.Sequential(*layers[:-1])


def pytorch(work, x, y, threads=None, device="cpu", mode="eager"):
    """`mode` is "eager", "compiled", "graph" (CUDA graphs) or "compiled graph"."""
    import torch

    model = torch_model(work.sizes).to(device)
    inputs, labels = torch.from_numpy(x).to(device), torch.from_numpy(y).long().to(device)
    optimizer = torch.optim.Adam(model.parameters(), 1e-3, fused=True, capturable="graph" in mode)
    torch.backends.cuda.matmul.allow_tf32 = True  # as JAX does by default

    def loss(rows):
        with torch.autocast(device, torch.bfloat16, work.precision == "bfloat16", False):
            logits = model(inputs.index_select(0, rows))
            return torch.nn.functional.cross_entropy(logits, labels[rows])

    if "compiled" in mode:
        torch.compiler.reset()  # or the earlier workloads' versions count against its limit
        loss = torch.compile(loss, dynamic=False)

    def step(rows):
        optimizer.zero_grad()
        loss(rows).backward()
        optimizer.step()

    if "graph" in mode:
        step = cuda_graph(step, torch.arange(work.batch_size, device=device))

    def train():
        torch.set_num_threads(threads or torch.get_num_threads())
        torch.set_flush_denormal(True)  # as XLA does; Adam's tiny moments are slow otherwise
        for _ in range(work.epochs):
            # Quicker than a DataLoader.
            for rows in torch.randperm(len(x), device=device).split(work.batch_size):
                step(rows)
        torch.set_flush_denormal(False)
        model[0].bias[0].item()  # wait for the device

    return train


def cuda_graph(step, rows):
    """Record one step. A replay reads its row numbers from the same place."""
    import torch

    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            step(rows)
    torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(graph):
        step(rows)

    def replay(new_rows, _=step):  # the graph reads the step's tensors, so they must stay alive
        rows.copy_(new_rows)
        graph.replay()

    return replay


def keras_model(work, steps_per_execution=1, seed=0, softmax=False):
    os.environ["KERAS_BACKEND"] = "jax"
    import keras

    keras.utils.set_random_seed(seed)
    hidden = [keras.layers.Dense(size, "relu") for size in work.sizes[1:-1]]
    last = keras.layers.Dense(work.sizes[-1], "softmax" if softmax else None)
    model = keras.Sequential([keras.Input(work.sizes[:1]), *hidden, last])
    model.compile(
        keras.optimizers.Adam(1e-3),
        keras.losses.SparseCategoricalCrossentropy(from_logits=not softmax),
        jit_compile=True,
        steps_per_execution=min(steps_per_execution, work.rows // work.batch_size),
    )
    return model


def keras_on_jax(work, x, y, steps_per_execution):
    model = keras_model(work, steps_per_execution)
    return lambda: model.fit(x, y, batch_size=work.batch_size, epochs=work.epochs, verbose=0)


# Each library's settings are all timed, and its best counts.
PEERS = {
    "scikit-learn": [scikit_learn],
    "PyTorch": [partial(pytorch, threads=n) for n in sorted({1, os.cpu_count()})],
    "Keras": [partial(keras_on_jax, steps_per_execution=n) for n in (32, 1000)],
}
