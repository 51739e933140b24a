"""From untidy tables to a network's inputs. Nothing here trains."""

import datetime
import io
import tracemalloc
from decimal import Decimal

import jax
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from jaxnn.tabular import columns, measuring
from jaxnn.tabular.frames import as_table
from jaxnn.tabular.recognition import recognise
from jaxnn.tabular.target_encoding import TargetEncoding

RNG = np.random.default_rng(0)
NUMBERS = RNG.normal(size=60).round(3)
GAPPY = np.where(np.arange(60) % 7 == 0, np.nan, NUMBERS)
DAYS = pd.date_range("2020-01-01", periods=60, freq="37h")


def inputs(x, later=None):
    def read(data):
        return columns.read(as_table(data), kinds)

    kinds = recognise(as_table(x))
    encoder = measuring.measure(read(x), kinds, None, more_to_come=False)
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
        frame(DAYS.to_period("h")),
        *(
            frame(DAYS.strftime(form))
            for form in (
                *("%Y/%m/%d %H:%M", "%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M %p", "%d.%m.%Y %H:%M:%S"),
                *("%a, %d %b %Y %H:%M", "%B %d, %Y %H:%M", "%Y-%m-%d %H:%M:%S UTC"),
            )
        ),
        frame((DAYS + pd.Timedelta(hours=3)).strftime("%Y-%m-%d %H:%M GMT+3")),
        pl.DataFrame({"a": DAYS.to_pydatetime().tolist()}),
    ],
)
def test_dates_in_any_form(dates):
    np.testing.assert_array_equal(inputs(dates), inputs(frame(DAYS)))


def test_a_date_gives_its_place_in_the_day_and_the_week():
    week_apart = frame([datetime.datetime(2021, 3, day, 6) for day in (1, 8)] + [None])
    matrix = columns.read(as_table(week_apart), [columns.Column("date")])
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


@pytest.mark.parametrize("form", ["{:.2f}kg", "{:,.2f} km/h", "${:,.2f}", "{:.2f}%", "{:,.2f}"])
@pytest.mark.parametrize("marks", [",.", ".,", " ,", "'."])
def test_numbers_with_marks_and_one_unit_are_read(form, marks):
    numbers = (5000 + 2000 * NUMBERS).round(2)
    text = [form.format(value).translate(str.maketrans(",.", marks)) for value in numbers]
    np.testing.assert_array_equal(inputs(frame(text)), inputs(frame(numbers)))


@pytest.mark.parametrize(
    "cell",
    [
        lambda i: f"{i + 1},{i:03}",
        lambda i: f"{i}.5 {'kg' if i % 2 else 'lb'}",
        lambda i: f"{i}.5" if i % 2 else f"{i},5",
        lambda i: f"USD {i}.50",
        lambda i: f"({i + 1},200)",
        lambda i: f"{i}h {i}m",
        lambda i: f"{i % 12 + 1}/{i // 12 + 1}/2020",
        lambda i: f"{i % 28 + 1}/{i // 28 + 1}/20",
        lambda i: f"{i % 28 + 1}-Jan-{20 + i // 28}",
        lambda i: f"2020-01-02 03:{i:02} CST",
        lambda i: f"2020-01-02 03:{i:02}" + "Z" * (i % 2),
    ],
)
def test_ambiguous_text_is_refused(cell):
    text = [cell(i) for i in range(60)]
    with pytest.raises(ValueError, match=r"column 0 \('a'\) looks like .* holds the text"):
        inputs(frame(text))
    assert inputs(frame(text, dtype="category")).any()


@pytest.mark.parametrize("form", ["user{}", "N{}UA", "Store {}", "555-01-{:04}", "10.0.0.{}"])
def test_codes_are_not_taken_for_numbers(form):
    (column,) = recognise(as_table(frame([form.format(i % 30) for i in range(90)])))
    assert len(column.levels) == 30


def test_training_settles_the_order_of_day_and_month():
    later, wanted = frame(["03/02/2020"]), frame(pd.to_datetime(["2020-02-03"]))
    day_first = frame(DAYS.strftime("%d/%m/%Y"))
    np.testing.assert_array_equal(inputs(day_first, later), inputs(day_first, wanted))
    with pytest.raises(ValueError, match="'03/02/2020', which can be read in two ways"):
        inputs(frame(DAYS), later)


@pytest.mark.parametrize(
    ("first", "later"),
    [
        (frame(DAYS), frame(DAYS.tz_localize("Asia/Tokyo"))),
        (frame(DAYS), pl.from_pandas(frame(DAYS.tz_localize("Asia/Tokyo")))),
        (frame(DAYS.tz_localize("Asia/Tokyo")), frame(DAYS.astype(str))),
        (frame(NUMBERS), frame(["12%"])),
        (frame(["1.5 kg", "2 kg"]), frame(["3 lb"])),
        (frame(DAYS - DAYS[0]), frame([3])),
    ],
)
def test_another_unit_or_zone_is_refused(first, later):
    with pytest.raises(ValueError, match=r"row 0, column 0 \('a'\).* where others are"):
        inputs(first, later)


@pytest.mark.parametrize("unit", ["M", "Q", "W"])
def test_periods_are_dates(unit):
    periods = pd.period_range("1960-01", periods=60, freq=unit)
    for same in (periods, periods.astype(str)):
        np.testing.assert_array_equal(inputs(frame(same)), inputs(frame(periods.start_time)))


@pytest.mark.parametrize(
    ("levels", "later"),
    [
        (["01", "02"], [1, 2.0]),
        ([False, True], ["FALSE", 1]),
        (DAYS[:2], ["2020-01-01", "2020-01-02T13:00"]),
        (np.float32([0.1, 0.7]), [0.1, "0.7"]),
        (["Caf\u00e9", "New York"], ["CAFE\u0301", "new\u00a0york"]),
        (["None", "Some"], ["none", b"some"]),
        (["Red", "red"], ["Red", "red"]),
        ([str(2**60), str(2**60 + 1)], [2**60, f"0{2**60 + 1}"]),
    ],
)
def test_a_category_is_known_by_its_value(levels, later):
    seen = frame(levels, dtype="category")
    np.testing.assert_array_equal(inputs(seen, frame(later, dtype=object)), inputs(seen))


def test_declared_categories_are_all_known():
    levels = [f"level{i}" for i in range(30)]
    for table in (
        frame(pd.Categorical(levels[:2], levels)),
        pl.DataFrame({"a": pl.Series(levels[:2], dtype=pl.Enum(levels))}),
        frame(levels, dtype=pd.ArrowDtype(pa.dictionary(pa.int32(), pa.string()))),
    ):
        assert set(recognise(as_table(table))[0].levels) == set(levels)


def test_one_stray_word_is_named():
    csv = "a\n" + "\n".join(map(str, NUMBERS)) + "\nbroken"
    with pytest.raises(ValueError, match="'broken'"):
        inputs(pd.read_csv(io.StringIO(csv)))
    with pytest.raises(ValueError, match=r"row 60, column 0 \('a'\), X has the text 'broken'"):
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
    assert width <= 128
    assert peak < 50e6


@given(st.floats(-1e15, 1e15), st.sampled_from([1, 1e3, 1e30]), st.floats(-1e300, 1e300))
def test_inputs_stay_small_and_keep_the_order(offset, unit, wild):
    column = np.append(offset + unit * np.arange(59), wild)
    found = inputs(column[:, None])
    assert abs(found).max() <= 6.001
    assert (np.diff(found[:59, 0]) > 1e-3).all()  # neither the offset nor the outlier blurs it


def test_the_embedding_is_a_cosine_of_the_rank():
    found = inputs(np.exp(np.arange(200.0) // 10 / 2)[:, None])
    ranks, k = (np.arange(200) // 10 + 0.5) / 20, np.arange(1, 13)
    expected = 0.6 * np.cos(np.pi * np.outer(ranks, k)) / np.sqrt(k)[None]
    np.testing.assert_allclose(found[:, 1:13], expected, atol=1e-5)


def test_a_dates_phases_get_fourier_terms_even_beyond_those_in_training():
    weekdays, week = pd.bdate_range("2020", periods=200), pd.date_range("2020-01-02", periods=7)
    kinds = recognise(table := as_table(frame(weekdays)))
    encoder = measuring.measure(columns.read(table, kinds), kinds, None, more_to_come=False)
    found = encoder.encode(columns.read(as_table(frame(week)), kinds))
    place = len(encoder.numeric) + np.flatnonzero(encoder.embedded[encoder.cosine_of] == 2)
    angle = 2 * np.pi * np.arange(7) / 7  # from a Thursday, as 1970 began
    expected = np.c_[np.sin(angle), np.cos(angle), np.sin(2 * angle), np.cos(2 * angle)]
    waves = found[:, place] / encoder.factor[place] + encoder.mean[place]
    np.testing.assert_allclose(waves, expected, atol=1e-5)


def test_components_are_uncorrelated_however_alike_the_columns(rng):
    x = rng.normal(size=(2000, 1)) + 0.01 * rng.normal(size=(2000, 5))
    encoder = measuring.measure(x, recognise(as_table(x)), 0, more_to_come=False)
    components = encoder.encode(x)[:, 5:10]
    np.testing.assert_allclose(np.corrcoef(components.T), np.eye(5), atol=0.03)
    assert (components.std(0) > 0.8).all()


def test_the_device_encodes_as_the_host_does():
    x = pd.DataFrame({"a": GAPPY, "b": NUMBERS**3, "c": list("xyz") * 20, "d": DAYS})
    kinds = recognise(as_table(x))
    encoder = measuring.measure(matrix := columns.read(as_table(x), kinds), kinds, None, False)
    on_device = jax.jit(lambda scaled: encoder.expand(scaled, jax.numpy))(encoder.scale(matrix))
    np.testing.assert_allclose(on_device, encoder.encode(matrix), atol=1e-4)


@given(st.integers(0, 99))
def test_a_rows_target_encoding_knows_nothing_of_its_groups_targets(seed):
    rng = np.random.default_rng(seed)
    codes, groups = rng.integers(-1, 5, (80, 1)).astype(float), np.arange(80) // 2
    blank, y = TargetEncoding.blank([columns.Column("category", tuple("abcde"))], 1), codes**2
    moved = y + np.r_[50, -50, np.zeros(78)][:, None]
    (learnt, first), (_, second) = (
        blank.learn(codes, each, np.ones(80), groups, groups >= 0) for each in (y, moved)
    )
    np.testing.assert_allclose(first[:2], second[:2], atol=1e-9)
    own = codes[:, 0] == 4
    wanted = [(y[own] - y.mean()).sum() / (own.sum() + 5), np.log1p(own.sum())]
    np.testing.assert_allclose(learnt.predict(np.array([[4.0]])), [wanted])


def test_a_large_table_tells_apart_the_values_in_a_long_tail(rng):
    x = rng.lognormal(0, 2, (10_000, 1))
    high, higher = inputs(x, np.array([[0.4], [0.8]]) * x.max())
    assert abs(high - higher).max() > 0.1


def read(first, later=None):
    table = as_table({"a": first if later is None else later})
    return columns.read(table, recognise(as_table({"a": first})))[:, 0].tolist()


@pytest.mark.parametrize(
    ("first", "later", "wanted"),
    [
        (["1,5", "2"], ["2.125", "1.200,5", "3,25"], [2.125, 1200.5, 3.25]),
        (["1.200,5"], ["2.125", "2.5", 1.2], [2125, 2.5, 1.2]),
        (["$950.50"], ["$1,200.00", "-$3", "7"], [1200, -3, 7]),
        (["0", "95 bhp"], None, [0, 95]),
        (["0", "12.5%"], None, [0, 12.5]),
        (["10:30"], ["9:05"], [32700]),
        (["1 day, 0:00:01"], [datetime.timedelta(minutes=1), "0:55:00"], [60, 3300]),
        (
            ["13 Jan 1970"],
            ["2nd January 1970", "1970-01-03", datetime.date(1970, 1, 1)],
            [86400, 172800, 0],
        ),
        (["1970年1月2日"], None, [86400]),
        (["3", "3.0", "0.00", "0"], None, [3, 3, 0, 0]),
    ],
)
def test_the_format_that_training_found(first, later, wanted):
    assert read(first, later) == wanted


@pytest.mark.parametrize(
    ("first", "later"),
    [
        (["13/01/2020"], "08/28/2021"),
        (["1.5 kg"], "1,5 kg"),
        (["950 €"], "1.200 €"),
        (["59:59"], "0:55:00"),
        (["1:02:10"], "59:59"),
        ([1.5], "1,500"),
        (["2020-01-05"], "2020-01-05-10-20"),
    ],
)
def test_a_cell_that_fits_no_way_or_two_is_named(first, later):
    with pytest.raises(ValueError, match=f"row 1, column 0 .*'{later}'"):
        read(first, [first[0], later])


@pytest.mark.parametrize(
    "cell",
    [
        lambda i: f"{900 + 9 * i:,} €".replace(",", "."),
        lambda i: f"{i}:30" if i < 50 else f"1:00:{i}",
        lambda i: f"1.{i}",
        lambda i: f"{i}k" if i % 2 else str(i),
    ],
)
def test_a_column_without_one_meaning_is_refused(cell):
    with pytest.raises(
        ValueError, match=r"column 0 \('a'\) looks like numbers, but holds the text"
    ):
        read([cell(i) for i in range(60)])


def test_a_category_is_what_training_called_it():
    assert read(["NA", "US"], [None, "NA", "?"]) == [-1, 0, -1]
    assert read(["", "US"], [None, "NA", "US"]) == [0, 0, 1]
    assert read(["1.1", "1.10", "01", "1"]) == [2, 3, 0, 1]
    assert read(["1.1", "x"], ["1.10", 1.1, "2020-01-05-10-30"]) == [-1, 0, -1]


@pytest.mark.parametrize(
    "column",
    [
        pd.Categorical([1, 2]),
        pd.CategoricalIndex([1, 2]),
        pd.Series([1, 2], dtype="category"),
        pl.Series(["1", "2"], dtype=pl.Categorical),
        pa.array([1, 2]).dictionary_encode(),
    ],
)
def test_every_categorical_dtype_counts(column):
    tables = [{"a": column}] + [pa.record_batch({"a": column})] * isinstance(column, pa.Array)
    assert {recognise(as_table(table))[0].levels for table in tables} == {("1", "2")}


def test_inputs_fade_out_gradually_with_more_levels():
    counts = np.array([250, 300, 1024, 1050, 1100, 1200, 3000])
    found = [recognise(as_table(frame(range(n), dtype="category")))[0].one_hot for n in counts]
    assert found[:3] == [250, 300, 1024]
    assert (np.array(found[3:6]) > 0.7 * np.array(found[2:5])).all()
    assert found[-1] < 100


def test_missing_cells_do_not_add_inputs():
    cells = [f"k{i}x" for i in range(1500)] * 3
    whole, gappy = (recognise(as_table(frame(cells + [None] * n)))[0].one_hot for n in (0, 18_000))
    assert abs(whole - gappy) <= 1


@given(st.text(max_size=30) | st.from_regex(r"[\d:/., +TZ-]{1,25}", fullmatch=True))
def test_any_text_is_read_or_refused_by_name(text):
    for first in ([1.5], DAYS, ["13/01/2020"], ["red"], ["1,5 kg"]):
        try:
            assert len(read(first, [text])) == 1
        except ValueError as error:
            assert "row 0, column 0" in str(error)  # noqa: PT017


@pytest.mark.parametrize("text", ["%" * 45 + " (c) 2020", "2020 " + "1 " * 26 + "end"])
def test_text_that_is_nearly_a_date_does_not_hang(text):
    assert read([text, "other"]) == [0, 1]


@pytest.mark.parametrize("kind", [list, pd.Series])
def test_true_and_one_are_two_categories(kind):
    assert read(kind([True, 1, "x"] * 4))[:3] == [1, 0, 2]


def test_feet_are_not_dropped_as_a_mark_for_thousands():
    assert read(["5'", "1'200"]) == [1, 0]  # as categories
