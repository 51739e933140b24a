"""The hash behind first weights and dropout."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support import error

import jaxnn
from jaxnn.randomness import checked_key, key_numbers, random_bits

SEEDS = st.integers(0, 2**32 - 1)


def uniform(seed, layer=0, shape=(200, 300)):
    return random_bits(checked_key(seed), layer, shape, np.arange) / 2**32


@given(SEEDS | st.integers(-(2**63), 2**63 - 1))
def test_a_seed_stands_for_jaxs_key(seed):
    with jax.enable_x64(not -(2**31) <= seed < 2**32):  # or JAX would cut a large seed short
        expected = jax.random.key_data(jax.random.key(seed))
    np.testing.assert_array_equal(key_numbers(checked_key(seed)), expected)


@given(st.integers(0, 2**32 - 2))
def test_the_numbers_are_uniform_and_unrelated_to_their_neighbours(seed):
    numbers = uniform(seed)
    assert stats.kstest(numbers.ravel(), "uniform").pvalue > 1e-6
    rolled = np.roll(numbers, 1, 0), np.roll(numbers, 1, 1)
    for other in (*rolled, uniform(seed + 1), uniform(seed, layer=1)):
        assert abs(np.corrcoef(numbers.ravel(), other.ravel())[0, 1]) < 5 / numbers.size**0.5


@pytest.mark.parametrize("key", range(3))
def test_no_first_weight_is_zero(key):
    params = jaxnn.init(jaxnn.MLP((3, 3, 3, 3)), key)
    assert all(np.asarray(layer.w).all() for layer in params.layers)


def test_a_matrix_has_the_singular_values_of_a_random_one():
    values = np.linalg.svd((uniform(0, shape=(1600, 400)) - 0.5) * 12**0.5, compute_uv=False)
    assert values[[0, -1]] == pytest.approx([40 + 20, 40 - 20], rel=0.03)  # sqrt(m) ± sqrt(n)


def test_first_weights_compile_nothing_and_are_the_same_under_jit(compilations):
    net = jaxnn.MLP((5, 7, 7, 2), residual=True)
    params = jaxnn.init(net, 3)
    assert compilations == []
    for key in (3, jax.random.key(3), jax.random.PRNGKey(3)):
        assert error(jax.jit(jaxnn.init)(net, key), params) < 1e-7


@given(st.integers(0, 2**63 - 1), st.integers(1, 19))
def test_seeds_that_differ_in_their_high_bits_share_no_numbers(seed, gap):
    first, second = (uniform(each, shape=(20, 20)) for each in (seed, seed + gap * 2**32))
    assert len(np.intersect1d(first, second)) < 2
