"""`fit_residuals`, and `fit(jacobian=)`."""

import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from equations import PROBLEMS, heat, measured
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import solve_ivp
from support import assert_same, error, flat

import jaxnn
from jaxnn import MLP

NET, TIMES = MLP((1, 8, 1), activation="tanh"), np.linspace(0, 1, 30)
HEAT = PROBLEMS["heat"]._replace(inside=300, on_edges=90, hidden=(12, 12))


def decay(u, t, rate=1.0):
    return jax.jacfwd(u)(t)[0] + rate * u(t)


DECAY = [(decay, TIMES), (measured, [0.0], [1.0])]


def solution(result, net=NET, points=TIMES):
    return jaxnn.predict(net, result.params, points)[:, 0]


@pytest.mark.parametrize(
    ("units", "factor"),
    [({}, 1), ({"unit": (1e-2, 1e3), "origin": (0.05, 0), "size": 50, "level": 300}, 1e6)],
)
def test_the_heat_equation_in_any_units(units, factor):
    (equation, inside), edges = HEAT.terms(**units)
    terms = [(lambda u, point: factor * equation(u, point), inside), edges]
    params = jaxnn.fit_residuals(HEAT.net, terms).params
    unit, origin, size, level = units.values() or (1, 0, 1, 0)

    def predict(points):
        return (jaxnn.predict(HEAT.net, params, origin + unit * points) - level) / size

    assert HEAT.error(predict) < 2e-5
    assert flat(params).dtype == np.float32


@settings(max_examples=3)
@given(seconds=st.sampled_from([1e-6, 1e4]), size=st.sampled_from([1e-8, 1e7]))
def test_an_equation_needs_no_weights_whatever_its_scales(seconds, size):
    terms = [(lambda u, t: decay(u, t, 1 / seconds), seconds * TIMES), (measured, [0], [size])]
    found = solution(jaxnn.fit_residuals(NET, terms), points=seconds * TIMES)
    assert error(found / size, np.exp(-TIMES)) < 1e-5


def test_two_constants_of_a_system_are_recovered():
    def rates(state, growth, death):  # Lotka and Volterra's
        prey, predators = state
        return [prey * (growth - predators), predators * (prey - death)]

    def system(u, t, growth, death):
        return jax.jacfwd(u)(t)[:, 0] - jnp.array(rates(u(t), growth, death))

    times, net = np.linspace(0, 5, 12), MLP((1, 12, 12, 2), activation="tanh")
    path = solve_ivp(lambda t, y: rates(y, 1.5, 3), (0, 5), [2, 1], t_eval=times, rtol=1e-10).y.T
    terms = [(system, np.linspace(0, 5, 150)), (measured, times, path)]
    found = jaxnn.fit_residuals(net, terms, unknowns={"growth": 1, "death": 1.0}).unknowns
    np.testing.assert_allclose([found["growth"], found["death"]], [1.5, 3], rtol=1e-3)


def test_terms_that_conflict_end_at_the_least_plain_sum_and_report_it():
    """The means of (u - 1)² and of (3u, 3u)² have their least sum, 0.9, at u = 0.1."""
    terms = [(lambda u, t: u(t) - 1, TIMES), (lambda u, t: jnp.tile(3 * u(t), 2), TIMES.repeat(3))]
    result = jaxnn.fit_residuals(NET, terms)
    assert abs(solution(result) - 0.1).max() < 1e-4
    assert result.history["loss"][-1] == pytest.approx(0.9, 1e-5)


def test_noisy_sensors_are_not_met_by_spikes_between_the_points(rng):
    ((_, inside), edges), sensors = HEAT.terms(), rng.random((20, 2))
    terms = [(heat, inside), edges, (measured, sensors, rng.normal(HEAT.truth(sensors), 0.01))]
    result = jaxnn.fit_residuals(HEAT.net, terms, unknowns={"diffusivity": 1.0})
    assert abs(result.unknowns["diffusivity"] / 0.4 - 1) < 0.02
    assert HEAT.error(lambda points: jaxnn.predict(HEAT.net, result.params, points)) < 0.02


def test_an_unknown_may_be_an_array():
    def line(u, t, ends):
        return u(t) - ends[0] - (ends[1] - ends[0]) * t

    terms = [(line, TIMES), (measured, TIMES, 2 + 3 * TIMES)]
    found = jaxnn.fit_residuals(NET, terms, unknowns={"ends": [0, 0]}).unknowns["ends"]
    np.testing.assert_allclose(found, [2, 5], rtol=1e-4)


def test_a_callback_stops_it_and_it_goes_on_from_its_params():
    first = jaxnn.fit_residuals(NET, DECAY, callback=lambda report: report.epoch == 3)
    second = jaxnn.fit_residuals(NET, DECAY, params=first.params)
    assert first.epoch == 3
    assert second.history["loss"][0] < first.history["loss"][-1]
    assert error(solution(second), np.exp(-TIMES)) < 1e-5


def test_a_function_is_read_afresh_at_each_call():
    terms = [(lambda u, t: u(t) - level, TIMES)]
    for level in (1, 2):
        assert error(solution(jaxnn.fit_residuals(NET, terms)), level + 0 * TIMES) < 1e-5


def test_memory_does_not_grow_with_the_points():
    peaks = []
    for rows in (10_000, 50_000):
        net, terms = MLP((1, 100, 1), activation="tanh"), [(decay, np.linspace(0, 1, rows))]
        tracemalloc.start()
        jaxnn.fit_residuals(net, terms, epochs=1)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 40_000 * 8 * 20  # the Jacobian has 301 numbers for each point


def matrix(u, point):
    return jax.jacfwd(u)(point)


def logarithm(u, point):
    return jnp.log(-(u(point) ** 2))


@pytest.mark.parametrize(
    ("net", "term", "message"),
    [
        (NET, (matrix, TIMES), r"term 1 \(matrix\).*shaped \(1, 1\)"),
        (NET, (logarithm, TIMES), r"term 1 \(logarithm\).*not finite"),
        (NET, (measured, TIMES, TIMES[1:]), r"term 1 \(measured\).*a row for each point"),
        (NET, (measured, [0, 1], [1, np.nan]), r"term 1 \(measured\).*NaN.*row 1"),
        (NET, (decay, np.ones((5, 2))), r"term 1 \(decay\)"),
        (NET, decay, "Term 1 must be a tuple"),
        (MLP((2, 8, 1)), (heat, np.eye(2)), r"term 1 \(heat\).*second derivative.*'relu'"),
        (MLP((1, 99, 99, 1), activation="tanh"), (decay, TIMES), "at most 8,192 weights"),
        (MLP((1, 8, 1), dropout=0.1), (decay, TIMES), "dropout"),
    ],
)
def test_what_is_refused(net, term, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jaxnn.fit_residuals(net, [(lambda u, p: u(p) - 1, np.eye(net.sizes[0])), term])


def test_a_first_derivative_of_relu_is_allowed():
    assert jaxnn.fit_residuals(MLP((1, 8, 1)), DECAY, epochs=1).epoch == 1


def test_a_function_that_lacks_an_unknown_is_named():
    with pytest.raises(TypeError, match=r"term 0 \(matrix\) was called as"):
        jaxnn.fit_residuals(NET, [(matrix, TIMES)], unknowns={"rate": 1})


def two_outputs(x):
    a, b, c = x[..., 0] / 1e3, x[..., 1] * 1e2, x[..., 2]
    return jnp.stack([1e5 * jnp.sin(2 * a) * b + 3e4 * c**2, 1e-3 * jnp.exp(a * c) * (1 + b)], -1)


WIDE = MLP((3, 12, 12, 2), activation="tanh")
X, NEW = np.split(np.random.default_rng(0).uniform(0, [1e3, 1e-2, 1], (515, 3)), [15])
Y, SLOPES = np.asarray(two_outputs(X)), np.asarray(jax.vmap(jax.jacfwd(two_outputs))(X))


def worst_error(**options):
    params = jaxnn.fit(WIDE, X, Y, solver="lm", **options).params
    truth = np.asarray(two_outputs(NEW))
    return ((jaxnn.predict(WIDE, params, NEW) - truth).std(0) / truth.std(0)).max()


def test_known_derivatives_help_even_with_gaps():
    alone, gappy = worst_error(), np.where(np.arange(15)[:, None, None] % 4, SLOPES, np.nan)
    gappy[:, 0, 2] = np.nan
    assert worst_error(jacobian=SLOPES) < alone / 8
    assert worst_error(jacobian=gappy) < alone / 3


def test_the_reported_loss_is_that_of_the_values():
    run = {"solver": "lm", "jacobian": SLOPES, "sample_weight": (weight := np.arange(15.0))}
    params = jaxnn.fit(WIDE, X, Y, epochs=1, **run).params
    reported = jaxnn.fit(WIDE, X, Y, epochs=2, **run).history["loss"][1]
    assert error(reported, jaxnn.loss(WIDE, params, X, Y, sample_weight=weight)) < 1e-3


def test_a_checkpoint_knows_its_derivatives(tmp_path):
    run = {"solver": "lm", "jacobian": SLOPES, "epochs": 6}
    saved = run | {"checkpoint": tmp_path / "run"}
    jaxnn.fit(WIDE, X, Y, callback=lambda report: report.epoch == 3, **saved)
    with pytest.raises(ValueError, match="jacobian differs"):
        jaxnn.fit(WIDE, X, Y, **saved | {"jacobian": 2 * SLOPES})
    assert_same(jaxnn.fit(WIDE, X, Y, **saved), jaxnn.fit(WIDE, X, Y, **run))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"jacobian": SLOPES.mT}, r"shaped \(rows, outputs, inputs\) = \(15, 2, 3\)"),
        ({"jacobian": SLOPES + np.inf}, "jacobian has infinity"),
        ({"solver": "adam"}, 'Only solver="lm"'),
        ({"net": MLP(WIDE.sizes, loss="huber")}, "'mse' or 'half_sse'"),
        ({"x": [(X, Y)], "y": None}, "needs arrays"),
    ],
)
def test_derivatives_that_are_refused(change, message):
    with pytest.raises(ValueError, match=message):
        jaxnn.fit(**{"net": WIDE, "x": X, "y": Y, "solver": "lm", "jacobian": SLOPES} | change)


def test_a_run_of_few_iterations_still_ends_on_the_plain_sum():
    terms = [(lambda u, t: u(t) - 1, TIMES), (lambda u, t: 3 * u(t), TIMES)]
    assert abs(solution(jaxnn.fit_residuals(NET, terms, epochs=8)) - 0.1).max() < 0.15  # not at 0.5
