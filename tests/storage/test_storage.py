"""Saved models."""

import errno
import json
import os
import pickle
import tracemalloc
from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from numpy.testing import assert_allclose
from support import error, networks, random_params

import jaxnn
from jaxnn import MLP, losses
from jaxnn.storage import files, read_file

FIXTURES = Path(__file__).parents[1] / "fixtures"
NET = MLP((3, 4, 2))


@pytest.fixture
def path(tmp_path, rng):
    """A saved model."""
    jaxnn.save(tmp_path / "model.safetensors", NET, random_params(NET, rng))
    return tmp_path / "model.safetensors"


@settings(max_examples=40)
@given(net=networks())
def test_round_trip(net, tmp_path):
    params = random_params(net, np.random.default_rng(0))
    jaxnn.save(str(tmp_path / "model"), net, jax.tree.map(lambda a: a.T.copy().T, params))
    loaded_net, loaded = jaxnn.load(tmp_path / "model")
    assert loaded_net == net
    assert error(loaded, params) == 0
    assert os.listdir(tmp_path) == ["model"]


def test_float64_is_kept_or_refused(path, rng):
    with jax.enable_x64(True):
        params = random_params(NET, rng, np.float64)
        jaxnn.save(path, NET, params)
        assert error(jaxnn.load(path)[1], params) == 0
    with pytest.raises(ValueError, match=r"^float64 needs JAX's x64 mode"):
        jaxnn.load(path)


def test_a_version_1_model_opens():
    net, params = jaxnn.load(FIXTURES / "model-v1.safetensors")
    assert net == MLP(
        (3, 4, 4, 2),
        activation=("gelu", "tanh"),
        loss=losses.huber(2.0),
        dropout=(0.25, 0),
        norm="batch",
        residual=True,
    )
    assert_allclose(jaxnn.predict(net, params, [1, -2, 3]), [1.0327706, -0.7030231], rtol=1e-5)


def test_a_version_2_model_opens():
    net, params = jaxnn.load(FIXTURES / "ending-recipe-v2.safetensors")
    assert net == MLP((4, 8, 3), loss="cross_entropy", dropout=0.2, norm="batch")
    assert_allclose(jaxnn.predict(net, params, [3, 33, 4, 9]), [0.299423, 0.425467, 0.27511], 1e-5)


def test_any_flipped_bit_is_called_damage(path):
    whole = path.read_bytes()
    for place in range(len(whole)):
        for bit in (0, 1 + place % 7):
            path.write_bytes(whole[:place] + bytes([whole[place] ^ 1 << bit]) + whole[place + 1 :])
            with pytest.raises(ValueError, match="damaged"):
                jaxnn.load(path)


def test_safetensors_reads_what_is_written(path, rng):
    tensors = {
        name: rng.integers(9, size=3).astype(name) for name in ("?", "i1", ">u4", "f2", "f8")
    }
    tensors |= {"bare": np.float32(2), "empty": np.ones((0, 3)), "turned": rng.random((2, 3)).T}
    jaxnn.storage.write_file(path, NET, tensors, {"note": 'é"'})
    np.testing.assert_equal(safetensors.numpy.load_file(path), tensors)
    np.testing.assert_equal(read_file(path)[1], tensors)


def test_saving_makes_no_copy(path):
    params = jaxnn.init(net := MLP((1000, 1000, 1)), 0)
    tracemalloc.start()
    jaxnn.save(path, net, params)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < path.stat().st_size / 10


def test_what_could_not_be_loaded_is_not_saved(path, rng):
    first, last = random_params(NET, rng).layers
    with pytest.raises(ValueError, match=r"layers\.1\.b as complex"):
        jaxnn.save(path, NET, jaxnn.Params((first, last._replace(b=last.b * 1j))))
    assert jaxnn.load(path)[0] == NET


def test_an_altered_built_in_loss_is_the_users_own(path, rng):
    net = replace(NET, loss=replace(losses.huber(), output="tanh"))
    jaxnn.save(path, net, random_params(net, rng))
    assert jaxnn.load(path, custom=[net.loss])[0] == net


@pytest.mark.parametrize("name", ["m" * 255, "é" * 127, "[a]*?"], ids=["long", "wide", "pattern"])
def test_any_name_that_the_disk_allows(name, path):
    jaxnn.save(path.with_name(name), *jaxnn.load(path))
    with files.locked(path.with_name(name)):
        assert jaxnn.load(path.with_name(name))[0] == NET


@pytest.mark.parametrize(("ours", "other"), [("lr0", "lr0.1"), ("a" * 200, "a" * 201), ("?", "b")])
def test_clearing_drafts_spares_another_files(ours, other, tmp_path):
    with files._draft(tmp_path / ours) as (_, own), files._draft(tmp_path / other) as (_, kept):
        files.remove_drafts(tmp_path / ours)
        assert not os.path.exists(own.name)
        assert os.path.exists(kept.name)


def test_users_own_functions(path, rng):
    # Named like built-in ones, which must not silently take their place.
    own_relu = jaxnn.Activation("relu", jnp.sin, jnp.cos)
    own_huber = jaxnn.Loss("huber", lambda a, y: (a - y).sum(-1), lambda a, y: a * 0 + 1)
    net = MLP((3, 4, 4, 2), activation=[own_relu, "relu"], loss=own_huber)
    jaxnn.save(path, net, random_params(net, rng))
    with pytest.raises(ValueError, match=r"custom activation named 'relu'.*custom=\["):
        jaxnn.load(path)
    with pytest.raises(ValueError, match="custom loss named 'huber'"):
        jaxnn.load(path, custom=[own_relu])
    assert jaxnn.load(path, custom=[own_huber, own_relu])[0] == net


def test_two_functions_of_one_name_are_refused(path, rng):
    twins = [jaxnn.Activation("f", jnp.sin, jnp.cos), jaxnn.Activation("f", jnp.exp, jnp.exp)]
    net = MLP((3, 4, 4, 2), activation=twins)
    with pytest.raises(ValueError, match="named 'f'"):
        jaxnn.save(path, net, random_params(net, rng))


def test_a_file_cut_anywhere_is_called_truncated(path):
    whole = path.read_bytes()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match="is truncated"):
            jaxnn.load(path)


@pytest.mark.parametrize(
    "content",
    [b"a,b\n1,2\n" * 9, pickle.dumps({"w": [1]}), safetensors.numpy.save({"w": np.ones(2)})],
    ids=["text", "pickle", "safetensors"],
)
def test_a_foreign_file(content, path):
    path.write_bytes(content)
    with pytest.raises(ValueError, match="is not a jaxnn file"):
        jaxnn.load(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": "5"}, "newer jaxnn: it has format version 5"),
        ({"format_version": "3"}, "is damaged.*checksum"),
        ({"network": "{"}, "is damaged"),
        ({"network": json.dumps({"sizes": [3, 5, 2]})}, r"is damaged.*layers\.0\.w"),
        ({"network": json.dumps({"sizes": [3, 4]})}, r"is damaged.*no place for layers\.1"),
    ],
)
def test_altered_metadata(change, message, path):
    metadata, tensors = read_file(path)
    safetensors.numpy.save_file(tensors, path, metadata | {"format_version": "2"} | change)
    with pytest.raises(ValueError, match=message):
        jaxnn.load(path)


def test_a_failed_save_keeps_the_earlier_file(path, rng, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = path.read_bytes()
    with pytest.raises(ValueError, match="do not fit"):
        jaxnn.save(path, NET, random_params(MLP((3, 2)), rng))
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space left.*model\.safetensors'"):
        jaxnn.save(path, NET, random_params(NET, rng))
    assert path.read_bytes() == before
    assert os.listdir(path.parent) == [path.name]


def test_saving_keeps_links_and_permissions(path, rng):
    link, params = path.with_name("link"), random_params(NET, rng)
    link.symlink_to(path)
    path.chmod(0o600)
    jaxnn.save(link, NET, params)
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o600
    assert error(jaxnn.load(path)[1], params) == 0


@pytest.mark.parametrize("mode", [0o600, 0o640])
def test_a_draft_is_never_more_open_than_its_file(mode, path, monkeypatch):
    def spy(name, flags, mode=0o777):
        descriptor = open_file(name, flags, mode)
        if flags & os.O_CREAT:
            modes.append(os.fstat(descriptor).st_mode & 0o777)
        return descriptor

    modes, open_file, model = [], os.open, jaxnn.load(path)
    path.chmod(mode)
    monkeypatch.setattr(os, "open", spy)
    jaxnn.save(path, *model)
    assert modes == [0o600]
    assert path.stat().st_mode & 0o777 == mode


@pytest.mark.skipif(os.name != "posix" or os.geteuid(), reason="only root can give files away")
def test_saving_keeps_the_owner_and_opens_to_no_other_group(path, monkeypatch):
    def refuse(*_):
        raise PermissionError

    os.chown(path, 1234, 5678)
    path.chmod(0o660)
    jaxnn.save(path, *jaxnn.load(path))
    assert (path.stat().st_uid, path.stat().st_gid) == (1234, 5678)
    monkeypatch.setattr(os, "chown", refuse)
    jaxnn.save(path, *jaxnn.load(path))
    assert path.stat().st_mode & 0o777 == 0o600


@pytest.mark.skipif(os.name != "posix", reason="Windows cannot sync a folder")
def test_the_folder_is_synced_after_the_rename(path, rng, monkeypatch):
    def fsync(descriptor):
        synced.append((os.path.samestat(os.fstat(descriptor), path.parent.stat()), path.exists()))

    synced = []
    path.unlink()
    monkeypatch.setattr(os, "fsync", fsync)
    jaxnn.save(path, NET, random_params(NET, rng))
    assert synced == [(False, False), (True, True)]
