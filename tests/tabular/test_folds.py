"""Which rows the estimators hold out."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from jaxnn.sklearn import MLPClassifier
from jaxnn.tabular import folds

pytestmark = pytest.mark.optimised


@given(st.lists(st.integers(1, 40), min_size=1, max_size=6), st.integers(0, 99))
def test_held_out_rows_are_stratified_and_differ(sizes, seed):
    sizes = [10, *sizes, 10]
    strata, count = np.repeat(np.arange(len(sizes)), sizes), sum(sizes) // 10
    parts = folds.hold_out(
        strata,
        np.arange(len(strata)),
        np.full(len(strata), folds.NEVER_USED, np.uint8),
        count,
        4,
        seed,
    )
    assert len({row for fold in parts for row in fold}) == 4 * count
    for fold in parts:
        held = np.bincount(strata[fold], minlength=len(sizes))
        assert (held < sizes).all()
        assert abs(held - np.array(sizes) / 10).max() < 3


@given(st.integers(0, 99), st.sampled_from([np.asarray, sparse.csr_array]))
def test_copies_and_groups_stay_in_one_fold(seed, kind):
    rng = np.random.default_rng(seed)
    source, customer = rng.integers(0, 400, 200), rng.integers(0, 400, 200)
    x, y = rng.normal(size=(400, 3))[source], source % 2
    groups = folds.with_duplicates(
        folds.as_groups(customer.astype(str), 200), folds.row_hashes(kind(x), None), y
    )
    for fold in folds.hold_out(y, groups, np.full(200, folds.NEVER_USED, np.uint8), 40, 4, seed):
        assert len(fold)
        for labels in (source, customer):
            assert not set(labels[fold]) & set(np.delete(labels, fold))


def test_rows_that_agree_by_chance_are_no_copies(rng):
    x = rng.integers(0, 5, (500, 2))
    assert folds.repeats_by_chance(x)
    assert not folds.repeats_by_chance(rng.normal(size=(250, 2)).repeat(2, 0))


@pytest.mark.parametrize("noise", [0, 0.01])
def test_random_labels_on_repeated_rows_give_no_confidence(noise, rng):
    x, y = rng.normal(size=(100, 5)).repeat(10, 0), rng.integers(0, 2, 100).repeat(10)
    groups = np.arange(100).repeat(10) if noise else None
    model = MLPClassifier(random_state=0).fit(x + rng.normal(0, noise, x.shape), y, groups=groups)
    assert model.predict_proba(rng.normal(size=(500, 5))).max(1).mean() < 0.7


def test_five_positives_far_from_the_rest_are_learnt(rng):
    x, y, far = rng.normal(size=(5000, 5)), np.arange(5000) < 5, np.array([6, 0, 0, 0, 0])
    model = MLPClassifier(random_state=0).fit(x + y[:, None] * far, y)
    assert model.predict(x[5:] + far).mean() > 0.7
    assert model.predict(x[5:]).mean() < 0.001


def test_a_few_positives_and_no_signal_give_the_base_rate(rng):
    x, y = rng.normal(size=(6000, 20)), np.arange(2000) < 8
    chances = MLPClassifier(random_state=0).fit(x[:2000], y).predict_proba(x[2000:])
    expected_loss, best = (-(np.log(p) @ [0.996, 0.004]).mean() for p in (chances, [0.996, 0.004]))
    assert expected_loss < 1.3 * best
