"""An estimator predicts the same, however a table reaches it."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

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
CHANGES = [
    lambda table: pd.read_csv(io.StringIO(table.to_csv(index=False))),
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
    "names", [[2019, 2020], [0, 1], ["a", "A"], [("a", "min"), ("a", "max")]], ids=str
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
