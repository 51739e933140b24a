"""An estimator predicts the same, however a table reaches it."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from fixtures import estimators
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from jaxnn.sklearn import MLPClassifier, MLPRegressor

RNG, ROWS = np.random.default_rng(0), 120
TIMES = pd.Timestamp("2021-03-01") + pd.to_timedelta(RNG.integers(0, 3e7, ROWS), "s")
TABLE = pd.DataFrame(
    {
        "size": np.where(RNG.random(ROWS) < 0.1, np.nan, RNG.normal(size=ROWS)),
        "count": RNG.integers(0, 9, ROWS),
        "Colour": RNG.choice(np.array(["red", "Grün", "NA", "light blue"], object), ROWS),
        "zip": pd.Categorical(RNG.choice(["01", "02", "10"], ROWS)),
        "grade": pd.Categorical(RNG.choice([0.1, 0.7, np.nan], ROWS)),
        "flag": pd.array(RNG.choice(np.array([True, False, None]), ROWS), "boolean"),
        "sent": TIMES.where(RNG.random(ROWS) > 0.1),
        "seen": TIMES.tz_localize("Asia/Tokyo"),
        "wait": pd.to_timedelta(RNG.integers(0, 3e5, ROWS), "s"),
        "id": [f"user{i}" for i in range(ROWS)],
        "same": 1.0,
    }
)
SMALL = {"hidden_layer_sizes": (8,), "n_members": 1, "max_iter": 2, "random_state": 0}
NA_IS_A_WORD = {"keep_default_na": False, "na_values": [""]}
CHANGES = [
    lambda table: pd.read_csv(io.StringIO(table.to_csv(index=False)), **NA_IS_A_WORD),
    lambda table: pl.read_csv(io.StringIO(table.to_csv(index=False))).to_pandas(),
    lambda table: pd.read_parquet(io.BytesIO(table.to_parquet())),
    lambda table: table.convert_dtypes(dtype_backend="pyarrow"),
    lambda table: table.rename(columns=lambda name: f" {name.upper()}"),
    lambda table: table.assign(extra=-1),
]
FORMS = [
    lambda table: table,
    lambda table: pl.from_pandas(table),
    lambda table: pa.Table.from_pandas(table),
    lambda table: table.to_dict("records"),
    lambda table: table.to_dict("list"),
]


@pytest.fixture(scope="module")
def model():
    return MLPRegressor(**SMALL).fit(TABLE, np.arange(ROWS))


# Text that only its column's format settles. The last six rows are later than the training rows.
N = np.arange(ROWS + 6)
WRITTEN = pd.DataFrame(
    {
        "day": (pd.Timestamp("2021-01-01") + pd.to_timedelta(3 * N, "D")).strftime("%d/%m/%Y"),
        "price": [f"{n % 3}.{n:03} €" if n % 3 else f"{n},5 €" for n in N],
        "code": np.array(["1.1", "1.10", "NA", "new"])[np.where(N < ROWS, N % 3, 3)],
        "note": [f"{'good bad fair'.split()[n % 3]} item no{n}" for n in N],  # noqa: SIM905
    }
)


@pytest.fixture(scope="module")
def written_model():
    return MLPRegressor(**SMALL).fit(WRITTEN[:ROWS], 100 + N[:ROWS])


@given(
    changes=st.lists(st.sampled_from(CHANGES), max_size=3, unique=True),
    form=st.sampled_from(FORMS),
    seed=st.integers(0, 99),
)
def test_any_mix_of_round_trips_and_shuffles(model, changes, form, seed):
    rng = np.random.default_rng(seed)
    rows = rng.permutation(ROWS)[: rng.choice([1, 5, ROWS])]
    table = TABLE.iloc[rows, rng.permutation(TABLE.shape[1])].reset_index(drop=True)
    for change in changes:
        table = change(table)
    np.testing.assert_allclose(model.predict(form(table)), model.predict(TABLE)[rows], rtol=1e-5)


@pytest.mark.parametrize(
    "names", [[2019, 2020], [0, 1], [0.5, 1.5], ["a", "A"], [("a", "min"), ("a", "max")]], ids=str
)
def test_names_of_any_type_survive_saving(names, tmp_path):
    table = TABLE[["size", "count"]].set_axis(pd.Index(names), axis=1)
    (model := MLPRegressor(**SMALL).fit(table, TABLE["count"])).save(tmp_path / "model")
    loaded = MLPRegressor.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict(table.iloc[:, ::-1]), model.predict(table))


def test_absent_and_ambiguous_names_are_refused(model):
    with pytest.raises(ValueError, match="lacks columns that it had in training: 'zip'"):
        model.predict(TABLE.drop(columns="zip"))
    with pytest.raises(ValueError, match="Several columns could be 'Colour'"):
        model.predict(TABLE.rename(columns=str.lower).assign(COLOUR="red"))


def test_columns_says_what_became_of_each(model):
    kinds = {column.name: column.kind for column in model.columns_}
    assert [kinds[name] for name in ("size", "zip", "sent")] == ["number", "category", "date"]
    assert str(model.columns_).splitlines()[-2:] == [
        "id      ignored   an identifier: no value occurs three times",
        "same    ignored   constant",
    ]


@pytest.mark.parametrize(("name", "value"), [("size", None), ("zip", "99"), ("sent", "")])
def test_a_lost_column_gets_a_warning(model, name, value):
    model.predict(TABLE.head(3).assign(**{name: value}))
    with pytest.warns(UserWarning, match=f"all 120 values of .*'{name}'"):
        model.predict(TABLE.assign(**{name: value}))


def test_format_2_estimators_predict_as_before():
    folder = Path(__file__).parents[1] / "fixtures"
    saved = json.loads((folder / "predictions-v2.json").read_text())
    rows = pd.DataFrame(saved["rows"])
    values = MLPRegressor.load(folder / "regressor-v2.safetensors").predict(rows)
    np.testing.assert_allclose(values, saved["regressor"], rtol=1e-5)
    chances = MLPClassifier.load(folder / "classifier-v2.safetensors").predict_proba(rows)
    np.testing.assert_allclose(chances, saved["classifier"], atol=1e-5)


def test_format_3_estimators_predict_as_before_and_train_on():
    folder = Path(estimators.__file__).parent
    saved = json.loads((folder / "predictions-v3.json").read_text())
    regressor = MLPRegressor.load(folder / "regressor-v3.safetensors")
    classifier = MLPClassifier.load(folder / "classifier-v3.safetensors")
    for call in regressor.predict, regressor.predict_interval, classifier.predict_proba:
        for rows, wanted in zip(estimators.ROWS, saved[call.__name__], strict=True):
            np.testing.assert_allclose(call(rows), wanted, rtol=1e-4)
    before = regressor.predict(estimators.TABLE)
    assert regressor.partial_fit(estimators.TABLE, before).score(estimators.TABLE, before) > 0.9


@given(st.lists(st.integers(0, ROWS + 5), min_size=1, max_size=12), st.sampled_from(FORMS))
def test_a_rows_prediction_never_depends_on_its_batch(written_model, rows, form):
    together = written_model.predict(form(WRITTEN.iloc[rows].reset_index(drop=True)))
    alone = [written_model.predict(WRITTEN.iloc[row].to_dict())[0] for row in rows]
    np.testing.assert_allclose(together, alone, rtol=1e-5)


def test_a_table_with_nothing_to_learn_from_is_refused():
    with pytest.raises(ValueError, match=r"'id' is an identifier.*'same' is constant"):
        MLPRegressor(**SMALL).fit(TABLE[["id", "same"]], TABLE["count"])
    with pytest.raises(ValueError, match="'country' is constant"):
        MLPRegressor(**SMALL).fit(TABLE[["id"]].assign(country="UK"), TABLE["count"])


def test_too_many_columns_are_refused_before_any_row_is_read():
    class Untouchable(sparse.csr_array):
        __getitem__ = tocsr = None

    with pytest.raises(ValueError, match="1,048,576 columns, and the limit"):
        MLPClassifier().fit(Untouchable((500, 2**20)), np.arange(500) % 2)
