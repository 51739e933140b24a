"""Memory-mapped files and loaders."""

import threading
import tracemalloc

import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import SGD, SUM, assert_same, blobs, error, flat, random_params, shares_of_rows

import jaxnn
from jaxnn import MLP
from jaxnn.runtime.threads import prefetch

NET = MLP((4, 8, 3), loss="cross_entropy")
X, Y = blobs(1003)


@pytest.fixture
def mapped(tmp_path, little_memory):
    """Puts an array in a file."""

    def store(array):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.npy"
        np.save(path, array)
        return np.load(path, mmap_mode="r")

    return store


def in_batches(size, *arrays):
    return [tuple(a[i : i + size] for a in arrays) for i in range(0, len(arrays[0]), size)]


def test_all_sources_take_the_same_steps(mapped, rng):
    weight = rng.random(len(X))
    options = {"epochs": 2, "shuffle": False, "validation": (mapped(X), Y)}
    in_memory = jaxnn.fit(NET, X, Y, sample_weight=weight, batch_size=16, **options)
    from_file = jaxnn.fit(NET, mapped(X), mapped(Y), sample_weight=weight, batch_size=16, **options)
    from_loader = jaxnn.fit(NET, in_batches(16, X, Y, weight), **options)
    for other in (from_file, from_loader):
        assert error(other.params, in_memory.params) < 1e-4
        assert_allclose(flat(other.history), flat(in_memory.history), rtol=1e-4)
    outputs = jaxnn.predict(NET, in_memory.params, X)
    assert_array_equal(jaxnn.predict(NET, in_memory.params, mapped(X)), outputs)


def test_every_row_is_read_where_a_chunk_has_runs_of_neighbours(mapped):
    net, rows = MLP((1, 1), loss=SUM, bias=False), np.arange(1003.0)
    start = jaxnn.from_weights(net, [[[0.0]]])
    result = jaxnn.fit(net, mapped(rows), rows, params=start, optimizer=SGD, batch_size=1, epochs=1)
    assert flat(result.params) == -rows.sum()


@pytest.mark.parametrize(("rows", "batch_size"), [(203, 1), (203, 7), (128, 16), (5, 5)])
def test_a_file_gives_every_row_once_an_epoch(rows, batch_size, mapped):
    shares = shares_of_rows(rows, mapped, batch_size=batch_size, epochs=1)
    assert_allclose(shares, 1 / batch_size)


def test_a_file_sorted_by_class_trains_as_well_as_a_shuffled_one(mapped):
    (x, y), (x_test, y_test) = blobs(6000), blobs(4000, seed=1)
    accuracies = []
    for order in (np.arange(6000), np.argsort(y)):
        result = jaxnn.fit(NET, mapped(x[order]), y[order], epochs=2)
        accuracies.append((jaxnn.predict(NET, result.params, x_test).argmax(1) == y_test).mean())
    assert accuracies[1] == pytest.approx(accuracies[0], abs=0.01)


def test_a_file_is_never_read_whole(mapped):
    net, x, y = (
        MLP((256, 2), loss="cross_entropy"),
        mapped(np.ones((60_000, 256))),
        np.zeros(60_000),
    )
    for _ in range(2):  # the first round compiles, which takes memory too
        tracemalloc.start()
        jaxnn.predict(net, jaxnn.fit(net, x, y, epochs=1).params, x)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert peak < x.nbytes / 8


def test_a_run_on_a_file_resumes(mapped, tmp_path):
    run = {
        "net": MLP((4, 8, 3), loss="cross_entropy", dropout=0.2),
        "x": mapped(X),
        "y": Y,
        "epochs": 4,
    }
    jaxnn.fit(**run, checkpoint=tmp_path / "run", callback=lambda report: report.epoch == 2)
    assert_same(jaxnn.fit(**run, checkpoint=tmp_path / "run"), jaxnn.fit(**run))


def test_a_loader_with_uneven_batches_and_one_reused_buffer(rng):
    class Reusing:
        def __iter__(self):
            buffer = np.zeros((30, 4), np.float32)
            for size in sizes:
                buffer[:size] = X[size : 2 * size]
                yield [buffer[:size], Y[size : 2 * size]]

    sizes, start, sgd = rng.integers(1, 4, 40) * 10, random_params(NET, rng), optax.sgd(0.1)
    params = start
    for x, y in Reusing():
        params, _, _ = jaxnn.update(NET, sgd, params, sgd.init(params), x.copy(), y)
    assert (
        error(jaxnn.fit(NET, Reusing(), params=start, optimizer=sgd, epochs=1).params, params)
        < 1e-5
    )


class SharedIterator:
    """Looks re-iterable, and is not."""

    def __init__(self):
        self.batches = iter(in_batches(100, X, Y))

    def __iter__(self):
        return self.batches


@pytest.mark.parametrize(
    ("loader", "options", "message"),
    [
        (iter(in_batches(100, X, Y)), {}, "one-shot iterator"),
        ((batch for batch in in_batches(100, X, Y)), {}, "one-shot iterator"),
        (SharedIterator(), {}, "must start again"),
        ([], {}, "no batches"),
        (X.tolist(), {}, "y is missing"),
        ([{"x": X, "y": Y}], {}, r"batch 0 .* tuple \(x, y\)"),
        ([(X, Y), (X, Y + 1)], {}, "In batch 1 of the loader: y has the label 3"),
        ([(X, Y), (X, np.eye(3)[Y])], {}, "labels and others probabilities"),
        ([(X, Y)], {"batch_size": 4}, "makes its own batches"),
        ([(X, Y)], {"sample_weight": Y}, "weights in its batches"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_loaders(loader, options, message):
    with pytest.raises(ValueError, match=message):
        jaxnn.fit(NET, loader, epochs=2, **options)


def test_a_loader_that_fails_later_loses_nothing():
    class Flaky:
        passes = 0

        def __iter__(self):
            self.passes += 1
            yield X, Y
            if self.passes == 4:  # the first pass checks the data
                raise ConnectionError

    with pytest.raises(ConnectionError) as caught:
        jaxnn.fit(NET, Flaky(), epochs=9)
    assert caught.value.result.epoch == 2


def test_the_next_chunk_loads_during_this_one_and_the_thread_ends():
    loading, threads = [threading.Event() for _ in range(4)], []

    def read():
        threads.append(threading.current_thread())
        for event in loading:
            event.set()
            yield event

    chunks = prefetch(read())
    next(chunks)
    assert loading[1].wait(60)
    chunks.close()
    threads[0].join(60)
    assert not threads[0].is_alive()
    assert not loading[2].is_set()


@pytest.mark.usefixtures("x64")
def test_a_loader_runs_under_the_callers_jax_settings():
    class InJax:
        def __iter__(self):
            yield jax.numpy.asarray(x), Y

    x, run = X + np.float64(1e-9), {"dtype": "float64", "epochs": 2}
    assert_same(jaxnn.fit(NET, InJax(), **run), jaxnn.fit(NET, [(x, Y)], **run))
