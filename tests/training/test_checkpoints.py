"""Stopping and resuming, within one process. test_signals.py kills real ones."""

import errno
import itertools
import os
import re
import shutil
import socket
from dataclasses import replace
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import optax
import pytest
from fixtures import runs
from support import assert_same, blobs, error

import jaxnn
from jaxnn import MLP
from jaxnn.storage import read_file
from jaxnn.storage.files import locked
from jaxnn.training import checkpoints

NET = MLP((4, 8, 3), loss="cross_entropy", dropout=0.2, norm="batch")
FIXTURES = Path(runs.__file__).parent
X, Y = blobs(100)
RUN = {"net": NET, "x": X, "y": Y, "epochs": 6, "batch_size": 16}


def stop_at(epoch):
    return lambda report: report.epoch == epoch


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.safetensors"


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"solver": "soap"},
        {"validation": blobs(20, seed=1), "patience": 3, "epochs": 200, "learning_rate": 0.3},
        {
            "optimizer": optax.chain(
                optax.add_noise(0.01, 0.5, 0), optax.adam(0.01, mu_dtype="bfloat16")
            )
        },
    ],
    ids=["default", "soap", "early stopping", "keys and bfloat16 in the state"],
)
def test_a_resumed_run_ends_bit_for_bit_the_same(options, path):
    run, epochs = RUN | options, []
    jaxnn.fit(**run, checkpoint=path, callback=stop_at(2))
    resumed = jaxnn.fit(
        **run, checkpoint=path, callback=lambda r: epochs.append(r.epoch), progress=False
    )
    assert epochs[0] == 3
    assert_same(resumed, jaxnn.fit(**run))

    finished = path.read_bytes()
    assert_same(jaxnn.fit(**run, checkpoint=path, callback=pytest.fail), resumed)
    assert path.read_bytes() == finished
    assert jaxnn.load(path)[0] == NET
    assert error(jaxnn.load(path)[1], resumed.params) == 0


def one_changed(array):
    array = array.copy()
    array[57] = (array[57] + 1) % 3
    return array


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"net": replace(NET, sizes=(4, 9, 3))},
            r"network's sizes was \[4, 8, 3\] and is now \[4, 9",
        ),
        ({"net": replace(NET, dropout=0.1)}, "network's dropout was 0.2"),
        ({"x": one_changed(X)}, r"training data differs \(x\)"),
        ({"y": one_changed(Y)}, r"training data differs \(y\)"),
        ({"x": X[1:], "y": Y[1:]}, "rows in the data was 100 and is now 99"),
        ({"sample_weight": Y + 1}, r"training data differs \(sample_weight\)"),
        ({"validation": (X, Y)}, "validation data differs"),
        ({"key": 1}, "key was"),
        ({"solver": "soap"}, "solver was"),
        ({"batch_size": 8}, "batch_size was 16 and is now 8"),
        ({"epochs": 7}, "epochs was 6 and is now 7"),
        ({"learning_rate": 0.5}, "learning_rate was .* and is now 0.5"),
        ({"weight_decay": 0.5}, "weight_decay was"),
        ({"shuffle": False}, "shuffle was True"),
        ({"optimizer": optax.sgd(0.1)}, "optimizer was the default"),
        ({"params": jaxnn.init(NET, 0)}, "starting params differ"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_another_run_is_refused(change, message, path):
    jaxnn.fit(**RUN, checkpoint=path, callback=stop_at(2))
    before = path.read_bytes()
    with pytest.raises(ValueError, match=message):
        jaxnn.fit(**RUN | change, checkpoint=path)
    assert path.read_bytes() == before


def test_a_users_optimizer_is_known_by_what_it_does(path):
    jaxnn.fit(**RUN, optimizer=optax.adam(0.01), checkpoint=path, callback=stop_at(2))
    with pytest.raises(ValueError, match="another structure"):
        jaxnn.fit(**RUN, optimizer=optax.sgd(0.01), checkpoint=path)
    with pytest.raises(ValueError, match="another learning rate"):
        jaxnn.fit(**RUN, optimizer=optax.adam(0.011), checkpoint=path)
    assert jaxnn.fit(**RUN, optimizer=optax.adam(0.01), checkpoint=path).epoch == 6


def test_the_same_data_in_another_form_resumes(path):
    jaxnn.fit(**RUN, checkpoint=path, callback=stop_at(2))
    assert jaxnn.fit(**RUN | {"x": X.tolist(), "y": Y.astype(float)}, checkpoint=path).epoch == 6


class Shuffled:
    def __init__(self, x, noise=0):
        self.x, self.noise, self.rng = x, noise, np.random.default_rng(id(self))

    def __iter__(self):
        for rows in self.rng.permutation(100).reshape(5, 20):
            yield self.x[rows] + self.noise * self.rng.random(), Y[rows]


def test_a_loader_is_known_by_its_rows_in_any_order(path):
    jaxnn.fit(NET, Shuffled(X), epochs=3, checkpoint=path, callback=stop_at(2))
    with pytest.raises(ValueError, match="training data differs"):
        jaxnn.fit(NET, Shuffled(one_changed(X)), epochs=3, checkpoint=path)
    assert jaxnn.fit(NET, Shuffled(X), epochs=3, checkpoint=path).epoch == 3


def test_a_loader_that_augments_resumes_with_the_scaling_that_it_began_with(path):
    jaxnn.fit(NET, Shuffled(X, noise=5), epochs=3, checkpoint=path, callback=stop_at(2))
    result = jaxnn.fit(NET, Shuffled(X, noise=5), epochs=3, checkpoint=path)
    assert_same(jaxnn.fit(NET, Shuffled(X, noise=5), epochs=3, checkpoint=path), result)


class Augmented:
    """Noise on the inputs and, if asked, a new order, mixed rows or noise on the targets."""

    X = np.random.default_rng(0).normal(size=(2000, 4)) + np.array([0, 0, 0, 1000])
    Y = X[:, 0] + X[:, 1]

    def __init__(self, way, seed, x=X, y=Y):
        self.way, self.rng, self.x, self.y = way, np.random.default_rng(seed), x, y

    def __iter__(self):
        order = np.arange(2000) if self.way == "in order" else self.rng.permutation(2000)
        for rows in order.reshape(-1, 100):
            x, y = self.x[rows] + self.rng.normal(0, 0.3, (100, 4)), self.y[rows]
            if self.way == "mixed":
                share = self.rng.beta(0.4, 0.4)
                x, y = (share * a + (1 - share) * a[::-1] for a in (x, y))
            yield x, y + (self.rng.normal(0, 0.3, 100) if self.way == "noisy targets" else 0)


@pytest.mark.parametrize("way", ["in order", "shuffled", "mixed", "noisy targets"])
def test_a_loader_that_augments_does_not_answer_for_other_data(way, path):
    def fit(*arguments, **data):
        return jaxnn.fit(MLP((4, 1)), Augmented(way, *arguments, **data), epochs=1, checkpoint=path)

    first, x, y = fit(0), Augmented.X, Augmented.Y
    for seed in range(1, 20):
        assert_same(fit(seed), first)
    others = [{"y": -y}, {"y": y + 1}, {"y": y[::-1]}, {"y": x[:, 2]}, {"x": x + 1}]
    if way in ("in order", "shuffled"):
        others.append({"y": one_changed(y)})
    for data in others:
        with pytest.raises(ValueError, match="training data differs"):
            fit(1, **data)


def test_a_schedule_that_differs_only_later_is_another_optimizer(path):
    def sgd(drop_at):
        return optax.sgd(optax.piecewise_constant_schedule(0.1, {drop_at: 0.1}))

    jaxnn.fit(**RUN, optimizer=sgd(30), checkpoint=path, callback=stop_at(2))
    with pytest.raises(ValueError, match="schedule"):
        jaxnn.fit(**RUN, optimizer=sgd(35), checkpoint=path)


def test_own_functions_are_known_by_their_values(path):
    def fit(a, b):
        wave = jaxnn.Activation("wave", lambda z: jnp.sin(a * z), lambda z: a * jnp.cos(a * z))
        loss = jaxnn.Loss("own", lambda a, y: b * ((a - y) ** 2).sum(-1), lambda a, y: b * (a - y))
        net = MLP((4, 3, 1), activation=wave, loss=loss)
        return jaxnn.fit(net, X, Y, epochs=1, checkpoint=path)

    assert_same(fit(1, 1), fit(1, 1))
    with pytest.raises(ValueError, match="your activation 'wave' computes other values"):
        fit(2, 1)
    with pytest.raises(ValueError, match="your loss 'own' computes other values"):
        fit(1, 2)


def test_two_runs_cannot_share_a_checkpoint(path):
    def intrude(report):
        if report.epoch == 1:
            with pytest.raises(OSError, match="another run is using it"):
                jaxnn.fit(**RUN, checkpoint=path)

    result = jaxnn.fit(**RUN, checkpoint=path, callback=intrude)
    assert os.listdir(path.parent) == [path.name]
    with locked(path):  # any number may read a finished one
        assert_same(jaxnn.fit(**RUN, checkpoint=path), result)


def test_damage_to_the_optimizers_state_is_found(path):
    jaxnn.fit(**RUN, checkpoint=path, callback=stop_at(2))
    state = max(
        (a for n, a in read_file(path)[1].items() if n.startswith("optimizer")), key=np.size
    )
    path.write_bytes(path.read_bytes().replace(state.tobytes(), (2 * state).tobytes()))
    for read in (jaxnn.load, lambda path: jaxnn.fit(**RUN, checkpoint=path)):
        with pytest.raises(ValueError, match="damaged"):
            read(path)


def test_other_files_are_left_alone(path):
    jaxnn.save(path, NET, jaxnn.init(NET, 0))
    for content, message in [
        (path.read_bytes(), "a saved model, not a checkpoint"),
        (path.read_bytes()[:-9], "truncated"),
        (b"my notes, not a checkpoint", "not a jaxnn file"),
    ]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=message):
            jaxnn.fit(**RUN, checkpoint=path)
        assert path.read_bytes() == content


@pytest.mark.parametrize("name", ["missing/run", "file/run", "."])
def test_an_unwritable_path_is_refused_before_training(name, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match="Cannot write") as caught:
        jaxnn.fit(**RUN, checkpoint=tmp_path / name)
    assert not hasattr(caught.value, "result")


@pytest.mark.parametrize(("call", "code"), [("fsync", errno.ENOSPC), ("replace", errno.EACCES)])
def test_a_failed_write_loses_nothing(call, code, path, monkeypatch):
    def fail(*_):
        raise OSError(code, os.strerror(code))

    def break_the_disk(report):
        if report.epoch == 3:
            monkeypatch.setattr(os, call, fail)

    monkeypatch.setattr(checkpoints, "_TRAINING_PER_WRITE", 0)
    with pytest.raises(OSError, match=os.strerror(code)) as caught:
        jaxnn.fit(**RUN, checkpoint=path, callback=break_the_disk)
    monkeypatch.undo()
    assert_same(caught.value.result, jaxnn.fit(**RUN, callback=stop_at(4)))
    assert error(jaxnn.load(path)[1], jaxnn.fit(**RUN, callback=stop_at(3)).params) == 0
    assert os.listdir(path.parent) == [path.name]
    assert_same(jaxnn.fit(**RUN, checkpoint=path), jaxnn.fit(**RUN))


def test_a_version_1_checkpoint_resumes(path):
    shutil.copy(FIXTURES / "checkpoint-v1.safetensors", path)
    x = np.arange(160).reshape(40, 4) * 7 % 11
    y, epochs = x[:, 0] % 3, []
    run = {"net": NET, "x": x, "y": y, "epochs": 4, "validation": (x, y)}
    result = jaxnn.fit(**run, checkpoint=path, callback=lambda report: epochs.append(report.epoch))
    assert epochs == [3, 4]
    assert result.history["loss"][:2] == [1.1365859508514404, 1.2371941089630127]
    assert result.history["val_loss"][-1] < result.history["val_loss"][0]


def resume(name, version, path):
    """Finish an earlier release's run. Return its outputs, and those that that release ended on."""
    epochs = []
    run = (runs.RUNS | runs.FROM_FORMAT_3)[name] | {"epochs": runs.EPOCHS}
    shutil.copy(FIXTURES / f"checkpoint-{name}-v{version}.safetensors", path)
    assert jaxnn.load(path)[0] == run["net"]
    jaxnn.fit(**run, checkpoint=path, callback=stop_at(3))  # which writes it in today's format
    result = jaxnn.fit(**run, checkpoint=path, callback=lambda report: epochs.append(report.epoch))
    assert epochs == [4, 5]
    ending = jaxnn.load(FIXTURES / f"ending-{name}-v{version}.safetensors")
    return jaxnn.predict(run["net"], result.params, runs.X), jaxnn.predict(*ending, runs.X)


@pytest.mark.parametrize(
    ("name", "version"), [*itertools.product(runs.RUNS, (2, 3)), ("warm", 3), ("lm", 3)]
)
def test_an_older_checkpoint_ends_where_its_release_did(name, version, path):
    assert error(*resume(name, version, path)) < 1e-4


def test_an_older_checkpoint_whose_rows_were_weighed_down_resumes(path):
    assert "scaling.inputs.limit" in read_file(FIXTURES / "checkpoint-outlier-v3.safetensors")[1]
    outputs, ending = resume("outlier", 3, path)
    assert abs(outputs[:, 0] - runs.VALUES).mean() < 1.5 * abs(ending[:, 0] - runs.VALUES).mean()


def refuse(code):
    def call(*_, **__):
        raise OSError(code, os.strerror(code))

    return call


def test_a_mount_that_keeps_no_permissions_or_times(path, monkeypatch):
    for name in ("chmod", "chown", "utime", "setxattr", "listxattr"):
        monkeypatch.setattr(os, name, refuse(errno.EPERM), raising=False)
    jaxnn.fit(**RUN, checkpoint=path, callback=stop_at(2))
    assert_same(jaxnn.fit(**RUN, checkpoint=path), jaxnn.fit(**RUN))


@pytest.mark.filterwarnings("ignore:flock not supported")
@pytest.mark.parametrize("code", [errno.ENOLCK, errno.ENOSYS])
def test_a_mount_without_locks(code, path, monkeypatch):
    def note_the_lock(_):
        locks.update({p: p.read_text() for p in path.parent.glob(".*lock")})
        return True

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", refuse(code))
    locks = {}
    jaxnn.fit(**RUN, checkpoint=path, callback=note_the_lock)
    assert os.listdir(path.parent) == [path.name]
    ((lock, text),) = locks.items()  # as a killed job on another node would have left it
    lock.write_text(text.replace(socket.gethostname(), "elsewhere"))
    with pytest.raises(OSError, match=f"If that run has ended, delete {re.escape(str(lock))}"):
        jaxnn.fit(**RUN, checkpoint=path)
    lock.unlink()
    assert_same(jaxnn.fit(**RUN, checkpoint=path), jaxnn.fit(**RUN))
