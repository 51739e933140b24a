"""Two real processes on the loopback interface, each with two simulated devices."""

import itertools
import os
import pickle
import re
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import optax
from hypothesis import given
from hypothesis import strategies as st
from jax.experimental import multihost_utils
from support import assert_close, assert_same, blobs, error

import jaxnn
from jaxnn import MLP
from jaxnn.data import batching, sources
from jaxnn.data.batching import EpochSplit
from jaxnn.runtime import devices
from jaxnn.storage import read_file
from jaxnn.training import checkpoints

NET = MLP((4, 8, 3), loss="cross_entropy", norm="batch")
X, Y = blobs(203)
HELD_OUT = blobs(41, seed=1)
ROWS, HELD_OUT_ROWS = (slice(150), slice(150, None)), (slice(5), slice(5, None))
RUN = {"epochs": 4, "optimizer": optax.sgd(0.1), "shuffle": False}


def splits(rows_by_process, batch_size):
    return [
        EpochSplit(tuple(rows_by_process), process, batch_size)
        for process in range(len(rows_by_process))
    ]


@given(st.lists(st.integers(1, 200), min_size=1, max_size=5), st.integers(1, 70))
def test_batches_are_full_and_fairly_shared(rows_by_process, batch_size):
    counts = np.diff([split.starts for split in splits(rows_by_process, batch_size)])
    assert counts.sum(1).tolist() == rows_by_process
    assert (counts >= 0).all()
    assert (counts.sum(0)[:-1] == batch_size).all()
    fair = np.outer(rows_by_process, counts.sum(0)) / sum(rows_by_process)
    assert abs(counts - fair).max() < len(rows_by_process)


def own_batches(process):
    x, y = X[ROWS[process]], Y[ROWS[process]]
    return [(x[i : i + 12], y[i : i + 12]) for i in range(0, len(x), 12)]


class BreaksInTraining:
    def __init__(self, process):
        self.process, self.passes = process, 0

    def __iter__(self):
        self.passes += 1
        yield from own_batches(self.process)
        if self.process == 1 and self.passes == 3:
            raise OSError("the disk is gone")


def work(process, address, job):
    """What each child process does."""
    folder = Path.cwd()
    del devices.OPTIONS["cpu"]["xla_backend_optimization_level"]  # leave it to conftest's flags
    jax.distributed.initialize(
        address,
        2,
        process,
        cluster_detection_method="deactivate",
        coordinator_bind_address=address,
        heartbeat_timeout_seconds=20,
        shutdown_timeout_seconds=3 if job == "die" else 100,
    )
    mesh = jax.make_mesh((jax.device_count(),), ("rows",))
    x, y = X[ROWS[process]], Y[ROWS[process]]
    held_out = tuple(array[HELD_OUT_ROWS[process]] for array in HELD_OUT)
    run = RUN | {"x": x, "y": y, "batch_size": 25, "validation": held_out, "mesh": mesh}
    path = folder / f"checkpoint{process}"  # as if the machines shared no disk

    def attempt(**changes):
        try:
            return jaxnn.fit(NET, **run | changes)
        except Exception as error:
            return f"{type(error).__name__}: {error}"

    if job == "die":
        checkpoints._TRAINING_PER_WRITE = 0

        def die(report):
            if process == 1 and report.epoch == 2:
                os.kill(os.getpid(), signal.SIGKILL)

        jaxnn.fit(NET, **run, checkpoint=path, callback=die)

    if job == "terminate":
        checkpoints._TRAINING_PER_WRITE = 1e9  # so the signal itself must save

        def terminate(report):
            if process == 1 and report.epoch == 3:
                os.kill(os.getpid(), signal.SIGTERM)

        attempt()
        os.kill(os.getpid(), signal.SIGTERM)  # between runs, JAX's own handler notes it
        # That takes up to a second, and an exit at that moment can deadlock JAX's shutdown.
        for step in itertools.count():
            if multihost_utils.reached_preemption_sync_point(step):
                break
            time.sleep(0.02)
        jaxnn.fit(NET, **run, checkpoint=path, callback=terminate)

    epochs, loader = [], {"y": None, "batch_size": None}
    found = {
        "resumed": attempt(checkpoint=path, callback=lambda report: epochs.append(report.epoch)),
        "resumed epochs": epochs,
        "NaN": attempt(x=np.where(process, np.nan, x)),
        "bad validation": attempt(validation=(held_out[0], held_out[1] + 9 * process)),
        "bad argument": attempt(epochs=4 * process),
        "other key": attempt(key=process),
        "other rate": attempt(optimizer=optax.sgd(0.1 + process)),
        "unwritable": attempt(checkpoint=folder / "missing" / "run"),
        "broken callback": attempt(callback=lambda report: 1 / process),
        "broken loader": attempt(x=BreaksInTraining(process), **loader),
        "plain": attempt(progress=True),
        "one stops": attempt(callback=(lambda report: report.epoch == 3) if process else None),
        "loader": attempt(x=own_batches(process), **loader),
        "recipe": attempt(optimizer=None, batch_size=999, sample_weight=x[:, 0] ** 2),
        "patience": attempt(
            validation=(held_out[0], 2 - held_out[1]), patience=2, shuffle=True, epochs=20
        ),
    }
    sources.RESIDENT_BYTES, batching.CHUNK_BYTES = -process, 2000  # one streams, so both must
    found["streamed"] = attempt()
    found["outputs"] = jaxnn.predict(NET, found["plain"].params, x, mesh=mesh)
    (folder / f"found{process}").write_bytes(pickle.dumps(found))


def launch(folder, *arguments, script=__file__):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
    # gRPC would send even loopback traffic to a proxy.
    environment = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    environment |= {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    children = []
    try:
        for process in range(2):
            with open(folder / f"log{process}", "w") as log:
                command = [sys.executable, script, str(process), address, *arguments]
                children.append(
                    subprocess.Popen(command, env=environment, cwd=folder, stdout=log, stderr=log)
                )
        return [child.wait(400) for child in children]
    finally:
        for child in children:
            child.kill()


def test_the_guides_example(tmp_path):
    script = Path(__file__).parents[2] / "docs" / "examples" / "two_processes.py"
    assert launch(tmp_path, script=script) == [0, 0], (tmp_path / "log0").read_text()
    logs = [(tmp_path / f"log{i}").read_text() for i in range(2)]
    (loss,) = {re.search(r"epoch=5, loss=([\d.]+)", log)[1] for log in logs}
    assert float(loss) < 0.2


def test_sigterm_to_one_process_saves_and_stops_both(tmp_path):
    assert launch(tmp_path, "terminate") == [143, 143], (tmp_path / "log0").read_text()
    assert len(read_file(tmp_path / "checkpoint0")[1]["history.loss"]) == 3


def one_process(batches):
    return jaxnn.fit(NET, batches, validation=HELD_OUT, **RUN)


def joined(*batches):
    return tuple(np.concatenate(arrays) for arrays in zip(*batches, strict=True))


def test_two_processes(tmp_path):
    killed = launch(tmp_path, "die")
    assert killed[0] not in (0, None), (tmp_path / "log0").read_text()
    assert killed[1] == -signal.SIGKILL, (tmp_path / "log1").read_text()
    half_way = (tmp_path / "checkpoint0").read_bytes()

    assert launch(tmp_path, "resume") == [0, 0], (tmp_path / "log0").read_text()
    first, second = (pickle.loads((tmp_path / f"found{i}").read_bytes()) for i in range(2))
    for name in ("resumed", "plain", "one stops", "loader", "recipe", "patience", "streamed"):
        assert_same(first[name], second[name])
    check_against_one_process(first, second)
    check_errors(first, second)

    assert first["resumed epochs"] == second["resumed epochs"] == [3, 4]
    assert_same(first["resumed"], first["plain"])
    assert not (tmp_path / "checkpoint1").exists()
    assert ["Epoch 4/4" in (tmp_path / f"log{i}").read_text() for i in range(2)] == [True, False]

    (path := tmp_path / "alone").write_bytes(half_way)
    alone = jaxnn.fit(NET, X, Y, batch_size=25, validation=HELD_OUT, checkpoint=path, **RUN)
    assert alone.history["loss"][:2] == first["plain"].history["loss"][:2]
    assert len(alone.history["loss"]) == 4


def check_against_one_process(first, second):
    parts = [
        zip(*(np.split(array[rows], split.starts[1:-1]) for array in (X, Y)), strict=True)
        for rows, split in zip(ROWS, splits((150, 53), 25), strict=True)
    ]
    expected = one_process(list(map(joined, *parts, strict=True)))
    assert_close(first["plain"], expected)
    assert_close(first["streamed"], expected)
    longer, shorter = own_batches(0), own_batches(1)
    assert_close(
        first["loader"],
        one_process([*map(joined, longer, shorter, strict=False), *longer[len(shorter) :]]),
    )
    recipe = RUN | {"optimizer": None, "batch_size": 999, "sample_weight": X[:, 0] ** 2}
    assert_close(first["recipe"], jaxnn.fit(NET, X, Y, validation=HELD_OUT, **recipe))
    assert len(first["one stops"].history["loss"]) == 3
    assert len(first["patience"].history["loss"]) == first["patience"].epoch + 2 < 20
    outputs = np.concatenate([first["outputs"], second["outputs"]])
    assert error(outputs, jaxnn.predict(NET, expected.params, X)) < 1e-5


def check_errors(first, second):
    for name, culprit, cause in [
        ("NaN", 1, "x has NaN (a missing value) in row 0"),
        ("bad validation", 1, "In the validation data: y has the label"),
        ("bad argument", 0, "epochs must be a positive integer, not 0"),
        ("other key", None, "Processes 0 and 1 differ in key"),
        ("other rate", None, "Processes 0 and 1 differ in optimizer"),
        ("unwritable", 0, "Cannot write"),
        ("broken callback", 0, "ZeroDivisionError"),
        ("broken loader", 1, "the disk is gone"),
    ]:
        messages = first[name], second[name]
        assert all(cause in message for message in messages), messages
        assert culprit is None or f"Process {culprit} stopped" in messages[1 - culprit]


if __name__ == "__main__":
    work(int(sys.argv[1]), sys.argv[2], sys.argv[3])
