"""From untidy tables to a network's inputs. Nothing here trains."""

import datetime
import io
import tracemalloc
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from jaxnn.checks.arrays import column_names
from jaxnn.sklearn import columns, encoding
from jaxnn.sklearn.members import hold_out

RNG = np.random.default_rng(0)
NUMBERS = RNG.normal(size=60).round(3)
GAPPY = np.where(np.arange(60) % 7 == 0, np.nan, NUMBERS)
DAYS = pd.date_range("2020-01-01", periods=60, freq="37h")


def inputs(x, later=None):
    def read(data):
        matrix = columns.read(columns.as_table(data), kinds, column_names(data))
        encoding.check_no_infinity(matrix, column_names(data))
        return matrix

    kinds = columns.recognise(columns.as_table(x))
    encoder = encoding.measure(read(x), kinds, None, more_to_come=False)
    return encoder.encode(read(x if later is None else later))


def frame(values, **options):
    return pd.DataFrame({"a": pd.Series(values, **options)})


def with_gaps(gap, convert=float):
    return [gap if np.isnan(value) else convert(value) for value in GAPPY]


@pytest.mark.parametrize(
    "untidy",
    [
        frame(with_gaps(None), dtype="Float64"),
        frame(with_gaps(pd.NA), dtype=object),
        frame(with_gaps("?", str)),
        frame(with_gaps(" N/A", lambda value: f" {value} ")),
        frame(with_gaps(None, lambda value: Decimal(str(value)))),
        pl.DataFrame({"a": with_gaps(None)}),
        pl.DataFrame({"a": with_gaps("", str)}),
        [[value] for value in with_gaps("?")],
        np.ma.masked_invalid(GAPPY)[:, None],
        sparse.coo_array(GAPPY[:, None]),
    ],
)
def test_untidy_numbers_equal_clean_ones(untidy):
    np.testing.assert_array_equal(inputs(untidy), inputs(GAPPY[:, None]))
    np.testing.assert_array_equal(inputs(GAPPY[:, None], untidy), inputs(GAPPY[:, None]))


@pytest.mark.parametrize(
    "dates",
    [
        frame(DAYS.astype(str)),
        frame(DAYS.tz_localize("UTC").tz_convert("Asia/Tokyo")),
        frame(DAYS.astype("datetime64[s]")),
        pl.DataFrame({"a": DAYS.to_pydatetime().tolist()}),
    ],
)
def test_dates_in_any_form(dates):
    np.testing.assert_array_equal(inputs(dates), inputs(frame(DAYS)))


def test_a_date_gives_its_place_in_the_day_and_the_week():
    week_apart = frame([datetime.datetime(2021, 3, day, 6) for day in (1, 8)] + [None])
    matrix = columns.read(week_apart, [columns.Column("date")], None)
    assert matrix[:2, 1].tolist() == [6 * 3600] * 2
    assert matrix[0, 2] == matrix[1, 2]
    assert np.isnan(matrix[2]).all()


def test_pandas_polars_and_lists_agree():
    data = {
        "colour": ["red", "blue", None] * 20,
        "flag": [True, False, None, True] * 15,
        "wait": [datetime.timedelta(minutes=i) for i in range(60)],
        "size": NUMBERS.tolist(),
    }
    expected = inputs(pd.DataFrame(data))
    for same in (
        pd.DataFrame(data).convert_dtypes().astype({"colour": "category"}),
        pl.DataFrame(data),
        pl.DataFrame(data).cast({"colour": pl.Categorical}),
        list(zip(*data.values(), strict=True)),
    ):
        np.testing.assert_array_equal(inputs(same), expected)


@pytest.mark.parametrize("form", ["{:.2f}e", "{:.2f} kg", "${:.2f}", "{:.1f}%"])
def test_numbers_in_disguise_are_refused(form):
    text = [form.format(50 + 20 * value) for value in NUMBERS]
    text = [cell.replace(".", ",").removesuffix("e") for cell in text]
    with pytest.raises(ValueError, match=r"column 0 \('a'\) looks like numbers.* holds the text"):
        inputs(frame(text))
    assert inputs(frame(text, dtype="category")).shape == (60, 32)


def test_one_stray_word_is_named():
    csv = "a\n" + "\n".join(map(str, NUMBERS)) + "\nbroken"
    with pytest.raises(ValueError, match="'broken'"):
        inputs(pd.read_csv(io.StringIO(csv)))
    with pytest.raises(ValueError, match=r"'broken' in row 60, column 0 \('a'\), which held numb"):
        inputs(frame(NUMBERS), pd.read_csv(io.StringIO(csv)))
    with pytest.raises(ValueError, match=r"looks like dates.*'soon'"):
        inputs(frame([*DAYS.astype(str), "soon"]))
    with pytest.raises(ValueError, match=r"infinity in row 1, column 0 \('a'\)"):
        inputs(frame([1, np.inf]))


def test_categories_match_by_value_and_unseen_ones_match_none():
    seen = frame([1, 2, 30] * 5, dtype="category")
    found = inputs(seen, frame([30.0, "1", " 2", "other"], dtype=object))[:, :3] + 1 / 3
    np.testing.assert_allclose(found, [[0, 0, 1], [1, 0, 0], [0, 1, 0], [0, 0, 0]], atol=1e-6)


def test_constant_and_empty_columns_are_ignored_whatever_comes_later():
    x = pd.DataFrame({"constant": 5.0, "empty": np.nan, "size": NUMBERS})
    np.testing.assert_array_equal(inputs(x, x.assign(constant=-9, empty="text")), inputs(x))


def test_an_identifier_costs_no_memory():
    x = pd.DataFrame({"id": [f"user{i}" for i in range(50_000)], "flag": [0, 1] * 25_000})
    tracemalloc.start()
    width, (_, peak) = inputs(x).shape[1], tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert width == 32
    assert peak < 50e6


@given(st.floats(-1e15, 1e15), st.sampled_from([1, 1e3, 1e30]), st.floats(-1e300, 1e300))
def test_inputs_stay_small_and_keep_the_order(offset, unit, wild):
    column = np.append(offset + unit * np.arange(59), wild)
    found = inputs(column[:, None])
    assert abs(found).max() <= 6.001
    assert (np.diff(found[:59, 0]) > 1e-3).all()  # neither the offset nor the outlier blurs it


def test_the_embedding_is_a_cosine_of_the_rank():
    found = inputs(np.exp(np.arange(200.0) / 2)[:, None])
    ranks, k = (np.arange(200) + 0.5) / 200, np.arange(1, 13)
    expected = 0.6 * np.cos(np.pi * np.outer(ranks, k)) / np.sqrt(k)[None]
    np.testing.assert_allclose(found[:, 1:13], expected, atol=1e-5)


@given(st.lists(st.integers(1, 40), min_size=1, max_size=6), st.integers(0, 99))
def test_held_out_rows_are_stratified_and_differ(sizes, seed):
    strata, count = np.repeat(np.arange(len(sizes)), sizes), sum(sizes) // 10
    folds = hold_out(strata, count, 4, seed)
    assert len(folds) == (4 if count else 0)
    assert len({row for fold in folds for row in fold}) == 4 * count
    for fold in folds:
        held = np.bincount(strata[fold], minlength=len(sizes))
        assert (held < sizes).all()
        assert abs(held - np.array(sizes) / 10).max() < 3
