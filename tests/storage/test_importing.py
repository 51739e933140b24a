"""Networks from PyTorch and scikit-learn."""

import numpy as np
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline

import jaxnn

X = np.random.default_rng(0).normal(size=(50, 4)).astype(np.float32)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("source", "y"),
    [
        (MLPRegressor(activation="identity"), X[:, 0]),
        (MLPRegressor(hidden_layer_sizes=(), activation="tanh"), X[:, :2]),
        (MLPClassifier((5, 3), activation="logistic"), X[:, 0] > 0),
        (MLPClassifier(), X.argmax(1)),
        (MLPClassifier(activation="tanh"), X > 0),
    ],
    ids=["one target", "two targets", "binary", "classes", "several labels"],
)
def test_from_sklearn(source, y):
    source.set_params(max_iter=5, random_state=0).fit(X, y)
    outputs = jaxnn.predict(*jaxnn.from_sklearn(source), X)
    wanted = getattr(source, "predict_proba", source.predict)(X).reshape(len(X), -1)
    np.testing.assert_allclose(outputs, wanted[:, -outputs.shape[1] :], atol=1e-5)


def test_from_sklearn_refuses():
    with pytest.raises(NotFittedError):
        jaxnn.from_sklearn(MLPRegressor())
    with pytest.raises(TypeError, match=r"pipeline\[-1\]"):
        jaxnn.from_sklearn(make_pipeline(MLPRegressor()))


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def build(torch, text):
    """A Sequential with every array random, in inference mode."""
    torch.manual_seed(0)
    source = eval(f"Sequential({text})", vars(torch.nn).copy())
    for name, tensor in source.state_dict().items():
        if tensor.ndim == 1:
            tensor.uniform_(0.01 if name.endswith("var") else -1, 1)
    return source.eval()


ACTIVATIONS = "ReLU Tanh Sigmoid SELU SiLU Mish LeakyReLU ELU Softplus GELU".split()  # noqa: SIM905


@pytest.mark.parametrize(
    "text",
    [
        "Linear(4, 4), " + ", ".join(f"{name}(), Linear(4, 4)" for name in ACTIVATIONS),
        *(f"Linear(4, 3), {name}()" for name in ("GELU", "Softplus", "Sigmoid")),
        "Flatten(), Linear(4, 9), GELU('tanh'), Dropout(0.2), Linear(9, 3), Softmax(-1)",
        "Linear(4, 9), BatchNorm1d(9), GELU(), Linear(9, 5), BatchNorm1d(5, 0.1), Linear(5, 2)",
        "Linear(4, 9, False), BatchNorm1d(9, affine=False), ReLU(), Linear(9, 1, False)",
        "Linear(4, 9), BatchNorm1d(9, affine=False), ReLU(), Linear(9, 1, False)",
        "Sequential(Linear(4, 9), LayerNorm(9, 0.1), Tanh()), Identity(), Linear(9, 2)",
        "Linear(4, 9, False), LayerNorm(9, bias=False), GELU('tanh'), Linear(9, 2, False)",
        "Linear(4, 9), LayerNorm(9, 1e-12, elementwise_affine=False), ReLU(), Linear(9, 2, False)",
    ],
)
def test_from_torch(text, torch):
    source = build(torch, text)
    wanted, (net, params) = source(torch.tensor(X)).detach(), jaxnn.from_torch(source)
    for tensor in source.state_dict().values():
        tensor.zero_()  # the copy shares no memory
    np.testing.assert_allclose(jaxnn.predict(net, params, X), wanted, atol=1e-5)


def test_a_classifier_that_ends_in_logits(torch):
    source = build(torch, "Linear(4, 9), ReLU(), Dropout(0.25), Linear(9, 3)")
    net, params = jaxnn.from_torch(source, loss="cross_entropy")
    assert net == jaxnn.MLP((4, 9, 3), loss="cross_entropy", dropout=0.25)
    wanted = source(torch.tensor(X)).detach()
    np.testing.assert_allclose(jaxnn.forward(net, params, X, logits=True), wanted, atol=1e-5)


def test_dtypes(torch, x64):
    for given, kept in [(torch.float64, "f8"), (torch.float32, "f4"), (torch.bfloat16, "f4")]:
        assert jaxnn.from_torch(torch.nn.Linear(2, 2, dtype=given))[1].layers[0].w.dtype == kept


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Conv1d(4, 4, 1)", "Conv1d.* has no twin"),
        ("Linear(4, 4), LeakyReLU(0.2)", r"negative_slope=0.2\) has no twin"),
        ("Linear(4, 4), Softmax(0)", "no twin"),
        ("Linear(4, 4), BatchNorm1d(4, track_running_stats=False), Linear(4, 1)", "no twin"),
        ("Linear(4, 4), ReLU(), BatchNorm1d(4), Linear(4, 1)", "BatchNorm1d.* in this place"),
        ("Dropout(), Linear(4, 1)", "Dropout.* in this place"),
        ("Linear(4, 4), LayerNorm(4)", "last Linear"),
        ("Linear(4, 4), LayerNorm(4), Linear(4, 4), Linear(4, 1)", "differ in their normalis"),
        ("type('Skip', (Sequential,), {'forward': lambda *_: 0})(Linear(4, 4))", "Skip.* no twin"),
        ("Linear(4, 4), Linear(5, 1)", "does not fit"),
        ("", "no Linear"),
    ],
)
def test_from_torch_refuses(text, message, torch):
    with pytest.raises(ValueError, match=message):
        jaxnn.from_torch(build(torch, text))


@pytest.mark.filterwarnings("ignore:.*is deprecated")
@pytest.mark.parametrize("change", ["weight_norm", "spectral_norm", "prune", "parametrized"])
def test_weights_that_a_hook_computes_are_fresh_and_the_module_is_left_alone(change, torch):
    from torch.nn.utils import parametrizations, prune

    source = build(torch, "Linear(4, 9), BatchNorm1d(9), ReLU(), Dropout(), Linear(9, 2)").train()
    wrap = {
        "prune": lambda layer: prune.l1_unstructured(layer, "weight", 0.5),
        "parametrized": parametrizations.spectral_norm,
    }
    (wrap.get(change) or getattr(torch.nn.utils, change))(source[0])
    for tensor in source.parameters():
        tensor.data += 0.3 * torch.randn(tensor.shape)  # as a step, or loading a file, would
    before = {name: tensor.clone() for name, tensor in source.state_dict().items()}
    outputs = jaxnn.predict(*jaxnn.from_torch(source), X)
    assert source.training
    assert all(now.equal(before[name]) for name, now in source.state_dict().items())
    np.testing.assert_allclose(outputs, source.eval()(torch.tensor(X)).detach(), atol=1e-4)


@pytest.mark.parametrize(
    "hook", [lambda x: (x - 5) / 2, lambda x: x.clamp(-100, 100), lambda x: x[:, :3]]
)
def test_a_hook_that_changes_the_outputs_is_refused(hook, torch):
    source = build(torch, "Linear(4, 9), ReLU(), Linear(9, 2)")
    source[2].register_forward_pre_hook(lambda _, inputs: hook(inputs[0]))
    with pytest.raises(ValueError, match=r"forward hooks|failed on them"):
        jaxnn.from_torch(source)
