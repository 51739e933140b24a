"""Real processes, killed and interrupted."""

import os
import signal
import subprocess
import sys
from multiprocessing import get_context
from pathlib import Path

import jax
import pytest
from support import assert_same, blobs, error

import jaxnn
from jaxnn import MLP
from jaxnn.runtime import members
from jaxnn.runtime.processes import ProcessGroup
from jaxnn.storage import read_file
from jaxnn.training import checkpoints, minibatch

pytestmark = [
    pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals"),
    pytest.mark.optimised,  # as its children do, or they could round differently
]

NET = MLP((4, 16, 16, 3), loss="cross_entropy", dropout=0.2, norm="batch", residual=True)


def train(**options):
    return jaxnn.fit(NET, *blobs(), epochs=30, validation=blobs(50, seed=1), **options)


def train_until_killed(path, moment, count):
    """In a child process: die at the `count`th time that `moment` comes."""
    owner, name = {
        "write": (os, "fsync"),
        "rename": (os, "replace"),
        "step": (members, "for_each"),
    }[moment]
    original, calls = getattr(owner, name), iter(range(1, count))

    def deadly(*arguments, **options):
        if next(calls, None) is None:
            if moment == "write":
                os.ftruncate(arguments[0], os.fstat(arguments[0]).st_size // 2)
            os.kill(os.getpid(), signal.SIGKILL)
        return original(*arguments, **options)

    setattr(owner, name, deadly)
    checkpoints._TRAINING_PER_WRITE, minibatch.SECONDS_A_CALL = 0, 0  # every epoch, and every step
    train(checkpoint=path)


def kill_twenty_times(path):
    """In a fresh process, whose forks need not import anything again."""
    moments = [("step", 1), ("step", 9), ("write", 1), ("rename", 1)]
    moments += [("write", 2), ("step", 20), ("rename", 3), ("step", 33)] * 4
    saved_epochs = []
    for moment in moments:
        child = get_context("fork").Process(target=train_until_killed, args=(path, *moment))
        child.start()
        child.join()
        assert child.exitcode == -signal.SIGKILL
        saved_epochs.append(len(read_file(path)[1]["history.loss"]) if path.exists() else 0)
    assert saved_epochs[:4] == [0] * 4
    assert saved_epochs[4:] == sorted(set(saved_epochs[4:]))  # each of these saved more


def test_twenty_kills_change_nothing(tmp_path):
    path = tmp_path / "work" / "run.safetensors"
    path.parent.mkdir()
    # The children share compiled code, or each would spend seconds on it.
    cache = {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path / "cache"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "JAX_DEFAULT_MATMUL_PRECISION": "highest",
    }
    subprocess.run([sys.executable, __file__, path], env=os.environ | cache, check=True)
    resumed, unbroken = train(checkpoint=path), train()
    rounding = 0 if jax.default_backend() == "cpu" else 1e-4  # a GPU's sums have no fixed order
    assert error((resumed.params, resumed.history), (unbroken.params, unbroken.history)) <= rounding
    assert os.listdir(path.parent) == [path.name]


@pytest.mark.parametrize("with_checkpoint", [False, True])
def test_ctrl_c_inside_an_epoch(with_checkpoint, tmp_path, monkeypatch, loop_calls):
    def interrupt_in_third_epoch():
        if len(loop_calls) == 2 * 13 + 5:  # 13 steps an epoch
            signal.raise_signal(signal.SIGINT)

    options = {"checkpoint": tmp_path / "run"} if with_checkpoint else {}
    monkeypatch.setattr(minibatch, "SECONDS_A_CALL", 0)
    monkeypatch.setattr(checkpoints, "_TRAINING_PER_WRITE", 1e9)  # so Ctrl-C itself must save
    loop_calls.before = interrupt_in_third_epoch
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt) as caught:
            train(**options)
    finally:
        signal.signal(signal.SIGINT, previous)
    monkeypatch.undo()
    assert len(loop_calls) == 2 * 13 + 5
    assert_same(caught.value.result, train(callback=lambda report: report.epoch == 2))
    if with_checkpoint:
        assert len(read_file(tmp_path / "run")[1]["history.loss"]) == 2
        assert_same(train(**options), train())


TERMINATED = """
import os, signal, sys, jaxnn, test_signals
jaxnn.training.checkpoints._TRAINING_PER_WRITE = 1e9  # so the signal itself must save
def worker_died(*_):  # as PyTorch's DataLoader does
    raise RuntimeError("worker killed")
def send(names):
    for name in names.split():
        signal.raise_signal(getattr(signal, name))
def terminate(report):
    if report.epoch == 7:
        os.fsync = lambda _: send(sys.argv[3])
        send(sys.argv[2])
signal.signal(signal.SIGCHLD, worker_died)
test_signals.train(checkpoint=sys.argv[1], callback=terminate)
"""


@pytest.mark.parametrize(
    ("first", "while_saving"), [("SIGTERM", "SIGCHLD SIGTERM"), ("SIGCHLD", "SIGTERM SIGCHLD")]
)
def test_sigterm_saves_and_exits(first, while_saving, tmp_path):
    path = tmp_path / "run"
    command = [sys.executable, "-c", TERMINATED, path, first, while_saving]
    child = subprocess.run(command, cwd=os.path.dirname(__file__))
    assert child.returncode == 128 + signal.SIGTERM
    assert len(read_file(path)[1]["history.loss"]) == 7
    assert os.listdir(tmp_path) == ["run"]


def test_sigterm_is_left_as_it_was_found(tmp_path):
    seen = []
    train(checkpoint=tmp_path / "first")
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    signal.signal(signal.SIGTERM, lambda *_: seen.append("the program's own handler"))
    try:
        train(
            checkpoint=tmp_path / "second", callback=lambda _: signal.raise_signal(signal.SIGTERM)
        )
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
    assert len(seen) == 30


def test_long_epochs_are_cut_into_short_calls(monkeypatch):
    clock, timer, spans = [0.0], minibatch.Pacer(ProcessGroup(), 0.1), []
    monkeypatch.setattr(minibatch.time, "perf_counter", lambda: clock[0])
    for start, stop in timer.spans(range(10_000)):
        clock[0] += 0.01 * (stop - start) + (5 if start == 0 else 0)  # the first call compiles
        spans.append(range(start, stop))
    assert [step for span in spans for step in span] == list(range(10_000))
    assert 0.5 < 0.01 * max(map(len, spans)) < 0.7


if __name__ == "__main__":
    kill_twenty_times(Path(sys.argv[1]))
