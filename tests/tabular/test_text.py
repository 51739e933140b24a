"""Columns of free text."""

import uuid

import numpy as np
import pandas as pd
import pytest

from jaxnn.sklearn import MLPClassifier, MLPRegressor
from jaxnn.tabular.frames import as_table
from jaxnn.tabular.recognition import recognise
from jaxnn.tabular.text import term_counts

SMALL = {"hidden_layer_sizes": 16, "n_members": 1, "max_iter": 10, "random_state": 0}
CAFE = "café au lait"
ENGLISH = "awful great the a film plot was and very actor story"


def reviews(words, rows, rng, space=" "):
    """The first two words give the label away."""
    y, (*telling, others) = rng.integers(2, size=rows), words.split(maxsplit=2)
    texts = [space.join(rng.permutation([*rng.choice(others.split(), 8), telling[k]])) for k in y]
    return pd.DataFrame({"review": texts}), y


@pytest.mark.parametrize(
    ("words", "space"),
    [
        (ENGLISH, " "),
        ("糟糕 精彩 电影 故事 演员 非常 这部 结局", ""),
        ("काम कम यह फ़िल्म बहुत कहानी और थी", " "),  # the first two differ only in a vowel's mark
        ("👎 👍 the a film plot was and", " "),
    ],
)
def test_text_is_learnt_in_any_script(words, space, rng, tmp_path):
    x, y = reviews(words, 600, rng, space)
    x.loc[0, "review"] = None
    model = MLPClassifier(**SMALL).fit(x[:400], y[:400])
    assert model.columns_[0][:2] == ("review", "text")
    assert model.score(x[400:], y[400:]) > 0.97
    model.save(tmp_path / "model")
    loaded = MLPClassifier.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict_proba(x), model.predict_proba(x))


def test_words_that_say_nothing_are_not_trusted_even_on_a_second_pass(rng):
    x = pd.DataFrame(
        {"note": [" ".join(f"w{i}" for i in row) for row in rng.integers(900, size=(600, 20))]}
    )
    model, y = MLPClassifier(**SMALL, warm_start=True), rng.integers(2, size=400)
    for _ in range(2):
        assert model.fit(x[:400], y).predict_proba(x[400:]).max(1).mean() < 0.6


def test_later_calls_keep_the_words_and_learn_more(rng):
    (old, y_old), (new, y_new) = (reviews(w, 400, rng) for w in (ENGLISH, "dull superb the a film"))
    model = MLPRegressor(**SMALL, warm_start=True).fit(old, y_old).fit(new, 2 * y_new - 0.5)
    assert ((model.predict(old) > 0.5) == y_old).mean() > 0.95
    assert model.score(new, 2 * y_new - 0.5) > 0.9


@pytest.mark.parametrize(
    "cell",
    [lambda i: f"Order {i}", lambda i: str(uuid.UUID(int=i * 7**40)), lambda i: f"u{i}@mail.org"],
)
def test_identifiers_are_no_text(cell):
    (column,) = recognise(as_table({"id": [cell(i) for i in range(200)]}))
    assert (column.kind, column.levels) == ("category", ())


def test_bytes_are_read_as_the_text_that_they_hold():
    text, as_bytes = (term_counts(as_table({"a": [cell]}), [0]) for cell in (CAFE, CAFE.encode()))
    assert text.nnz == 5
    assert (text != as_bytes).nnz == 0


def test_a_text_column_that_goes_empty_is_warned_of(rng):
    x, y = reviews(ENGLISH, 200, rng)
    model = MLPClassifier(**SMALL).fit(x, y)
    with pytest.warns(UserWarning, match="review"):
        model.predict(x.assign(review=None))


def test_one_review_that_repeats_does_not_make_the_column_constant(rng):
    x, y = reviews(ENGLISH, 200, rng)
    x.loc[:2, "review"] = "no comment"
    assert "constant" not in MLPClassifier(**SMALL).fit(x, y).columns_[0].note
