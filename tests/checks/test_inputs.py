"""Data as people have it gives the clean result, and bad data an error that names the cause."""

import io
from decimal import Decimal

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal
from support import assert_same, blobs, random_params

import jaxnn
from jaxnn import MLP

NET = MLP((4, 8, 3), loss="cross_entropy")
X, Y = blobs(40)
X = np.column_stack([abs(4 * X[:, :3]).round(), X[:, 3] > 0]).astype(np.float32)
FRAME = pd.DataFrame(X, columns=list("abcd"), index=np.arange(40)[::-1])


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


FORMS = {
    "lists": (X.tolist(), Y.tolist()),
    "float64": (X.astype(float), Y.astype(float)),
    "bytes": (X.astype(np.uint8), Y.astype(np.int8)),
    "float16": (X.astype(np.float16), Y.astype(np.float16)),
    "big-endian": (X.astype(">f4"), Y.astype(">i4")),
    "column order": (np.asfortranarray(X), Y[:, None]),
    "read-only": (read_only(X), read_only(Y)),
    "objects": (np.vectorize(lambda v: Decimal(int(v)))(X), Y.astype(object)),
    "jax": (jnp.asarray(X, jnp.bfloat16), jnp.asarray(Y)),
    "pandas": (FRAME.astype({"a": int, "d": bool}), pd.Series(Y)),
    "nullable": (FRAME.convert_dtypes(), pd.DataFrame({"y": Y}, dtype="Int64")),
    "categorical": (FRAME.astype({"a": "category"}), pd.Series(Y, dtype="category")),
    "polars": (pl.DataFrame(X, list("abcd")).cast({"a": pl.Int8, "d": pl.Boolean}), pl.Series(Y)),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_result(form):
    clean = jaxnn.fit(NET, X, Y, epochs=2)
    assert_same(jaxnn.fit(NET, *FORMS[form], epochs=2), clean)
    outputs = jaxnn.predict(NET, clean.params, FORMS[form][0])
    assert_array_equal(outputs, jaxnn.predict(NET, clean.params, X))


def test_flat_and_boolean_targets():
    net = MLP((4, 8, 1), loss="binary_cross_entropy")
    assert_same(
        jaxnn.fit(net, X, Y > 0, epochs=2), jaxnn.fit(net, X, (Y[:, None] > 0) * 1.0, epochs=2)
    )


def changed(array, index, value, dtype=float):
    array = array.astype(dtype)
    array[index] = value
    return array


def csv(*rows):
    return pd.read_csv(io.StringIO("\n".join(["a,b,c,d", "1,2,3,4", *rows])))


BAD_X = [
    (X[:, :3], "x has 3 columns, but the network has 4 inputs"),
    (X.reshape(40, 2, 2), r"reshape\(-1, 4\)"),
    (X[:, 0], r"shape \(40,\)"),
    (X[:0], "no rows"),
    ([], "no rows"),
    (None, "array of numbers, not NoneType"),
    ("data.csv", "array of numbers, not str"),
    ([[1, 2, 3, 4], [1, 2]], "differ in length"),
    (changed(X, (7, 2), np.nan), r"NaN \(a missing value\) in row 7, column 2"),
    (changed(X, (9, 0), -np.inf, np.float32), "infinity in row 9, column 0"),
    (changed(X, (1, 1), 1e300), "row 1, column 1, too large for float32"),
    (changed(X, (3, 1), None, object), "NaN .* row 3, column 1"),
    (changed(X, (3, 1), "red", object).tolist(), "the text 'red' in row 3, column 1"),
    (X.astype(str), "the text '.*' in row 0, column 0"),
    (np.ma.masked_array(X, changed(X * 0, (2, 3), 1)), "NaN .* row 2, column 3"),
    (X.astype(complex), "dtype complex128"),
    (scipy.sparse.csr_array(X), r"x.toarray\(\)"),
    (csv("1,2,?,4"), r"the text '\?' in row 1, column 2 \('c'\)"),
    (csv('1,"2,5",3,4'), r"the text '2,5' in row 1, column 1 \('b'\)"),
    (csv("1,,3,4"), r"NaN .* row 1, column 1 \('b'\)"),
    (csv("1,,3,4").convert_dtypes(), r"NaN .* row 1, column 1 \('b'\)"),
    (FRAME.assign(b=pd.Timestamp("2020-01-01")), r"a Timestamp in row 0, column 1 \('b'\)"),
    (
        pl.DataFrame(X, list("abcd")).cast({"b": pl.Datetime}),
        r"column 1 \('b'\) has the dtype Date",
    ),
    (pl.DataFrame(X, list("abcd")).cast({"c": pl.Duration}), r"column 2 \('c'\) has the dtype Dur"),
    (pl.DataFrame({"a": [1], "b": [1.5], "c": ["x"], "d": [1]}), r"'x' in row 0, column 2 \('c'\)"),
]


@pytest.mark.parametrize(("x", "message"), BAD_X, ids=[message for _, message in BAD_X])
def test_bad_x(x, message, rng, compilations):
    y = Y[: len(x)] if isinstance(x, pd.DataFrame | pl.DataFrame) else Y
    with pytest.raises(ValueError, match=message):
        jaxnn.fit(NET, x, y)
    with pytest.raises(ValueError, match=message):
        jaxnn.predict(NET, random_params(NET, rng), x)
    assert compilations == []


def test_the_place_of_a_bad_value_far_into_the_data(rng):
    x = changed(np.zeros((200_000, 4)), (150_001, 3), np.nan)
    with pytest.raises(ValueError, match="row 150001, column 3"):
        jaxnn.fit(NET, x, np.zeros(200_000))
    with pytest.raises(ValueError, match="row 150001, column 3"):
        jaxnn.predict(NET, random_params(NET, rng), x)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y": None}, "y is missing"),
        ({"y": Y[:-1]}, "x has 40 rows, but y has 39"),
        ({"y": 1}, "y has a single number"),
        ({"y": Y + 1}, "label 3 in row .* 0 to 2"),
        ({"y": changed(Y, 5, 2**32, np.int64)}, "label 4294967296 in row 5"),
        ({"y": changed(Y, 5, np.nan)}, "y has NaN .* row 5"),
        ({"y": np.array(["cat", "dog", "eel"])[Y]}, "the text .* in row 0.*np.unique"),
        ({"sample_weight": np.ones(3)}, "sample_weight has 3"),
        ({"sample_weight": np.ones((40, 2))}, "one number a row"),
        ({"sample_weight": np.zeros(40)}, "Every sample_weight is zero"),
        ({"sample_weight": changed(Y, 4, np.nan)}, "sample_weight has nan in row 4"),
        ({"epochs": 0}, "epochs must be a positive integer, not 0"),
        ({"epochs": 2.5}, "epochs must be a positive integer"),
        ({"epochs": 10**10}, "the limit is 2,147,483,647"),
        ({"batch_size": -1}, "batch_size must be a positive integer"),
        ({"learning_rate": 0}, "learning_rate must be a number, above 0"),
        ({"learning_rate": "0.1"}, "learning_rate must be a number"),
        ({"weight_decay": np.nan}, "weight_decay must be a number"),
        ({"learning_rate": 0.1, "optimizer": optax.sgd(0.1)}, "one or the other"),
        ({"weight_decay": 0, "optimizer": optax.sgd(0.1)}, "one or the other"),
        ({"optimizer": "adam"}, r"such as optax.adam\(1e-3\)"),
        ({"key": "seed"}, "key must be"),
        ({"key": 2**64}, "64-bit integer"),
        ({"dtype": "float64"}, "needs JAX's x64 mode"),
        ({"x": FRAME, "validation": (FRAME[list("bacd")].rename(columns={"d": "e"}), Y)}, "'b' in"),
        ({"params": [1, 2]}, "params must come from"),
        ({"callback": 3}, "callback must be a function"),
        ({"patience": 3}, "needs validation"),
        ({"validation": 0.1}, r"validation must be \(x, y\)"),
        ({"validation": (X[:, :2], Y)}, "In the validation data: x has 2 columns"),
        ({"validation": (X, Y + 1)}, "In the validation data: y has the label 3"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_arguments(options, message, compilations):
    with pytest.raises((ValueError, TypeError), match=message):
        jaxnn.fit(NET, **{"x": X, "y": Y} | options)
    assert compilations == []


def test_later_frames_are_matched_to_the_first_by_name():
    def fit(*data, validation):
        return jaxnn.fit(net, *data, validation=validation, epochs=2)

    net, y = MLP((4, 8, 2)), FRAME[["a", "b"]]
    tidy, shuffled = (FRAME, y), (FRAME[list("dbca")].assign(note="text"), y[["b", "a"]])
    assert_same(fit(*tidy, validation=shuffled), fit(*tidy, validation=tidy))
    assert_same(fit([tidy, shuffled], validation=[shuffled]), fit([tidy] * 2, validation=[tidy]))


@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
def test_64_bit_integers_keep_their_value(dtype):
    net, big = MLP((1, 1), bias=False, loss="mae"), np.array([[5_000_000_000]], dtype)
    params = jaxnn.from_weights(net, [[[2.0]]])
    assert jaxnn.forward(net, params, big)[0, 0] == pytest.approx(1e10)
    assert jaxnn.loss(net, params, big, big) == pytest.approx(5e9)
    assert jaxnn.backprop(net, params, big, big)[1].layers[0].w[0, 0] == pytest.approx(5e9)


def test_an_array_may_be_reused_once_a_call_has_returned(rng):
    net, batches = MLP((256, 512, 512, 1)), rng.normal(size=(8, 512, 256)).astype(np.float32)
    params, buffer = random_params(net, rng), np.empty_like(batches[0])
    bias, outputs, values = params.layers[-1].b, [], []
    for number, batch in enumerate(batches):
        buffer[:], bias[:] = batch, number
        outputs.append(jaxnn.forward(net, params, buffer))
        values.append(jaxnn.loss(net, params, buffer, buffer[:, 0]))
    bias[:] = 0
    for number, batch in enumerate(batches):
        wanted = jaxnn.predict(net, params, batch) + number
        np.testing.assert_allclose(outputs[number], wanted, atol=1e-4)
        assert values[number] == pytest.approx(np.mean((wanted[:, 0] - batch[:, 0]) ** 2), 1e-4)


def test_large_seeds_differ():
    seeds = 0, 2**32, np.int64(2**33), np.array(2**34), 2**64 - 1
    assert len({float(jaxnn.init(NET, seed).layers[0].w[0, 0]) for seed in seeds}) == len(seeds)


def test_a_legacy_key_of_another_generator_is_one_key():
    with jax.default_prng_impl("rbg"):
        (result,) = jaxnn.fit_many(NET, X, Y, key=jax.random.PRNGKey(7), epochs=1)
        assert_same(result, jaxnn.fit(NET, X, Y, key=jax.random.key(7), epochs=1))
