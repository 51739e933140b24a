import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from numpy.testing import assert_allclose
from support import networks, onnx_session, random_params

import jaxnn
from jaxnn import MLP, activations


def check_export(net, path, scale=1.0):
    rng = np.random.default_rng(0)
    params = random_params(net, rng)
    jaxnn.onnx.export(path, net, params)
    onnx.checker.check_model(path, full_check=True)
    session = onnx_session(path)
    x = rng.normal(0, scale, (16, net.sizes[0])).astype(np.float32)
    expected = jaxnn.predict(net, params, x)
    for rows in (1, 16):
        (outputs,) = session.run(["outputs"], {"x": x[:rows]})
        assert_allclose(outputs, expected[:rows], rtol=1e-4, atol=1e-5 * scale)


@pytest.mark.parametrize("name", activations.OUTPUT)
def test_every_activation(name, tmp_path):
    for scale in (3, 10 if name == "exp" else 300):
        check_export(MLP((3, 4), output=name), tmp_path / "model.onnx", scale)


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("norm", [None, "layer", "batch"])
def test_every_layer(norm, bias, tmp_path):
    net = MLP((3, 5, 5, 2), norm=norm, bias=bias, dropout=0.5, residual=True)
    check_export(net, tmp_path / "model.onnx")


@settings(max_examples=10)
@given(net=networks())
def test_random_networks(net, tmp_path):
    check_export(net, tmp_path / "model.onnx")


def test_a_custom_activation_is_refused_whatever_its_name(tmp_path):
    net = MLP((3, 4, 2), activation=jaxnn.Activation("relu", jnp.sin, jnp.cos))
    with pytest.raises(ValueError, match="custom activation 'relu' has no ONNX form"):
        check_export(net, tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_without_the_extra():
    script = "import sys, jaxnn; sys.modules['onnx'] = None; jaxnn.onnx"
    errors = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert 'pip install ".[onnx]"' in errors
