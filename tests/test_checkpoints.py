"""Stopping and resuming, within one process. test_signals.py kills real ones."""

import errno
import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import optax
import pytest
from support import assert_same, blobs, error

import jaxnn
from jaxnn import MLP
from jaxnn.training import checkpoints

NET = MLP((4, 8, 3), loss="cross_entropy", dropout=0.2, norm="batch")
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
        {"validation": blobs(20, seed=1), "patience": 3, "epochs": 200, "learning_rate": 0.3},
        {
            "optimizer": optax.chain(
                optax.add_noise(0.01, 0.5, 0), optax.adam(0.01, mu_dtype="bfloat16")
            )
        },
    ],
    ids=["default", "early stopping", "keys and bfloat16 in the state"],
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
    shutil.copy(Path(__file__).parent / "fixtures" / "checkpoint-v1.safetensors", path)
    x = np.arange(160).reshape(40, 4) * 7 % 11
    y, epochs = x[:, 0] % 3, []
    run = {"net": NET, "x": x, "y": y, "epochs": 4, "validation": (x, y)}
    result = jaxnn.fit(**run, checkpoint=path, callback=lambda report: epochs.append(report.epoch))
    assert epochs == [3, 4]
    assert result.history["loss"][:2] == [1.1365859508514404, 1.2371941089630127]
    assert result.history["val_loss"][-1] < result.history["val_loss"][0]
